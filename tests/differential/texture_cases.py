"""Generates textures, and coordinates that are hard to round, for textures.py."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

POOL_LENGTH = 512
INTEGERS = ("u8", "i8", "u16", "i16", "u32", "i32")
# The lowest and the highest exponent field of each kind of float. `odd` also has zeros, infinities and NaNs.
EXPONENTS = {
    "f32": {"near": (120, 134), "far": (100, 150), "tiny": (0, 3), "huge": (252, 254), "odd": (125, 129)},
    "f16": {"near": (12, 18), "far": (0, 30), "tiny": (0, 2), "huge": (28, 30), "odd": (13, 17)},
}
FLOAT_POOLS = [f"{dtype}_{kind}" for dtype, kinds in EXPONENTS.items() for kind in kinds]
ODD_COORDINATES = [0, -0.0, 1, -1, 1e-40, -1e-40, -1e-10, 1e9, -1e9, 3e38, math.inf, -math.inf, math.nan]
# Each address mode, and whether its coordinates are normalized.
MODES = [
    ("clamp", False),
    ("border", False),
    *((mode, True) for mode in ("clamp", "border", "wrap", "mirror")),
]


@dataclass(frozen=True)
class Geometry:
    name: str
    layout: str
    shape: tuple[int, ...]
    axes: int
    # The layer is in c3.
    operands: str


LINE = Geometry("1d", "plain", (37,), 1, "c0")
PLANE = Geometry("2d", "plain", (6, 11), 2, "c0, c1")
VOLUME = Geometry("3d", "plain", (4, 5, 6), 3, "c0, c1, c2, c2")
LINES = Geometry("a1d", "layered", (3, 21), 1, "c3, c0")
PLANES = Geometry("a2d", "layered", (3, 4, 7), 2, "c3, c0, c1, c1")
CUBE = Geometry("cube", "cubemap", (6, 4, 4), 2, "c0, c1, c2, c2")
CUBES = Geometry("acube", "cubemap", (2, 6, 3, 3), 2, "c3, c0, c1, c2")


@dataclass
class Case:
    # It reads the handle `t` and the coordinates c0 to c3, and writes r0 to r3.
    instruction: str
    buffer: dict[str, Any]
    keys: dict[str, Any]
    coordinates: np.ndarray
    kind: str = "texture"


def texel_pools(seed: int) -> dict[str, np.ndarray]:
    """Returns the values of which small textures are views, which keeps a recording small."""
    random = np.random.default_rng([seed, 0])
    pools = {}
    for name in INTEGERS:
        limits = np.iinfo(f"{name[0]}{int(name[1:]) // 8}")
        values = random.integers(limits.min, limits.max, POOL_LENGTH, endpoint=True)
        ends = random.choice([limits.min, limits.min + 1, 0, limits.max], POOL_LENGTH)
        pools[f"{name}_any"] = np.where(random.random(POOL_LENGTH) < 0.2, ends, values).astype(limits.dtype)
    for name in FLOAT_POOLS:
        dtype, kind = name.split("_")
        form = np.finfo(np.float32 if dtype == "f32" else np.float16)
        exponents = random.integers(*EXPONENTS[dtype][kind], POOL_LENGTH, endpoint=True)
        fractions = random.integers(0, 1 << form.nmant, POOL_LENGTH)
        if kind == "odd":
            chance = random.random(POOL_LENGTH)
            exponents = np.select([chance < 0.1, chance < 0.5], [(1 << form.nexp) - 1, 0], exponents)
            fractions[(chance > 0.02) & (chance < 0.45)] = 0
        bits = random.integers(0, 2, POOL_LENGTH) << form.bits - 1 | exponents << form.nmant | fractions
        pools[name] = bits.astype(f"u{form.bits // 8}").view(form.dtype)
    return pools


def instruction(geometry: Geometry, opcode: str = "tex", types: str = "v4.f32.f32") -> str:
    return f"{opcode}.{geometry.name}.{types} {{r0, r1, r2, r3}}, [t, {{{geometry.operands}}}]"


class Generator:
    def __init__(self, seed: int, fetches: int) -> None:
        self.random = np.random.default_rng([seed, 1])
        self.fetches = fetches

    def pick(self, choices: Any) -> Any:
        return choices[self.random.integers(len(choices))]

    def ordinary(self, size: int, is_normalized: bool) -> np.ndarray:
        """Returns coordinates in and around an axis. Some give a texel no weight, or nearly none."""
        texels = self.random.uniform(-0.15, 1.15, self.fetches) * size
        central = np.floor(texels) + 0.5 + self.random.integers(-2, 3, self.fetches) / 256
        texels = np.where(self.random.random(self.fetches) < 0.15, central, texels)
        return texels / size if is_normalized else texels

    def awkward(self, size: int, is_normalized: bool, is_linear: bool) -> np.ndarray:
        """Returns coordinates that are close to where the result changes, or are huge, tiny or not finite."""
        random, count = self.random, self.fetches
        texels = random.uniform(0, size, count) + size * random.choice([-2, -1, 0, 0, 0, 0, 1], count)
        at = (np.floor(texels * 256) + 0.5) / 256 if is_linear else np.round(texels)
        at = at / size if is_normalized else at
        at += np.ldexp(random.uniform(-1, 1, count), random.integers(-26, -18, count))
        scaled = np.ldexp(random.uniform(-1, 1, count), random.integers(-30, 34, count))
        chance = random.random(count)
        return np.select([chance < 0.1, chance < 0.25], [random.choice(ODD_COORDINATES, count), scaled], at)

    def directions(self) -> list[np.ndarray]:
        """Returns directions from a cube's centre. Some point to an edge or a corner, or are not finite."""
        shape = (3, self.fetches)
        chance = self.random.random(shape)
        odd = [self.random.choice(ODD_COORDINATES, shape), self.random.choice([-1, 1], shape)]
        at = np.select([chance < 0.04, chance < 0.3], odd, self.random.uniform(-1, 1, shape))
        return list(at * self.random.uniform(0.1, 10, self.fetches))

    def packed(self, columns: list[np.ndarray], geometry: Geometry, dtype: type = np.float32) -> np.ndarray:
        words = np.zeros((self.fetches, 4), np.uint32)
        with np.errstate(over="ignore"):
            words[:, : len(columns)] = np.stack(columns, axis=1).astype(dtype).view(np.uint32)
        if geometry.name.startswith("a"):
            words[:, 3] = self.random.integers(-1, geometry.shape[0] + 1, self.fetches)
        return words

    def indices(self, geometry: Geometry, x_scale: int = 1) -> np.ndarray:
        sizes = geometry.shape[::-1][: geometry.axes]
        columns = [self.random.integers(-2, size + 2, self.fetches) for size in sizes]
        return self.packed([columns[0] * x_scale, *columns[1:]], geometry, np.int32)

    def small(self, geometry: Geometry, pool: str, is_linear: bool, opcode: str = "tex") -> Case:
        """Returns a texture of a pool's values, with random settings."""
        channels, is_normalized = self.pick([1, 2, 4]), self.pick([False, True])
        modes = [mode for mode, needs_normalized in MODES if needs_normalized == is_normalized]
        keys = {
            "channels": channels,
            "layout": geometry.layout,
            "filter": "linear" if is_linear else "point",
            "address": [self.pick(modes) for _ in range(geometry.axes)],
            "normalized": is_normalized,
        }
        if pool.startswith(INTEGERS[:4]) and (is_linear or self.pick([False, True])):
            keys["read"] = "normalized"
        gives_floats = pool[0] == "f" or "read" in keys
        if gives_floats and "border" in keys["address"] and self.pick([False, True]):
            keys["border"] = self.random.uniform(-1.2, 1.2, channels).round(4).tolist()
        if geometry.layout == "cubemap":
            columns = self.directions()
        else:
            columns = [self.ordinary(size, is_normalized) for size in geometry.shape[::-1][: geometry.axes]]
        text = instruction(geometry, opcode, "v4.f32.f32" if gives_floats else "v4.u32.f32")
        return Case(text, view(pool, geometry, channels), keys, self.packed(columns, geometry))

    def numbered(
        self, geometry: Geometry, shape: tuple[int, ...], mode: tuple[str, bool], is_linear: bool
    ) -> Case:
        """Returns a texture whose results show which texels were read, and with what weights."""
        address, is_normalized = mode
        keys = {"layout": geometry.layout, "filter": "linear" if is_linear else "point", "address": address}
        if geometry.layout == "cubemap":
            columns = self.directions()
        else:
            columns = [self.awkward(size, is_normalized, is_linear) for size in shape[::-1][: geometry.axes]]
        buffer = {"type": "f32", "shape": shape, "init": {"expr": "i % 1021 + 1"}}
        keys_and_scale = keys | {"normalized": is_normalized}
        return Case(instruction(geometry), buffer, keys_and_scale, self.packed(columns, geometry))

    def coordinate_cases(self) -> Iterator[Case]:
        for mode, is_linear in itertools.product(MODES, [False, True]):
            yield self.numbered(LINE, (self.pick([1, 3, 37, 64, 1000]),), mode, is_linear)
            yield self.numbered(CUBE, (6, *[self.pick([5, 64, 300])] * 2), mode, is_linear)
        for size, is_linear in itertools.product([4096, 8192, 9000, 20_000, 50_000, 131_072], [False, True]):
            yield self.numbered(LINE, (size,), self.pick(MODES[2:]), is_linear)
        for shape in [(3, 70_000), (40_000, 3), (480, 640), (3, 2, 12_000), (2, 5000, 3), (3000, 3, 2)]:
            yield self.numbered(PLANE if len(shape) == 2 else VOLUME, shape, self.pick(MODES[2:]), True)
        for size in [3000, 12_000, 30_000]:
            yield self.numbered(LINES, (3, size), self.pick(MODES[2:]), True)
            yield self.numbered(PLANES, (3, *self.pick([(3, size), (size, 3)])), self.pick(MODES[2:]), True)

    def value_cases(self) -> Iterator[Case]:
        every_pool = FLOAT_POOLS + [f"{name}_any" for name in INTEGERS]
        for pool in every_pool:
            if not pool.startswith(("u32", "i32")):
                for geometry in (PLANE, VOLUME, self.pick([LINE, LINES, PLANES, CUBE, CUBES])):
                    yield self.small(geometry, pool, True)
            yield self.small(self.pick([LINE, PLANE, VOLUME, LINES, PLANES, CUBES]), pool, False)
        for channel in "rgbarg":
            yield self.small(PLANE, self.pick(every_pool), False, f"tld4.{channel}")

    def index_cases(self) -> Iterator[Case]:
        for pool, channels in [("f32_odd", 1), ("f16_tiny", 2), ("i8_any", 4), ("u16_any", 1)]:
            text = instruction(LINE, types="v4.f32.s32" if pool[0] == "f" else "v4.u32.s32")
            yield Case(text, view(pool, LINE, channels), {"channels": channels}, self.indices(LINE))
        for geometry, outside in itertools.product([LINE, PLANE, VOLUME, LINES, PLANES], ["clamp", "zero"]):
            text = instruction(geometry, "suld.b", f"v4.b32.{outside}")
            keys = {"channels": 4, "layout": geometry.layout}
            yield Case(text, view("u32_any", geometry, 4), keys, self.indices(geometry, 16), "surface")


def view(pool: str, geometry: Geometry, channels: int) -> dict[str, Any]:
    return {"view": pool, "shape": geometry.shape + ((channels,) if channels > 1 else ())}


def cases(seed: int, fetches: int) -> list[Case]:
    generator = Generator(seed, fetches)
    return [*generator.coordinate_cases(), *generator.value_cases(), *generator.index_cases()]
