"""Makes `torch.cuda` act as one GPU on which all work is already done."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from typing import Any, NoReturn

import torch

from .._results import Error
from .._triton.target import Gpu, describe_to_torch, replace
from .tensors import check_device, is_the_gpu


def no_times(*_args: object, **_kwargs: object) -> NoReturn:
    raise Error("the CPU device cannot tell how long a kernel takes on a GPU; leave benchmarks out")


def _nothing(*_args: object, **_kwargs: object) -> None:
    pass


class _Event:
    __init__ = record = wait = synchronize = _nothing
    elapsed_time = no_times

    def query(self) -> bool:
        return True


class _Stream(nullcontext):  # type: ignore[type-arg]
    cuda_stream = 0
    device = torch.device("cuda", 0)
    synchronize = wait_stream = wait_event = _nothing

    def __init__(self, *_args: object, **_kwargs: object) -> None:
        super().__init__(self)

    def query(self) -> bool:
        return True

    def record_event(self, event: _Event | None = None) -> _Event:
        return event or _Event()


class _Scope(nullcontext):  # type: ignore[type-arg]
    """A block that would choose a device or a stream. Libraries name these classes in annotations."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        check_device(*args, **kwargs)
        super().__init__()


def install(undo: ExitStack, gpu: Gpu) -> None:
    describe_to_torch(undo, torch, gpu)
    stream = _Stream()
    generator = torch.default_generator
    replacements: dict[str, object] = {
        "set_device": check_device,
        "Event": _Event,
        "Stream": _Stream,
        "current_stream": lambda *_args, **_kwargs: stream,
        "default_stream": lambda *_args, **_kwargs: stream,
        "is_current_stream_capturing": lambda: False,
        "mem_get_info": lambda *_args, **_kwargs: (gpu.memory, gpu.memory),
        "manual_seed": generator.manual_seed,
        "manual_seed_all": generator.manual_seed,
        "initial_seed": generator.initial_seed,
        "get_rng_state": lambda *_args, **_kwargs: generator.get_state(),
        "set_rng_state": lambda state, *_args, **_kwargs: generator.set_state(state),
        "_lazy_init": _needs_real_gpu,
        **dict.fromkeys(("device", "device_of", "_DeviceGuard", "stream"), _Scope),
        **dict.fromkeys(("init", "set_stream", "empty_cache", "ipc_collect"), _nothing),
        **dict.fromkeys(("reset_peak_memory_stats", "reset_max_memory_allocated"), _nothing),
    }
    for name, replacement in replacements.items():
        replace(undo, torch.cuda, name, replacement)
    for name in ("range_push", "range_pop", "mark"):
        replace(undo, torch.cuda.nvtx, name, _nothing)
    for name in ("synchronize", "empty_cache"):
        replace(undo, getattr(torch, "accelerator", None), name, _nothing)
    replace(undo, torch, "Generator", _host_generator(torch.Generator))
    _autocast_on_host(undo)


def _needs_real_gpu() -> NoReturn:
    raise Error(
        "this needs a real GPU; the CPU device runs Triton kernels, and PyTorch's operations on the CPU"
    )


def _host_generator(real: Any) -> type:
    class AnyGenerator(type):
        def __call__(cls, device: object = "cpu") -> Any:
            return real("cpu" if is_the_gpu(device) else device)

        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, real)

    return AnyGenerator("Generator", (), {})


def _autocast_on_host(undo: ExitStack) -> None:
    """Makes autocast for `cuda` apply to tensors in the host's memory."""
    start = torch.autocast.__init__

    def start_on_host(self: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        if device_type == "cuda":
            start(self, "cpu", dtype or torch.float16, *args, **kwargs)
        else:
            start(self, device_type, dtype, *args, **kwargs)

    def asking_host(ask: Callable[[str], Any]) -> Callable[..., Any]:
        return lambda device_type="cuda": ask("cpu" if device_type == "cuda" else device_type)

    replace(undo, torch.autocast, "__init__", start_on_host)
    if hasattr(torch, "get_autocast_dtype"):
        replace(undo, torch, "is_autocast_enabled", asking_host(torch.is_autocast_enabled))
        replace(undo, torch, "get_autocast_dtype", asking_host(torch.get_autocast_dtype))
        replace(undo, torch, "get_autocast_gpu_dtype", torch.get_autocast_dtype)
