"""A row softmax in Triton. Run with a path, it writes the PTX there, and Triton's metadata beside it."""

import os
import shutil
import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit  # type: ignore[untyped-decorator]
def softmax(x: tl.tensor, y: tl.tensor, columns: tl.tensor, width: tl.constexpr) -> None:
    column = tl.arange(0, width)
    at, inside = tl.program_id(0) * columns + column, column < columns
    row = tl.load(x + at, mask=inside, other=float("-inf"))
    weights = tl.exp(row - tl.max(row))
    tl.store(y + at, weights / tl.sum(weights), mask=inside)


def main(out: Path, width: int) -> None:
    # klab says which GPU it wants, so the script needs none.
    capability = int(os.environ.get("KLAB_ARCH", "sm_80").removeprefix("sm_"))
    signature = {"x": "*fp32", "y": "*fp32", "columns": "i32", "width": "constexpr"}
    source = triton.compiler.ASTSource(softmax, signature, constexprs={"width": width})
    kernel = triton.compile(source, target=GPUTarget("cuda", capability, 32), options={"num_warps": 4})
    for suffix in (".ptx", ".json"):
        shutil.copyfile(kernel.metadata_group[kernel.name + suffix], out.with_suffix(suffix))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
