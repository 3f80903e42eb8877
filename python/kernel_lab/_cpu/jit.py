"""Makes Triton's JIT load its kernels into the engine, and its autotuner choose without timing."""

from __future__ import annotations

import copy
import importlib
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NoReturn

import triton.testing
from triton.compiler import CompiledKernel
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import Autotuner, JITFunction, OutOfResources

from .._triton.cache_key import complete_key
from .._triton.target import Driver, active_driver, replace
from . import Session
from .launcher import Launcher
from .torch_cuda import no_times

# The errors for which Triton's own autotuner passes over a config.
_UNFIT = (
    OutOfResources,
    CompileTimeAssertionFailure,
    getattr(importlib.import_module("triton.runtime.errors"), "PTXASError", OutOfResources),
)


class _CpuDriver(Driver):
    def get_benchmarker(self) -> Callable[..., NoReturn]:
        # An autotuner keeps this, and may be used on a GPU after the block has ended.
        return lambda *args, **kwargs: triton.testing.do_bench(*args, **kwargs)


def install(undo: ExitStack, session: Session) -> None:
    undo.enter_context(active_driver(_CpuDriver(session.engine.gpu)))
    for name in ("do_bench", "do_bench_cudagraph"):
        replace(undo, triton.testing, name, _refusing_while_installed(undo, getattr(triton.testing, name)))
    replace(undo, CompiledKernel, "_init_handles", lambda compiled: _load(compiled, session))
    for kind in (JITFunction, Autotuner):
        _keep_caches_apart(undo, kind, session.engine.gpu.name)
    complete_key(undo)
    _choose_first_fit(undo)


def _refusing_while_installed(undo: ExitStack, benchmark: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a function that modules may import by name, and so keep."""
    target = [benchmark, no_times]
    undo.callback(target.pop)
    return lambda *args, **kwargs: target[-1](*args, **kwargs)


def _load(compiled: Any, session: Session) -> None:
    if compiled.module is not None:
        return
    limit = session.engine.gpu.shared_per_block
    if compiled.metadata.shared > limit:
        raise OutOfResources(compiled.metadata.shared, limit, "shared memory")
    launcher = Launcher(compiled)
    loaded = launcher.loaded
    threads = 32 * compiled.metadata.num_warps
    if threads > loaded["largest_block"]:
        raise OutOfResources(threads, loaded["largest_block"], "threads")
    # Which of `run` and `_run` holds the launcher depends on Triton's version.
    vars(compiled).update(
        run=launcher,
        _run=launcher,
        module=launcher,
        function=0,
        n_regs=loaded["registers"],
        n_spills=loaded["local_bytes"] // 4,
        n_max_threads=loaded["largest_block"],
    )
    # Triton would hand the module to its driver when the kernel is dropped.
    vars(compiled)["_module_pid"] = None


def _keep_caches_apart(undo: ExitStack, kind: Any, gpu: str) -> None:
    """Gives each kernel or autotuner a cache for the CPU device, so that a real GPU never gets what is in it."""
    run = kind.run
    swapped = set()

    def run_with_own_cache(self: Any, *args: Any, **kwargs: Any) -> Any:
        if id(self) not in swapped:
            swapped.add(id(self))
            name = "device_caches" if hasattr(self, "device_caches") else "cache"
            empty = copy.copy(getattr(self, name))
            empty.clear()
            replace(undo, self, name, vars(self).setdefault("_klab_caches", {}).setdefault(gpu, empty))
        return run(self, *args, **kwargs)

    replace(undo, kind, "run", run_with_own_cache)


def _choose_first_fit(undo: ExitStack) -> None:
    """Makes each autotuner take the first config that compiles and fits the GPU."""
    prune = Autotuner.prune_configs

    def first_fit(self: Any, kwargs: dict[str, Any]) -> list[Any]:
        configs: list[Any] = prune(self, kwargs)
        # A call of `warmup` wants them all.
        if "warmup" not in kwargs:
            return configs
        return [next((config for config in configs[:-1] if _fits(self, config, kwargs)), configs[-1])]

    def without_disk_cache(_self: Any, _key: object, _configs: object, choose: Callable[[], None]) -> bool:
        choose()
        return False

    replace(undo, Autotuner, "prune_configs", first_fit)
    replace(undo, Autotuner, "_bench", lambda *_args, **_kwargs: [0.0, 0.0, 0.0])
    replace(undo, Autotuner, "check_disk_cache", without_disk_cache)


def _fits(autotuner: Any, config: Any, kwargs: dict[str, Any]) -> bool:
    keywords = {**kwargs, **config.all_kwargs()}
    if config.pre_hook is not None:
        config.pre_hook({**autotuner.nargs, **keywords})
    try:
        autotuner.fn.run(*autotuner.nargs.values(), **{**keywords, "warmup": True})._init_handles()
    except _UNFIT:
        return False
    return True
