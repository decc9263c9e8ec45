"""Which backend an address leads to: an embedded server of this process, or a real one."""

import functools
import os
import socket
import threading

from .backend import Backend
from .status import REAL_SERVER, Code, StatusError
from .store.embedded import Store

_lock = threading.RLock()
_running: dict[int, Store] = {}
_stopped: dict[int, Store] = {}  # their clients get an error, and do not wait for a real server


def connect(address: str) -> Backend:
    """Returns the backend at an address such as `localhost:8000`, without waiting."""
    port = _local_port(address)
    if port is not None and (store := _running.get(port) or _stopped.get(port)):
        return store
    from . import remote  # loads gRPC

    return remote.connect(address)


def register(store: Store, port: int | None) -> int:
    """Gives a store a port number, by which only this process finds it."""
    with _lock:
        if port in _running:
            raise StatusError(
                Code.INVALID_ARGUMENT,
                f"Another Server of this process has port {port}. Stop it, or use port=None.",
            )
        while not port or port in _running:
            with socket.socket() as probe:  # never listens; it finds a number no real server has
                probe.bind(("127.0.0.1", 0))
                port = probe.getsockname()[1]
        _running[port] = store
        return port


def unregister(store: Store, port: int, reserve: bool) -> None:
    """Stops a store. Without `reserve`, its address leads to a real server again."""
    with _lock:
        if _running.get(port) is not store:
            return
        del _running[port]
        _stopped.pop(port, None)
        if reserve:
            _stopped[port] = store
    store.close(
        f"The embedded server at localhost:{port} has stopped. A Server stops when stop() is "
        "called, and when nothing refers to it any more."
    )


@functools.lru_cache(maxsize=256)
def _local_port(address: str) -> int | None:
    host, _, port = address.removeprefix("dns:///").removeprefix("ipv4:").rpartition(":")
    names = ("localhost", "127.0.0.1", "0.0.0.0", "[::1]", "[::]", "", socket.gethostname().lower())
    return int(port) if port.isdecimal() and host.lower() in names else None


def _disown_the_parents_servers() -> None:
    """A forked child has only copies, and what it wrote to them would be lost in silence."""
    global _lock
    _lock = threading.RLock()
    for port, store in _running.items():
        reason = f"The embedded server at localhost:{port} belongs to the parent process."
        store.close(f"{reason} {REAL_SERVER}")
    _stopped.update(_running)
    _running.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_the_parents_servers)
