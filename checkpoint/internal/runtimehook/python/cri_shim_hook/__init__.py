"""Gives each clone of a Python process its own random numbers and its own environment.

It needs CPython 3.7 or later with the _ctypes module. Every Python process of the container loads it, so it
imports next to nothing: not even typing or functools.
"""

import os
import sys


def install() -> None:
    """Puts the hook in force where it can. It never fails, since the program must start all the same."""
    directory = os.path.dirname(os.path.dirname(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != directory]
    # Only in CPython is an object's id its address.
    if sys.implementation.name != "cpython":
        return
    try:
        _install()
    except Exception:
        # There is no marker, so cri-shim does not report the process as refreshed.
        pass


def _install() -> None:
    from . import environment, generators, imports
    from .marker import PYTHON, Marker

    marker = Marker(PYTHON)
    environment.refresh_on_access(marker)
    marker.publish()
    # If the random module is not as expected, cri-shim must not report Python as refreshed.
    imports.after_import("random", generators.hook_random, on_failure=marker.erase)
    imports.after_import("numpy.random", generators.hook_numpy, on_failure=lambda: None)
