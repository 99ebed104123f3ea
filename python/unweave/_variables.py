"""Views of global variables. A framework may run a call after it has returned, so each use of one waits for those."""

from collections.abc import Callable
from typing import Any

import numpy as np

barriers: set[Callable[[], None]] = set()
"""Each waits for the calls that one framework has yet to run."""


def await_calls() -> None:
    for barrier in barriers:
        barrier()


def _after_calls(name: str) -> Any:
    def method(self: "Variable", *args: Any, **kwargs: Any) -> Any:
        await_calls()
        return getattr(np.ndarray, name)(self, *args, **kwargs)

    return method


def _plain(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, Variable) else value


class Variable(np.ndarray[Any, np.dtype[Any]]):
    __getattribute__ = _after_calls("__getattribute__")
    __getitem__ = _after_calls("__getitem__")
    __setitem__ = _after_calls("__setitem__")
    __array_function__ = _after_calls("__array_function__")
    __bool__ = _after_calls("__bool__")
    __float__ = _after_calls("__float__")
    __index__ = _after_calls("__index__")
    __int__ = _after_calls("__int__")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        await_calls()
        if outputs := kwargs.get("out", ()):
            kwargs["out"] = tuple(map(_plain, outputs))
        result = getattr(ufunc, method)(*map(_plain, inputs), **kwargs)
        return outputs[0] if len(outputs) == 1 else result

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.view(np.ndarray).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))
