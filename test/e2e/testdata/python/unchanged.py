"""Prints true if the hook's wrappers behave as the functions do, up to the interpreter's last moment."""

import copy
import inspect
import os
import pickle
import random
import socket
import sys

assert hasattr(os.urandom, "__wrapped__")
for function in (os.urandom, socket.gethostname):
    assert pickle.loads(pickle.dumps(function)) is function
    assert copy.deepcopy(function) is function
    assert inspect.isbuiltin(function)
assert inspect.getfullargspec(os.urandom).args == ["size"]
assert pickle.loads(pickle.dumps(random.Random.random)) is random.Random.random


class Last:
    def __init__(self) -> None:
        self.draw, self.seed, self.instance, self.write = os.urandom, random.seed, random.Random(), os.write

    def __del__(self) -> None:
        self.seed(1)
        self.instance.setstate(self.instance.getstate())
        self.draw(1)
        self.write(1, b"true\n")


# Python empties this module after all others.
vars(sys)["last"] = Last()
