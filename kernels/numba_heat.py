"""One step of heat diffusion as a Numba kernel. `python3 numba_heat.py OUT.ptx` compiles it, and needs no GPU."""

import sys
from pathlib import Path
from typing import Any

from numba import cuda, float32, void


def heat(before: Any, after: Any, rate: float) -> None:
    x, y = cuda.grid(2)
    rows, columns = after.shape
    if y < rows and x < columns:
        centre = before[y + 1, x + 1]
        around = before[y, x + 1] + before[y + 2, x + 1] + before[y + 1, x] + before[y + 1, x + 2]
        after[y, x] = centre + rate * (around - float32(4) * centre)


if __name__ == "__main__":
    ptx, _ = cuda.compile_ptx(
        heat, void(float32[:, :], float32[:, :], float32), device=False, abi="numba", cc=(7, 5)
    )
    Path(sys.argv[1]).write_text(ptx)
