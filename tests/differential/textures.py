#!/usr/bin/env python3
"""Records what a GPU's texture unit gives, as a workspace that expects those bits.

`klab run FOLDER --device cpu` then compares the CPU device with the recording, on any machine. Needs NumPy.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from texture_cases import Case, cases, texel_pools

KERNEL = """
.entry fetch{number}(.param .u64 handle, .param .u64 coordinates, .param .u64 results, .param .u32 row) {{
  .reg .b64 t, from, to, offset; .reg .b32 c<4>, r<4>;
  ld.param.u64 t, [handle]; ld.param.u64 from, [coordinates]; ld.param.u64 to, [results];
  ld.param.u32 r0, [row]; mov.u32 r1, %ntid.x; mov.u32 r2, %tid.x; mad.lo.u32 r0, r0, r1, r2;
  mul.wide.u32 offset, r0, 16; add.u64 from, from, offset; add.u64 to, to, offset;
  ld.global.v4.b32 {{c0, c1, c2, c3}}, [from];
  {instruction};
  st.global.v4.b32 [to], {{r0, r1, r2, r3}};
}}
"""


def stored(key: str, dtype: str, shape: tuple[int, ...]) -> dict[str, Any]:
    return {"type": dtype, "shape": shape, "init": {"file": "inputs.npz", "key": key}}


def write_workspace(folder: Path, every_case: list[Case], seed: int) -> None:
    """Writes one step for each case. Step N fills row N of `results`."""
    instructions = list(dict.fromkeys(case.instruction for case in every_case))
    kernels = [KERNEL.format(number=number, instruction=text) for number, text in enumerate(instructions)]
    (folder / "fetch.ptx").write_text(".version 7.0\n.target sm_70\n.address_size 64\n" + "".join(kernels))

    pools = texel_pools(seed)
    coordinates = np.stack([case.coordinates for case in every_case])
    np.savez_compressed(folder / "inputs.npz", allow_pickle=False, coordinates=coordinates, **pools)
    buffers = {name: stored(name, name.split("_")[0], pool.shape) for name, pool in pools.items()}
    buffers["coordinates"] = stored("coordinates", "u32", coordinates.shape)
    buffers["results"] = {"type": "u32", "shape": coordinates.shape}
    steps = []
    for row, case in enumerate(every_case):
        buffers[f"t{row}"] = case.buffer
        texture = {case.kind: {"buffer": f"t{row}"} | case.keys}
        entry = f"fetch{instructions.index(case.instruction)}"
        steps.append({"entry": entry, "args": [texture, "coordinates", "results", row]})
    lines = [
        f"kernel: fetch.ptx\ngrid: 1\nblock: {coordinates.shape[1]}\nbuffers:",
        *(f"  {name}: {yaml(buffer)}" for name, buffer in buffers.items()),
        "steps:",
        *(f"  - {yaml(step)}" for step in steps),
    ]
    (folder / "fetch.yaml").write_text("\n".join(lines) + "\n")


def yaml(value: object) -> str:
    return json.dumps(value).replace('"', "")


def record(klab: Path, folder: Path, device: str) -> None:
    """Runs the workspace, and adds its results as what it expects."""
    workspace = folder / "fetch.yaml"
    with tempfile.TemporaryDirectory() as out:
        command = [str(klab), "run", str(workspace), "--device", device, "--no-timing", "--out", out]
        environment = os.environ | {"KLAB_HISTORY": "off"}
        report = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=False)
        if report.returncode != 0:
            sys.exit(report.stdout)
        np.savez_compressed(folder / "results.npz", results=np.load(f"{out}/results.npy"))
    gpu = report.stdout.splitlines()[0].partition(" on ")[2]
    expectation = "expect: {results: {file: results.npz, key: results}}"
    workspace.write_text(
        f"# Recorded by tests/differential/textures.py on {gpu}.\n{workspace.read_text()}{expectation}\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("klab", type=Path, help="the binary")
    parser.add_argument("folder", type=Path, help="where to write the workspace")
    parser.add_argument("--device", default="cuda", help="the GPU to record")
    parser.add_argument(
        "--seed", type=int, default=0, help="chooses the texels, the settings and the coordinates"
    )
    parser.add_argument("--fetches", type=int, default=80, help="how many each texture gets, up to 1024")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    write_workspace(args.folder, cases(args.seed, args.fetches), args.seed)
    record(args.klab.resolve(), args.folder, args.device)


if __name__ == "__main__":
    main()
