"""Finds the modules that may take HOSTNAME from a copy of the environment that another module has made.

Nothing sees a lookup in such a copy. So once there is one, each module counts whose source has the variable's name.
"""

from __future__ import annotations

import re
import sys
from importlib.machinery import PathFinder

from .known import HOSTNAME
from .observer import is_standard_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType

    from .observer import Observer

_MAX_SOURCE_BYTES = 1 << 20
# These are seen when they run.
_DIRECT_READ = re.compile(rb"""\bos\.(environ\[|environ\.get\(|getenv\()\s*["']HOSTNAME""")
# It is a key, an attribute, or a field of a format or a template.
_HIDDEN_READ = re.compile(rb"""(["'.{$]|%\()HOSTNAME\b""")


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
    if b"HOSTNAME" in source and _HIDDEN_READ.search(_DIRECT_READ.sub(b"", source)):
        observer.note_module(HOSTNAME, variables)


class _Finder:
    """Looks at each module that is about to be imported, and leaves it to the other finders."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> None:
        if not self._observer.observes(HOSTNAME):
            return
        # Those that follow Python's own have the packages that are installed as editable.
        try:
            specs = (finder.find_spec(name, path) for finder in sys.meta_path[sys.meta_path.index(PathFinder) :])
            spec = next(filter(None, specs), None)
        except Exception:
            # The import itself will report that, unless another finder has the module.
            return
        if spec is not None:
            _examine(self._observer, {"__name__": name, "__file__": spec.origin})
