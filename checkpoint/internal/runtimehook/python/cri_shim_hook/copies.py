"""Tells whether a copy of the environment is made for the sake of HOSTNAME. Most copies are only for a child."""

from __future__ import annotations

import sys

from . import known
from .observer import is_standard

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType

    from .observer import Observer

# The methods of os.environ are in these, and copy calls them for its own caller.
_MAPPING_MODULES = ("os", "collections.abc", "_collections_abc", "copy")
_MAX_SOURCE_BYTES = 1 << 20

_spellings: dict[str, tuple[bool, bool]] = {}


def is_copied_for_name(observer: Observer) -> bool:
    """Looks at the callers, up to the body of a module: whoever has imported that module does not get the copy."""
    frame: FrameType | None = sys._getframe()
    while frame and (frame.f_globals.get("__package__") == __package__ or _is_mapping(frame)):
        frame = frame.f_back
    if frame is None or is_standard(frame.f_code):
        return False
    copier = frame
    if known.find(known.HOSTNAME, f"{copier.f_globals.get('__name__')}.{copier.f_code.co_name}") != known.HARMLESS:
        # Few programs need this file, so it is compiled only now.
        from . import readers

        readers.watch(observer)
    while frame:
        if not is_standard(frame.f_code):
            has_upper, has_lower = _find_spellings(frame.f_code)
            # Only the copier can have changed the keys' case.
            if has_upper or (has_lower and frame is copier) or _fills_field(frame):
                return True
        frame = None if frame.f_code.co_name == "<module>" else frame.f_back
    return False


def _is_mapping(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") in _MAPPING_MODULES


def _find_spellings(code: CodeType) -> tuple[bool, bool]:
    """Returns whether a function's file has the variable's name, and whether it has it as a string in lower case."""
    if code.co_filename not in _spellings:
        try:
            with open(code.co_filename, "rb") as file:
                _spellings[code.co_filename] = _search(file.read(_MAX_SOURCE_BYTES))
        except OSError:
            return _search(ascii(code.co_consts).encode())
    return _spellings[code.co_filename]


def _search(text: bytes) -> tuple[bool, bool]:
    return b"HOSTNAME" in text, b'"hostname"' in text or b"'hostname'" in text


def _fills_field(frame: FrameType) -> bool:
    """Whether an argument's class has such a field, as one of pydantic-settings or a dataclass may."""
    for name in frame.f_code.co_varnames[: frame.f_code.co_argcount]:
        argument = frame.f_locals.get(name)
        classes = (argument if issubclass(type(argument), type) else type(argument)).__mro__  # type: ignore[union-attr]
        tables = [table for owner in classes for table in list(vars(owner).values()) if type(table) is dict]
        if any("hostname" in table or "HOSTNAME" in table for table in tables):
            return True
    return False
