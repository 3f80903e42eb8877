"""Lets a program ask for tensors on `cuda`, and keeps them in the host's memory.

To the program, every tensor says that it is on `cuda:0`, so that it takes its path for GPUs. PyTorch's
own code is told the truth. A storage is *moved* if a GPU would hold it. That decides only whether
`.cuda()` and `.cpu()` copy, as they do between real devices.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _device

from .._triton.target import replace
from . import memory
from .operators import CustomOperators

_CPU = torch.device("cpu")
_CUDA = torch.device("cuda", 0)
_ON_GPU = {
    torch.Tensor.device.__get__: _CUDA,
    torch.Tensor.is_cuda.__get__: True,
    torch.Tensor.is_cpu.__get__: False,
    torch.Tensor.get_device: 0,
}
_MOVED = "_klab_moved"


def is_the_gpu(device: object) -> bool:
    """Returns whether an argument names the one GPU. Like PyTorch, raises an error if it names another."""
    if isinstance(device, int) and not isinstance(device, bool):
        index = str(device)
    elif isinstance(device, (str, torch.device)):
        kind, _, index = str(device).partition(":")
        if kind != "cuda":
            return False
    else:
        return False
    if index.isdigit() and int(index) > 0:
        raise RuntimeError(
            f"invalid device ordinal: the CPU device is one GPU, so use `cuda:0`, not `cuda:{index}`"
        )
    return True


def check_device(device: object = None, *_args: object, **_kwargs: object) -> None:
    """Checks the first argument of a function such as `torch.cuda.set_device`."""
    is_the_gpu(device)


class _HostMemory(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, operators: CustomOperators) -> None:
        super().__init__()
        self._operators = operators

    def __torch_function__(
        self, func: Any, _types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _ON_GPU:
            if _is_asked_by(("torch",)) or not args[0].is_cpu:
                return func(*args, **kwargs)
            return _ON_GPU[func]
        if func is torch.Tensor.data_ptr and not _is_asked_by(("torch", "triton")):
            memory.expose(args[0].untyped_storage())
        elif func is torch.Tensor.cuda:
            check_device(*args[1:], **kwargs)
            return _move(args[0], args[0], to_gpu=True)
        elif func is torch.Tensor.cpu:
            return _move(args[0], func(*args, **kwargs), to_gpu=False)
        elif func is torch.Tensor.to:
            return _to(args[0], args[1:], kwargs)
        elif func is torch.Tensor.pin_memory:
            return args[0].clone()
        elif func is torch.Tensor.record_stream:
            return None
        elif func is torch._C._nn._parse_to:
            return func(*args, **kwargs)
        elif isinstance(func, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
            self._operators.prepare(func)
        return _call(func, args, kwargs)


def install(undo: ExitStack) -> None:
    operators: CustomOperators = CustomOperators(undo, lambda: _HostMemory(operators))
    undo.enter_context(_HostMemory(operators))
    _default_to_host(undo)
    _load_to_host(undo)
    run_backward = getattr(torch.autograd, "_engine_run_backward", None)

    # PyTorch leaves a mode while that handles `backward`, which is when the program's own `backward` runs.
    def run_backward_in_mode(*args: Any, **kwargs: Any) -> Any:
        assert run_backward
        with _HostMemory(operators):
            return run_backward(*args, **kwargs)

    replace(undo, torch.autograd, "_engine_run_backward", run_backward_in_mode)


def _default_to_host(undo: ExitStack) -> None:
    """Handles `torch.set_default_device("cuda")`, whose mode adds its device after all others have run."""
    context = _device.DeviceContext
    add_device = context.__torch_function__

    def add_host(self: Any, func: Any, types: object, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (
            is_the_gpu(self.device)
            and func in _device._device_constructors()
            and kwargs.get("device") is None
        ):
            return _call(func, args, {**kwargs, "device": self.device})
        return add_device(self, func, types, args, kwargs)

    replace(undo, context, "__torch_function__", add_host)


def _load_to_host(undo: ExitStack) -> None:
    """Handles `torch.load`, for a file that was saved from a GPU and for `map_location="cuda"`."""

    def restore(storage: Any, location: str) -> Any:
        return storage if is_the_gpu(location) else None

    # Each entry has a priority, a function that names a storage's location, and one that restores it there.
    known = torch.serialization._package_registry
    replace(undo, torch.serialization, "_package_registry", [(0, lambda _: None, restore), *known])


def _is_asked_by(packages: tuple[str, ...]) -> bool:
    frame = sys._getframe(1)
    # This module and other modes stand between the caller and here.
    while frame.f_back and (frame.f_globals is globals() or frame.f_code.co_name == "__torch_function__"):
        frame = frame.f_back
    return frame.f_globals.get("__name__", "").partition(".")[0] in packages


def _call(func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if kwargs.get("pin_memory"):
        kwargs = {**kwargs, "pin_memory": False}
    device = kwargs.get("device")
    if is_the_gpu(device):
        kwargs = {**kwargs, "device": _CPU}
    result = func(*args, **kwargs)
    made = _tensors([result])
    if made and (is_the_gpu(device) if device is not None else any(map(_is_moved, _tensors(args)))):
        # An operation in place, such as `copy_`, moves nothing.
        for tensor in made:
            if not (args and tensor is args[0] and device is None):
                _mark(tensor)
    return result


def _to(tensor: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    target = kwargs.get("device", args[0] if args else None)
    if is_the_gpu(target):
        if "device" in kwargs:
            return _move(tensor, tensor.to(*args, **{**kwargs, "device": _CPU}), to_gpu=True)
        return _move(tensor, tensor.to(_CPU, *args[1:], **kwargs), to_gpu=True)
    result = tensor.to(*args, **kwargs)
    if isinstance(target, (str, torch.device)) and not _is_asked_by(("torch",)):
        return _move(tensor, result, to_gpu=False)
    return _mark(result) if _is_moved(tensor) else result


def _move(tensor: Any, converted: Any, *, to_gpu: bool) -> Any:
    """Returns `converted`, or a copy if that is `tensor` itself and a real device would have made one."""
    if converted is tensor and _is_moved(tensor) != to_gpu:
        converted = tensor.clone()
    return _mark(converted) if to_gpu else converted


def _tensors(values: Iterable[Any]) -> list[Any]:
    found = []
    for value in values:
        items = value if isinstance(value, (list, tuple)) else (value,)
        found += [item for item in items if isinstance(item, torch.Tensor)]
    return found


def _storage(tensor: Any) -> Any:
    # A sparse tensor has none, and nor have those inside `torch.func`.
    try:
        return tensor.untyped_storage()
    except (RuntimeError, NotImplementedError):
        return None


def _is_moved(tensor: Any) -> bool:
    return hasattr(_storage(tensor), _MOVED)


def _mark(tensor: Any) -> Any:
    if (storage := _storage(tensor)) is not None:
        setattr(storage, _MOVED, True)
    return tensor
