"""Opening the API server's port. It comes before anything slow: from here on a client waits, and is never refused."""

import errno
import ipaddress
import socket
import sys
from typing import NamedTuple

from localchat.errors import EngineError, UsageError

BACKLOG = 2048
# `localhost` may resolve to either family, so each of these also opens its twin.
_TWINS = {"127.0.0.1": "::1", "::1": "127.0.0.1", "0.0.0.0": "::", "::": "0.0.0.0"}
_IN_USE = (errno.EADDRINUSE, 10048)  # Windows has a number of its own


class Listening(NamedTuple):
    sockets: list[socket.socket]
    url: str  # ends in /v1


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def listen(host: str, port: int) -> Listening:
    host = "127.0.0.1" if host.lower() == "localhost" else host
    try:
        sockets = [_open(host, port)]
        port = sockets[0].getsockname()[1]
        try:
            sockets += [_open(_TWINS[host], port)] if host in _TWINS else []
        except OSError as error:
            if error.errno in _IN_USE:  # otherwise this machine lacks that family
                raise
    except (socket.gaierror, UnicodeError):
        raise UsageError(f"{host!r} is not an address.", "Give --host one of this machine's, or 0.0.0.0.") from None
    except OSError as error:
        if error.errno in _IN_USE:
            raise EngineError(
                f"Port {port} is in use.", "End the program that has it, or choose another --port."
            ) from None
        raise EngineError(f"Cannot open {host} port {port}: {error.strerror}.", "Check --host and --port.") from None
    shown = "127.0.0.1" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return Listening(sockets, f"http://{shown}:{port}/v1")


def _open(host: str, port: int) -> socket.socket:
    family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    # asyncio turns Nagle's delay off only on sockets that name their protocol.
    listener = socket.socket(family, kind, socket.IPPROTO_TCP)
    try:
        if sys.platform == "win32":
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_EXCLUSIVEADDRUSE, 1)
        else:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if family == socket.AF_INET6:
            listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
        listener.bind(address)
        listener.listen(BACKLOG)
    except OSError:
        listener.close()
        raise
    return listener
