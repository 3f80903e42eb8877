#!/usr/bin/env bash
# Builds the plug-in as the file $1. Needs the CUDA toolkit, and `pip install nvidia-cutlass` or CUTLASS_INCLUDE.
set -euo pipefail

if [ -z "${CUTLASS_INCLUDE:-}" ]; then
  CUTLASS_INCLUDE=$(python3 -c '
import importlib.util, sys
package = importlib.util.find_spec("cutlass_library")
if not package:
    sys.exit("CUTLASS was not found: pip install nvidia-cutlass, or set CUTLASS_INCLUDE")
print(package.submodule_search_locations[0] + "/source/include")')
fi

nvcc -shared -Xcompiler -fPIC -cudart shared -arch "${KLAB_ARCH:-native}" -O3 -std=c++17 --expt-relaxed-constexpr \
  -I "$CUTLASS_INCLUDE" "$(dirname "$0")/gemm.cu" -o "${1:?the library to write}"
