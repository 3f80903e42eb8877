"""Converts a Matrix Market file to the buffers of spmv.yaml: compressed sparse rows, and a vector that fits them."""

import os
import sys
from pathlib import Path

import numpy as np

path = Path(sys.argv[1])
with path.open(encoding="utf-8-sig") as file:
    match file.readline().lower().split():
        case ["%%matrixmarket", "matrix", "coordinate", "real" | "integer" | "pattern" as field, symmetry]:
            sizes = next(line for line in file if line.strip() and not line.startswith("%"))
            entries = np.loadtxt(file, comments="%", ndmin=2)
        case _:
            sys.exit(f"{path} is not a Matrix Market file of real, integer or pattern coordinates")
rows, columns, count = map(int, sizes.split())
if len(entries) != count:
    sys.exit(f"{path} declares {count} entries and holds {len(entries)}")

row, column = entries[:, :2].T.astype(np.int32) - 1
value = np.ones(count) if field == "pattern" else entries[:, 2]
if symmetry != "general":  # only one triangle is stored
    mirrored = row != column
    sign = -1 if symmetry == "skew-symmetric" else 1
    row, column = np.append(row, column[mirrored]), np.append(column, row[mirrored])
    value = np.append(value, sign * value[mirrored])

order = np.lexsort((column, row))
outputs = Path(os.environ["KLAB_OUT"])
np.save(outputs / "row_start.npy", np.searchsorted(row[order], np.arange(rows + 1)).astype(np.int32))
np.save(outputs / "column.npy", column[order])
np.save(outputs / "value.npy", value[order].astype(np.float32))
np.save(outputs / "x.npy", np.cos(np.arange(columns)).astype(np.float32))
