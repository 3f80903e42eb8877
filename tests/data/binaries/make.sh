#!/usr/bin/env bash
# Rebuilds the samples. Needs nvcc and clang-19.
set -euo pipefail
cd "$(dirname "$0")"
nvcc -x cu -cubin -arch=sm_90a sample.cuh -o sample.cubin
for mode in speed size; do
  nvcc -x cu -fatbin --compress-mode=$mode -Xfatbin -compress-all \
    -gencode 'arch=compute_80,code=[sm_80,compute_80]' sample.cuh -o $mode.fatbin
done
clang-19 -target amdgcn-amd-amdhsa -mcpu=gfx942 ../../../kernels/amd_saxpy.s -o saxpy.hsaco
chmod -x saxpy.hsaco
