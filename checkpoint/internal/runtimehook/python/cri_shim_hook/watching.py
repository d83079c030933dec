"""Wrappers that tell the observer of a call, and get out of the way when it stops."""

from __future__ import annotations

import sys

from .wrapping import copy_metadata

TYPE_CHECKING = False
if TYPE_CHECKING:
    from functools import partial
    from typing import Any

    from .observer import Observer
    from .wrapping import Function
else:
    # functools takes long to import.
    from _functools import partial


class _Builtin(partial):  # type: ignore[type-arg]
    """Stands for a function that is written in C. It can be pointed at that function, and then runs no Python code."""

    __wrapped__: Function
    _place: tuple[object, str]

    # To inspect, it is that function.
    __class__ = property(lambda self: type(self.__wrapped__))
    func = property(lambda self: self.__wrapped__)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __get__(self, _instance: object, _owner: object = None) -> _Builtin:
        # Unlike a function in Python, it does not become a method when a class has it.
        return self

    def __deepcopy__(self, _copies: object = None) -> _Builtin:
        return self

    __copy__ = __deepcopy__

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A function goes by its name, and a method takes its instance along."""
        module, name = self._place
        if self.__module__ == getattr(module, "__name__", None) and getattr(module, name, None) is self:
            return name
        return partial, (self.__wrapped__,)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def bypass(self) -> None:
        self.__setstate__((self.__wrapped__, (), None, vars(self)))


def noting(observer: Observer, kind: str, original: Function, when: Function | None = None) -> Function:
    """Returns a wrapper that notes each call, or those whose arguments pass a test."""

    def wrapper(*args: object, **kwargs: object) -> object:
        if observer.observes(kind) and (when is None or _passes(when, args, kwargs)):
            observer.note(kind)
        return original(*args, **kwargs)

    return wrapper


def _passes(test: Function, args: tuple[object, ...], kwargs: dict[str, object]) -> bool:
    try:
        return bool(test(*args, **kwargs))
    except Exception:
        # The original function will object to these arguments in its own way.
        return False


def watch_function(observer: Observer, kind: str, module: object, name: str, when: Function | None = None) -> None:
    """Watches a module's function, if this version of the module has it."""
    if hasattr(module, name):
        set_function(observer, kind, module, name, noting(observer, kind, getattr(module, name), when))


def set_function(observer: Observer, kind: str, module: object, name: str, wrapper: Function) -> None:
    """Replaces a module's function for good, since programs keep references to it and compare them."""
    original = getattr(module, name)
    if type(original) is not type(wrapper):
        builtin = _Builtin(wrapper)
        # The wrapper may be running when it is bypassed, and must outlive that.
        builtin.__dict__.update(_wrapper=wrapper, _place=(module, name))
        observer.on_stop(kind, builtin.bypass)
        wrapper = builtin
    copy_metadata(wrapper, original)
    if isinstance(getattr(original, "__self__", None), type(sys)):
        # This is where pickle will look for it.
        wrapper.__module__ = vars(module)["__name__"]
    setattr(module, name, wrapper)


def watch_method(observer: Observer, kind: str, owner: type, name: str, when: Function | None = None) -> None:
    original = getattr(owner, name)
    wrapper = noting(observer, kind, original, when)
    copy_metadata(wrapper, original)
    wrapper.__module__, wrapper.__qualname__ = owner.__module__, f"{owner.__qualname__}.{name}"
    set_attribute(observer, kind, owner, name, wrapper)


def set_attribute(observer: Observer, kind: str, owner: object, name: str, value: object) -> None:
    """Sets an attribute for as long as the input is observed."""
    own = vars(owner).get(name)

    def undo() -> None:
        if vars(owner).get(name) is not value:
            return
        if own is None:
            delattr(owner, name)
        else:
            setattr(owner, name, own)

    setattr(owner, name, value)
    observer.on_stop(kind, undo)
