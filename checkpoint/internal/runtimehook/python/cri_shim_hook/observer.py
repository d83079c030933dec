"""Tells cri-shim who asks for the pod's name, its address or random numbers, until the pod has been captured."""

from __future__ import annotations

import os
import sys
from time import monotonic

from . import known
from .marker import Marker

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType
    from typing import Any

_OBSERVING = known.DIRECTORY + "/observing"
_OBSERVED = known.DIRECTORY + "/observed"
_SECONDS_BETWEEN_LOOKS = 0.1
# Each draw costs a look at the stack. Past this many, one finding stands for all later callers.
_MAX_DRAWS = 50_000
_UNNAMED = "unnamed-callers"
_STANDARD_LIBRARY = (os.path.dirname(os.__file__) + "/", "<frozen ")
_COUNTS = "counts"
_INPUTS = (known.HOSTNAME, known.ADDRESS, known.RANDOM)

# It is observed like an input, and stands for what a restore is to renew. That goes on after the last named draw.
RENEWAL = "renewal"


class Observer:
    def __init__(self, marker: Marker) -> None:
        self._token = marker.token
        self._next_look = 0.0
        self._draws = 0
        self._verdicts: dict[tuple[str, object, str], str] = {}
        self._reported: set[str] = set()
        # It has the inputs that are still observed, each with what takes its wrappers out of the way.
        self._undo: dict[str, list[Callable[[], None]]] = {kind: [] for kind in (*_INPUTS, RENEWAL)}

    def observes(self, kind: str) -> bool:
        try:
            if kind in self._undo and (self._token[0] or not self._is_wanted()):
                self.stop()
        except Exception:
            self.give_up()
        return kind in self._undo

    def on_stop(self, kind: str, undo: Callable[[], None]) -> None:
        self._undo.get(kind, []).append(undo)

    def note(self, kind: str) -> str:
        """Reports the first caller that does not merely pass the input on, and returns the verdict on it."""
        try:
            if kind == known.RANDOM:
                self._count_draw()
            return self._walk(kind, sys._getframe(1))
        except Exception:
            self.give_up()
            return _COUNTS

    def note_module(self, kind: str, variables: dict[str, Any]) -> None:
        """Reports a module for what its source has."""
        try:
            module = _module_name(variables)
            if known.find(kind, module) is None:
                self._report(kind, module.partition(".")[0], module)
        except Exception:
            self.give_up()

    def give_up(self) -> None:
        """Makes the process count as having no hook, since something may have gone unreported."""
        Marker.erase_all()
        self.stop()

    def stop(self) -> None:
        self._stop(*self._undo)

    def _is_wanted(self) -> bool:
        now = monotonic()
        if now < self._next_look:
            return True
        self._next_look = now + _SECONDS_BETWEEN_LOOKS
        if os.access(_OBSERVING, os.F_OK):
            return True
        if not os.access(known.DIRECTORY, os.F_OK):
            # The program has changed its root directory.
            self.give_up()
        return False

    def _stop(self, *kinds: str) -> None:
        for kind in kinds:
            for undo in self._undo.pop(kind, ()):
                undo()

    def _count_draw(self) -> None:
        self._draws += 1
        if self._draws > _MAX_DRAWS and known.RANDOM in self._undo:
            self._report(known.RANDOM, _UNNAMED, _UNNAMED)
            self._stop(known.RANDOM)

    def _walk(self, kind: str, frame: FrameType | None) -> str:
        while frame is not None:
            key = (kind, frame.f_globals.get("__name__"), frame.f_code.co_name)
            verdict = self._verdicts.get(key)
            if verdict is None:
                verdict = self._verdicts[key] = self._judge(kind, frame)
            if verdict != known.PASSES:
                return verdict
            frame = frame.f_back
        # A thread or an event loop was given the function itself to call.
        program = _module_name(vars(sys.modules["__main__"])).partition(".")[0]
        if kind in self._undo:
            self._report(kind, program, _UNNAMED)
        return _COUNTS

    def _judge(self, kind: str, frame: FrameType) -> str:
        module, code = _module_name(frame.f_globals), frame.f_code
        caller = f"{module}.{code.co_name}"
        verdict = known.find(kind, caller)
        if verdict is None and is_standard(code):
            # What the standard library takes as it loads is the runtime's own.
            verdict = known.HARMLESS if code.co_name == "<module>" else known.PASSES
        if verdict == known.REFILLED or (kind in self._undo and verdict not in (known.HARMLESS, known.PASSES)):
            self._report(kind, module.partition(".")[0], caller)
        return verdict or _COUNTS

    def _report(self, kind: str, package: str, caller: str) -> None:
        line = "\t".join("_".join(field.split()) for field in ("python", kind, package, caller)) + "\n"
        if line in self._reported:
            return
        data = line.encode(errors="replace")
        file = os.open(_OBSERVED, os.O_WRONLY | os.O_APPEND)
        try:
            if os.write(file, data) != len(data):
                raise OSError("short write")
        finally:
            os.close(file)
        self._reported.add(line)


def is_standard(code: CodeType) -> bool:
    return is_standard_file(code.co_filename)


def is_standard_file(path: str) -> bool:
    return path.startswith(_STANDARD_LIBRARY) and "-packages/" not in path


def _module_name(variables: dict[str, Any]) -> str:
    """Returns the name by which a module would be imported, also if it is run as the program."""
    name = str(variables.get("__name__", "__main__"))
    if name not in ("__main__", "__mp_main__"):
        return name
    script = os.path.splitext(os.path.basename(variables.get("__file__") or "__main__"))[0]
    return str(getattr(variables.get("__spec__"), "name", script))
