"""Runs a program's Triton kernels on klab's CPU device.

Triton's own JIT compiles each kernel for the GPU that klab models. The *engine*, a klab process, executes
that PTX on copies of the launch's tensors, and what the kernel changed is copied back.
"""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .._results import Error

if TYPE_CHECKING:
    from .engine import Engine


@dataclass
class Session:
    """The settings of the `cpu_device` that is open."""

    engine: Engine
    sanitize: bool


_session: Session | None = None


@contextmanager
def cpu_device(*, sanitize: bool = False, gpu: str | None = None) -> Iterator[None]:
    """Runs Triton launches on klab's CPU device, and keeps tensors for `cuda` in the host's memory.

    A fault raises `Error` at the launch, and so does a race if `sanitize` is set. `gpu` is the GPU to compile
    for, as `klab --gpu` names it. An inner block may change `sanitize`, but not the GPU.
    """
    global _session
    from .._triton.target import replace
    from .engine import engine_for

    with ExitStack() as undo:
        if _session is None:
            _require_packages()
            _session = Session(engine_for(gpu), sanitize)
            undo.callback(_end_session)
            _take_over(undo, _session)
        elif gpu is not None and engine_for(gpu) is not _session.engine:
            raise Error(f"the CPU device models {_session.engine.gpu.name} until its block ends", "invalid")
        replace(undo, _session, "sanitize", sanitize)
        yield


def _end_session() -> None:
    global _session
    _session = None


def _require_packages() -> None:
    for package in ("torch", "triton"):
        if importlib.util.find_spec(package) is None:
            raise Error(f"the CPU device needs PyTorch and Triton; run `pip install {package}`")
    if os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y"):
        raise Error("TRITON_INTERPRET is set, so Triton would compile nothing for klab to run; unset it")


def _take_over(undo: ExitStack, session: Session) -> None:
    from . import jit, openmp, tensors, torch_cuda

    torch_cuda.install(undo, session.engine.gpu)
    tensors.install(undo)
    openmp.install(undo)
    jit.install(undo, session)


def current() -> Session:
    if _session is None:
        raise Error("this kernel was loaded inside `kernel_lab.cpu_device()`, and that block has ended")
    return _session
