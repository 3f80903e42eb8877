"""Turns the arguments of a Triton launch into a request for the engine."""

from __future__ import annotations

import ctypes
import importlib
import math
import struct
from typing import Any

import torch

from .._results import Error
from .._triton.lines import on_users_lines
from .._triton.signature import parameters
from . import current
from .engine import Code
from .memory import Memory

Argument = dict[str, Any]

# klab's name for each element type of a tensor map, indexed by its number in Triton's metadata.
_MAP_ELEMENTS = (
    *("u8", "u16", "u32", "i32", "u64", "i64", "f16", "f32", "f32", "f64", "bf16", "tf32", "tf32"),
    *("b4x16", "b4x16_p64", "b6x16_p32"),
)
_SWIZZLE_BYTES = (0, 32, 64, 128)
_NULL: Argument = {"bits": 0}


class Launcher:
    """Takes the place of the C function that Triton compiles to launch one kernel."""

    def __init__(self, compiled: Any) -> None:
        self._source = compiled.src
        self._metadata = compiled.metadata
        files = getattr(compiled, "metadata_group", {}).values()
        ptx_name = next((str(file) for file in files if str(file).endswith(".ptx")), f"{compiled.name}.ptx")
        self._code = Code(compiled.name, on_users_lines(compiled), ptx_name, compiled.kernel)
        self.loaded = current().engine.load(self._code)

    def __call__(
        self,
        x: int,
        y: int,
        z: int,
        stream: object,
        _function: object,
        _packed_metadata: object,
        description: object,
        on_enter: Any,
        on_exit: Any,
        *values: Any,
    ) -> None:
        if on_enter is not None:
            on_enter(description)
        grid = [_whole_number(size) for size in (x, y, z)]
        if min(grid) < 0:
            raise Error(f"the grid is {tuple(grid)}, and no size of it may be negative", "invalid")
        if max(grid) >= 1 << 32:
            raise Error(f"the grid is {tuple(grid)}, and each size of it must fit in 32 bits", "invalid")
        if min(grid) > 0:
            self._launch(grid, stream, values)
        if on_exit is not None:
            on_exit(description)

    def _launch(self, programs: list[int], stream: object, values: tuple[Any, ...]) -> None:
        session = current()
        metadata = self._metadata
        cluster = list(getattr(metadata, "cluster_dims", (1, 1, 1)))
        if math.prod(cluster) == 1:
            cluster = [metadata.num_ctas, 1, 1]
        grid = [count * size for count, size in zip(programs, cluster)]
        scratch = self._scratch(math.prod(grid), stream)
        with torch._C.DisableTorchFunction():
            memory = Memory()
            arguments = self._arguments(values, memory)
            # Triton appends a pointer to its scratch memory, and in later versions one to its profiler's.
            if scratch is not None:
                arguments.append({"pointer": memory.tensor("Triton's scratch memory", scratch)})
            arguments += [_NULL] * min(self.loaded["parameters"] - len(arguments), 2)
            allocations = memory.finish()
        request = {
            "grid": grid,
            "threads": 32 * metadata.num_warps,
            "cluster": cluster if math.prod(cluster) > 1 else None,
            "shared": metadata.shared,
            "cooperative": bool(getattr(metadata, "launch_cooperative_grid", False)),
            "sanitize": session.sanitize,
            "arguments": arguments,
        }
        session.engine.launch(self._code, request, allocations)

    def _scratch(self, blocks: int, stream: object) -> Any:
        """Asks the program's allocator for scratch memory, so that a program without one fails as on a GPU."""
        size = getattr(self._metadata, "global_scratch_size", 0)
        if not size:
            return None
        allocator = importlib.import_module("triton.runtime._allocation")._allocator
        allocate = allocator.get() if hasattr(allocator, "get") else allocator
        return allocate(size * blocks, self._metadata.global_scratch_align, stream)

    def _arguments(self, values: tuple[Any, ...], memory: Memory) -> list[Argument]:
        maps = iter(getattr(self._metadata, "tensordesc_meta", None) or ())
        arguments: list[Argument] = []
        for name, kind, value in parameters(self._source, dict(zip(self._source.signature, values))):
            if kind.startswith("*"):
                is_null = value is None or (isinstance(value, int) and value == 0)
                arguments.append(_NULL if is_null else {"pointer": memory.tensor(name, value)})
            elif kind.startswith("tensordesc<"):
                arguments += _descriptor(name, value, next(maps, None), memory)
            elif kind in ("i64", "u64") and (pointer := memory.address(name, int(value))) is not None:
                arguments.append({"pointer": pointer})
            else:
                arguments.append(_number(name, kind, value))
        return arguments


def _whole_number(value: Any) -> int:
    return int(value.__index__())


def _integer(value: Any) -> Argument:
    return {"bits": int(value) % (1 << 64)}


def _number(name: str, kind: str, value: Any) -> Argument:
    if kind[0] in "iu" and kind[1:].isdigit():
        return _integer(_whole_number(value))
    if kind == "fp64":
        packed = struct.pack("<d", value)
    elif kind in ("fp32", "f32"):
        packed = bytes(ctypes.c_float(value))
    elif kind == "bf16":
        # Triton's launcher truncates too.
        packed = bytes(ctypes.c_float(value))[2:]
    elif kind == "fp16":
        packed = struct.pack("<e", value)
    else:
        raise Error(f"the kernel takes `{name}` as {kind}, which the CPU device cannot pass")
    return {"bits": int.from_bytes(packed, "little")}


def _descriptor(
    name: str, descriptor: Any, compiled: dict[str, Any] | None, memory: Memory
) -> list[Argument]:
    """Returns the parameters that a tensor descriptor becomes. `compiled` is `None` on a GPU without TMA."""
    base = memory.tensor(name, descriptor.base)
    layout = [_integer(number) for number in (*descriptor.shape, *descriptor.strides)]
    nan_fill = getattr(descriptor, "padding", None) == "nan"
    rounds = getattr(descriptor, "round_f32_to_tf32", False)
    if compiled is None:
        # Each of these flags is a parameter in the versions of Triton that have it.
        flags = {"padding": nan_fill, "round_f32_to_tf32": rounds}
        passed = [_integer(flag) for attribute, flag in flags.items() if hasattr(descriptor, attribute)]
        return [{"pointer": base}, *layout, *passed, *layout]
    if compiled.get("is_im2col") or compiled["elem_type"] >= len(_MAP_ELEMENTS):
        raise Error(f"`{name}` is in im2col mode or has a type that the CPU device cannot copy")
    if descriptor.strides[-1] != 1:
        raise Error(f"the last stride of `{name}` is {descriptor.strides[-1]}, and must be 1", "invalid")
    shape = [int(size) for size in descriptor.shape]
    if compiled.get("fp4_padded"):
        # The tensor counts bytes, and its map counts the two elements in each.
        shape[-1] *= 2
        layout = [_integer(number) for number in (*shape, *descriptor.strides)]
    tensor_map = {
        "base": base,
        "element": "tf32" if rounds else _MAP_ELEMENTS[compiled["elem_type"]],
        "dims": shape[::-1],
        "strides": [int(stride) * compiled["elem_size"] for stride in reversed(descriptor.strides[:-1])],
        "box_dims": compiled["block_size"][::-1],
        "swizzle": _SWIZZLE_BYTES[compiled["swizzle"]],
        "nan_fill": nan_fill,
    }
    return [{"tensor_map": tensor_map}, *layout]
