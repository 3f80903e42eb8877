"""Adds what a kernel's code depends on, and Triton leaves out, to the key of Triton's cache.

One such thing is the paths of its files, which the PTX names. Without them, a fault in a copy of a project
would be blamed on a file of the copy that ran first. The other is the values of constants such as
`config.SCALE`, which may come from a file or from the environment. Without them, the old code would run.
"""

from __future__ import annotations

import hashlib
import inspect
import numbers
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any

from .target import replace


def complete_key(undo: ExitStack) -> None:
    from triton.compiler import ASTSource

    tritons_hash = ASTSource.hash

    def complete_hash(source: Any) -> str:
        key = hashlib.sha256(tritons_hash(source).encode())
        # A function can also be passed as a constexpr.
        for text in _left_out([source.fn, *source.constants.values()]):
            key.update(os.fsencode(text) + b"\0")
        return key.hexdigest()

    replace(undo, ASTSource, "hash", complete_hash)


def _left_out(values: Iterable[object]) -> Iterator[str]:
    """Yields the files of the Triton functions among some values and of all that those may call, and the
    constants that they name."""
    import triton.language as tl
    from triton.runtime import JITFunction

    followed: set[int] = set()
    waiting = list(values)
    while waiting:
        value: Any = waiting.pop()
        if isinstance(value, tl.constexpr):
            waiting.append(value.value)
        elif isinstance(value, JITFunction):
            yield value.fn.__code__.co_filename + value.__name__
            if id(value) not in followed:
                followed.add(id(value))
                waiting.extend(_named_by(value.fn))
        elif isinstance(value, (numbers.Number, str, tuple, list, dict, tl.dtype, type(None))):
            yield repr(value)


def _named_by(function: Any) -> Iterator[object]:
    """Yields the globals and closure variables that a function names, and the attributes of those that it
    names, at any depth."""
    nonlocals = inspect.getclosurevars(function).nonlocals
    names = [*function.__code__.co_names, *nonlocals]
    scopes = [function.__globals__ | dict(nonlocals)]
    entered: set[int] = set()
    while scopes:
        scope = scopes.pop()
        for value in (scope[name] for name in names if name in scope):
            yield value
            if id(value) not in entered:
                entered.add(id(value))
                # An attribute may also be that of a class, or of one of its bases.
                classes = value.__mro__ if isinstance(value, type) else type(value).__mro__
                scopes += [getattr(owner, "__dict__", {}) for owner in (value, *classes)]
