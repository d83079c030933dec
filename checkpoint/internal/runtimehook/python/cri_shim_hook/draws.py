"""The ways in which a program draws random numbers. What it keeps of them is the same in every clone."""

from __future__ import annotations

import os
import sys

from . import memory
from .imports import after_import
from .known import RANDOM, REFILLED
from .marker import PYTHON, Marker
from .observer import RENEWAL
from .seeds import is_accidental
from .watching import set_function, watch_function, watch_method

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType

    from .observer import Observer

# A restore writes no more than this to a marker's target.
_MAX_REFILLED_BYTES = 4096


def watch(observer: Observer, marker: Marker) -> None:
    def watch_ssl(ssl: ModuleType) -> None:
        if observer.observes(RANDOM):
            watch_function(observer, RANDOM, ssl, "RAND_bytes")

    urandom = os.urandom

    def wrapper(*args: int, **kwargs: int) -> bytes:
        is_refilled = observer.observes(RENEWAL) and observer.note(RANDOM) == REFILLED
        drawn = urandom(*args, **kwargs)
        if not is_refilled:
            return drawn
        _refill_in_clones(observer, drawn)
        # If the capture came before the marker was there, these bytes are in every clone.
        return urandom(len(drawn)) if marker.token[0] else drawn

    set_function(observer, RENEWAL, os, "urandom", wrapper)
    watch_function(observer, RANDOM, os, "getrandom")
    after_import("ssl", watch_ssl, observer.give_up)


def _refill_in_clones(observer: Observer, drawn: bytes) -> None:
    # Python shares the objects that have one byte or none.
    if not 1 < len(drawn) <= _MAX_REFILLED_BYTES:
        observer.give_up()
        return
    memory.keep_forever(drawn)
    marker = Marker(PYTHON, memory.address_of_bytes(drawn))
    marker.set_target_length(len(drawn))
    marker.publish()


def watch_random(observer: Observer, random: ModuleType, is_unseeded: Callable[[object], bool]) -> None:
    """Notes draws from the generators that the kernel has seeded. All their other methods call these two."""
    for name in ("random", "getrandbits"):
        watch_method(observer, RANDOM, random.Random, name, lambda generator, *_: is_unseeded(generator))
        watch_function(observer, RANDOM, random, name, lambda *_: is_unseeded(random._inst))
    # A copy of a generator is made from its state, and counts as seeded.
    watch_method(observer, RANDOM, random.Random, "getstate", is_unseeded)


def watch_numpy(observer: Observer, random: ModuleType, is_unseeded: Callable[[], bool]) -> None:
    for name in random.mtrand.__all__:
        if name.islower() and not name.startswith(("seed", "get_", "set_")):
            watch_function(observer, RANDOM, random, name, lambda *_, **__: is_unseeded())
    # No other generator can be renewed. Each takes its seed through this function, unless it draws one from the kernel.
    seeding = sys.modules[random.SeedSequence.__module__]
    watch_function(observer, RANDOM, seeding, "_coerce_to_uint32_array", is_accidental)
