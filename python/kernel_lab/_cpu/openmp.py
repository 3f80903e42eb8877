"""Keeps PyTorch's idle threads off the cores that the engine needs."""

from __future__ import annotations

import ctypes
import os
from contextlib import ExitStack

import torch

_SPIN_MS = 1


def install(undo: ExitStack) -> None:
    """With the OpenMP of LLVM or Intel, each thread spins for 200 ms after an operation. GNU's soon sleeps."""
    # A look-up in a library also searches those that it depends on.
    libraries = ctypes.CDLL(torch._C.__file__)
    if hasattr(libraries, "kmp_set_blocktime") and not {"KMP_BLOCKTIME", "OMP_WAIT_POLICY"} & set(os.environ):
        undo.callback(libraries.kmp_set_blocktime, libraries.kmp_get_blocktime())
        libraries.kmp_set_blocktime(_SPIN_MS)
