"""Compiles one call of a kernel, as the user's program would have it compiled."""

from __future__ import annotations

import hashlib
import inspect
import io
import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from .._host import Call, modules
from . import kernels
from .cache_key import complete_key
from .errors import Problem, captured_errors, compile_failed
from .kernels import Kernel, suggest
from .lines import on_users_lines
from .script import Script
from .signature import parameters
from .target import Driver, Gpu, NeedsGpu, needs_gpu, replace, stand_in_gpu
from .values import Tensor, value_of


def build(host: Call) -> dict[str, Any]:
    """Returns the fields of `Compiled` in src/kernel/jit/compile.rs."""
    from triton.runtime import JITFunction

    request = host.arguments
    gpu, call, script = Gpu(**request["gpu"]), request["call"], Script(request["file"])
    with stand_in_gpu(gpu):
        with ExitStack() as undo:
            replace(undo, JITFunction, "run", needs_gpu)
            script.load(host)
            kernel = kernels.find(script, call["entry"])
            given = _given(kernel, call, gpu, script.names)
            arguments = _completed(kernel, given)
        sources = {path: Path(path).read_bytes() for path in (script.path, *sorted(modules.sources))}
        host.stop_tracing()
        if request["recompile"]:
            os.environ["TRITON_ALWAYS_COMPILE"] = "1"
        with _own_cache_key(kernel.function, sources, gpu):
            compiled = _compile(kernel, arguments, script)
    return {
        "symbol": compiled.name,
        "image": host.attach(compiled.kernel),
        "ptx": None if gpu.is_amd else host.attach(on_users_lines(compiled).encode()),
        "metadata": json.dumps(compiled.metadata._asdict(), default=vars),
        "parameters": [_describe(*parameter, given) for parameter in parameters(compiled.src, arguments)],
        "sources": [(path, host.attach(text)) for path, text in sources.items()],
    }


def _given(kernel: Kernel, call: dict[str, Any], gpu: Gpu, names: dict[str, Any]) -> dict[str, Any]:
    """Checks the names in a call, and returns its arguments and options as the JIT takes them."""
    from triton.compiler import make_backend

    known = kernel.parameter_names
    options = list(vars(make_backend(Driver(gpu).get_current_target()).parse_options({})))
    for name, _ in call["args"]:
        if name not in known:
            help = (
                f"`{name}` belongs under `options`" if name in options else suggest(name, known, "parameters")
            )
            raise Problem("unknown_name", f"`{kernel.name}` has no parameter called `{name}`", help)
    for name, _ in call["options"]:
        if name not in options:
            help = f"`{name}` belongs under `args`" if name in known else suggest(name, options, "options")
            raise Problem("unknown_key", f"Triton has no option called `{name}`", help)
    # Triton takes both as keywords, so a parameter called `num_stages` is the option too.
    for name in dict(call["args"]).keys() & dict(call["options"]).keys():
        if dict(call["args"])[name] != dict(call["options"])[name]:
            message = f"`args` and `options` give `{name}` different values, and Triton takes only one"
            raise Problem("conflicting_keys", message, "leave it out of `options`")
    inherited = [(name, value) for name, value in call["inherited"] if name in known]
    written = dict([*inherited, *call["options"], *call["args"]])
    return {name: value_of(name, value, kernel.function, names) for name, value in written.items()}


def _completed(kernel: Kernel, given: dict[str, Any]) -> dict[str, Any]:
    """Adds the values of the wrappers and the defaults, and checks that every parameter then has one."""
    signature = kernel.function.signature.parameters
    defaults = {name: p.default for name, p in signature.items() if p.default is not inspect.Parameter.empty}
    supplied = {*given, *defaults}
    for wrapper in kernel.wrappers:
        supplied.update(getattr(wrapper, "values", ()))
        supplied.update(name for config in getattr(wrapper, "configs", ()) for name in config.all_kwargs())
    if missing := [name for name in signature if name not in supplied]:
        message = f"`args` gives `{kernel.name}` no value for `{'`, `'.join(missing)}`"
        raise Problem("invalid_argument", message, f"its parameters are ({', '.join(signature)})")
    try:
        return {**defaults, **kernel.complete(given)}
    except NeedsGpu:
        message = f"a heuristic or a hook of `{kernel.name}` does work on the GPU"
        raise Problem("unsupported", message, "klab calls them while it compiles, with no GPU") from None


def _compile(kernel: Kernel, arguments: dict[str, Any], script: Script) -> Any:
    log: list[str] = []
    printed = io.StringIO()
    try:
        with captured_errors(log), redirect_stdout(printed):
            compiled = kernel.function.run(grid=(1,), warmup=True, **arguments)
    except Exception as error:  # noqa: BLE001
        # After an error of ptxas, Triton prints all of the PTX.
        if type(error).__name__ != "PTXASError":
            sys.stderr.write(printed.getvalue())
        loaded = [
            module for module in list(sys.modules.values()) if modules.file_of(module) in modules.sources
        ]
        functions = [found.function for module in loaded for found in kernels.kernels_in(vars(module))]
        problem = compile_failed(error, kernel.function, functions, "".join(log))
        raise script.explain(problem, re.findall(r"\w+", problem.message)) from None
    sys.stderr.write(printed.getvalue() + "".join(log))
    return compiled


@contextmanager
def _own_cache_key(function: Any, sources: dict[str, bytes], gpu: Gpu) -> Iterator[None]:
    """Adds the user's files to the key of Triton's cache.

    Older versions leave out the values of globals, so an edit of one would give the code from before it.
    """
    function.hash = None
    try:
        key = hashlib.sha256(f"{function.cache_key}{gpu}".encode())
    except Exception as error:  # noqa: BLE001
        raise compile_failed(error, function, [], "") from None
    for path, text in sources.items():
        key.update(os.fsencode(path) + text)
    for (name, _), (value, _) in function.used_global_vals.items():
        if isinstance(getattr(value, "value", value), (int, float, str, tuple)):
            key.update(f"{name}={value!r}".encode())
    function.hash = key.hexdigest()
    try:
        with ExitStack() as undo:
            complete_key(undo)
            yield
    finally:
        # A kernel of an installed package outlives this call, and its caches are for one GPU.
        function.hash = None
        getattr(function, "device_caches", getattr(function, "cache", {})).clear()


def _describe(name: str, kind: str, value: Any, given: dict[str, Any]) -> dict[str, Any]:
    """Says what fills a parameter: the workspace's argument of its name, or a number."""
    scalars = {"fp64": "f64", "fp32": "f32", "fp16": "f16", "i1": "bool", "u1": "bool"}
    if isinstance(value, (int, float)) and not kind.startswith("*"):
        text = repr(int(value) if isinstance(value, int) else value)
        return {"name": name, "number": {"type": scalars.get(kind, kind), "value": text}}
    if isinstance(getattr(value, "base", value), Tensor) and _given_for(name, given) is value:
        return {"name": name, "number": None}
    message = f"`{name}` is a {type(value).__name__} that the kernel takes as {kind}, which klab cannot pass"
    raise Problem("invalid_argument", message, "give it a buffer, a number or a `triton_descriptor`")


def _given_for(name: str, given: dict[str, Any]) -> Any:
    """Returns what the workspace gave for a parameter, or for an item of one such as `pointers[1][0]`."""
    whole, *positions = name.replace("]", "").split("[")
    value = given.get(whole)
    for position in map(int, positions):
        value = value[position] if isinstance(value, tuple) and position < len(value) else None
    return value
