"""The ways in which a program learns the pod's name and its address."""

from __future__ import annotations

import os

from .copies import is_copied_for_name
from .imports import after_import
from .known import ADDRESS, HOSTNAME
from .watching import noting, set_attribute, watch_function, watch_method

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

    from .observer import Observer

_NAME = os.uname().nodename
# Where the name is in the result of either uname.
_NAME_INDEX = 1
# SIOCGIFCONF, SIOCGIFADDR and SIOCGIFHWADDR.
_ADDRESS_REQUESTS = (0x8912, 0x8915, 0x8927)


def watch(observer: Observer) -> None:
    def on_import(name: str, hook: Callable[[ModuleType], None]) -> None:
        after_import(name, lambda module: hook(module) if observer.observes(ADDRESS) else None, observer.give_up)

    def watch_address(module_name: str, name: str, when: Callable[..., bool] | None = None) -> None:
        on_import(module_name, lambda module: watch_function(observer, ADDRESS, module, name, when))

    _watch_variable(observer)
    _watch_uname(observer)
    on_import("platform", lambda platform: _watch_field(observer, platform.uname_result, "node"))
    on_import("socket", lambda socket: _watch_socket(observer, socket))
    on_import("subprocess", lambda module: watch_method(observer, HOSTNAME, module.Popen, "__init__", _runs_hostname))
    for name in ("getnode", "uuid1"):
        watch_address("uuid", name)
    watch_address("fcntl", "ioctl", lambda _, request, *__: request in _ADDRESS_REQUESTS)
    # The standard library cannot list addresses, and these do so from C.
    watch_address("psutil", "net_if_addrs")
    watch_address("netifaces", "ifaddresses")
    watch_address("ifaddr", "get_adapters")


def _watch_variable(observer: Observer) -> None:
    """Notes who looks HOSTNAME up by name. A copy of the environment looks it up too, with a key that it was given."""
    if os.environ.get("HOSTNAME") != _NAME:
        return
    listed = b"HOSTNAME".decode()
    decode = os.environ.decodekey
    set_attribute(observer, HOSTNAME, os.environ, "decodekey", lambda k: listed if k == b"HOSTNAME" else decode(k))
    look_up = type(os.environ).__getitem__

    def is_asked(_environment: object, key: str) -> bool:
        return key is not listed or is_copied_for_name(observer)

    note_and_look_up = noting(observer, HOSTNAME, look_up, is_asked)

    def __getitem__(self: Any, key: Any) -> object:
        return note_and_look_up(self, key) if isinstance(key, str) and key == listed else look_up(self, key)

    set_attribute(observer, HOSTNAME, type(os.environ), "__getitem__", __getitem__)


def _watch_uname(observer: Observer) -> None:
    try:
        _watch_field(observer, os.uname_result, "nodename")
    except TypeError:
        # This Python does not let the type be changed.
        watch_function(observer, HOSTNAME, os, "uname")


def _watch_field(observer: Observer, result: type, name: str) -> None:
    """Notes who takes the name out of a uname's result. Most callers want another of its fields."""

    def has_name(fields: tuple[str, ...], index: int | slice) -> bool:
        chosen = range(len(fields))[index]
        return _NAME_INDEX in chosen if isinstance(chosen, range) else chosen == _NAME_INDEX

    set_attribute(observer, HOSTNAME, result, name, property(noting(observer, HOSTNAME, getattr(result, name).__get__)))
    watch_method(observer, HOSTNAME, result, "__getitem__", has_name)
    watch_method(observer, HOSTNAME, result, "__iter__")


def _watch_socket(observer: Observer, socket: ModuleType) -> None:
    get_name = socket.socket.getsockname

    def has_route(own: Any) -> bool:
        """A connected UDP socket has the address from which the pod would reach its peer."""
        if own.type != socket.SOCK_DGRAM or own.family not in (socket.AF_INET, socket.AF_INET6):
            return False
        address = get_name(own)[0]
        return address not in ("0.0.0.0", "::", "::1") and not address.startswith("127.")

    watch_function(observer, HOSTNAME, socket, "gethostname")
    for name in ("getaddrinfo", "gethostbyname", "gethostbyname_ex", "gethostbyaddr"):
        watch_function(observer, ADDRESS, socket, name, _is_own_name)
    watch_method(observer, ADDRESS, socket.socket, "getsockname", has_route)


def _is_own_name(host: str | bytes, *_: object, **__: object) -> bool:
    return (os.fsdecode(host) + ".").startswith(_NAME + ".")


def _runs_hostname(_process: object, args: Any, *_: object, **__: object) -> bool:
    program = args.split()[0] if isinstance(args, (str, bytes)) else args[0]
    return os.path.basename(os.fsdecode(program)) == "hostname"
