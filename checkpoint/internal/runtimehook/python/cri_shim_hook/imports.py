"""Runs code when the program imports a module, so that the hook need not import that module itself."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_hooks: dict[str, list[Callable[[ModuleType], None]]] = {}


def after_import(name: str, hook: Callable[[ModuleType], None], on_failure: Callable[[], None]) -> None:
    """Calls hook before an importer sees the module, or now if it is loaded. A failure does not fail the import."""

    def run_hook(module: ModuleType) -> None:
        try:
            hook(module)
        except Exception:
            on_failure()

    if name in sys.modules:
        run_hook(sys.modules[name])
    if not _hooks:
        sys.meta_path.insert(0, _Finder())
    _hooks.setdefault(name, []).append(run_hook)


class _Finder:
    """Finds a module that has hooks by asking the other finders, and wraps its loader."""

    def __init__(self) -> None:
        # This finder is among those that it asks, and others may ask it back. Python's import lock guards the set.
        self._searching: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _hooks or name in self._searching:
            return None
        self._searching.add(name)
        try:
            spec = _ask_finders(name, path, target)
        finally:
            self._searching.remove(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec, _hooks[name])  # type: ignore[assignment]
        return spec


def _ask_finders(name: str, path: Sequence[str] | None, target: ModuleType | None) -> ModuleSpec | None:
    for finder in sys.meta_path:
        if hasattr(finder, "find_spec"):
            spec = finder.find_spec(name, path, target)
            if spec is not None:
                return spec
    return None


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, spec: ModuleSpec, hooks: list[Callable[[ModuleType], None]]) -> None:
        self._spec = spec
        self._loader: Any = spec.loader
        self._hooks = hooks

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = self._loader
        module.__loader__ = self._loader
        self._loader.exec_module(module)
        for hook in self._hooks:
            hook(module)
