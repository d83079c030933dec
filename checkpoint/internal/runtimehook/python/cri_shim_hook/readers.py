"""Finds the modules that may take HOSTNAME from a copy of the environment that another module has made.

Nothing sees a lookup in such a copy. So once there is one, each module counts whose source has the variable's name.
"""

from __future__ import annotations

import sys

from .imports import ask_finders
from .known import HOSTNAME
from .observer import is_standard_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

    from .observer import Observer

_MAX_SOURCE_BYTES = 1 << 20
# These are seen when they run.
_DIRECT_READS = (b"os.environ[", b"os.environ.get(", b"os.getenv(")
_STRINGS = (b'"HOSTNAME"', b"'HOSTNAME'")


def watch(observer: Observer) -> None:
    """Looks at the modules that are loaded, and at each later one. A second call does nothing."""
    if any(type(finder) is _Finder for finder in sys.meta_path):
        return
    sys.meta_path.insert(0, _Finder(observer))
    for module in list(sys.modules.values()):
        # A lazy module would load itself at any other kind of access.
        if issubclass(type(module), type(sys)):
            _examine(observer, object.__getattribute__(module, "__dict__"))


def _examine(observer: Observer, variables: dict[str, object]) -> None:
    path = variables.get("__file__")
    if not isinstance(path, str) or not path.endswith(".py") or is_standard_file(path):
        return
    if str(variables.get("__name__")).partition(".")[0] == __package__:
        return
    try:
        with open(path, "rb") as file:
            source = file.read(_MAX_SOURCE_BYTES)
    except OSError:
        return
    if b"HOSTNAME" in source and _has_hidden_read(source):
        observer.note_module(HOSTNAME, variables)


def _has_hidden_read(source: bytes) -> bool:
    direct = sum(source.count(read + string) for read in _DIRECT_READS for string in _STRINGS)
    return b".HOSTNAME" in source or sum(source.count(string) for string in _STRINGS) > direct


class _Finder:
    """Finds each module by asking the other finders."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._searching: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in self._searching or not self._observer.observes(HOSTNAME):
            return None
        self._searching.add(name)
        try:
            spec = ask_finders(name, path, target)
        finally:
            self._searching.remove(name)
        if spec is not None:
            _examine(self._observer, {"__name__": name, "__file__": spec.origin})
        return spec
