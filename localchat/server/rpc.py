"""How a command reaches the service: the service file, the handshake, and one JSON value a line after it.

The caller sends the file's token, and the service answers with a Hello that holds the file's proof. So neither
side gives anything to a stranger, even one that took the port after a crash. One call then follows, and closing
the connection cancels it. Address, Hello and Stop must stay readable by every version: they replace an old service.
"""

import contextlib
import socket
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct

from localchat.config import folder
from localchat.engine.protocol import Work
from localchat.messages import LoadOptions, ModelSpec, Ready
from localchat.text import well_formed

TOKEN_CHARS = 32
STOPPED = "The localchat service was stopped before this reply ended."
_HANDSHAKE_SECONDS = 5.0
_POLL_SECONDS = 0.2  # Windows delivers Ctrl-C only between socket calls


class Address(Struct, frozen=True):
    """The service file."""

    pid: int
    port: int
    token: str
    proof: str


class Hello(Struct, frozen=True):
    proof: str
    version: str
    url: str | None  # of the public port, under `localchat serve`
    closing: bool  # it takes no more work


class Run(Struct, tag=True):
    """Answered by events. With no work, they end in Ready."""

    model: ModelSpec
    options: LoadOptions
    work: Work | None


class Describe(Struct, tag=True):
    """Answered by Status."""


class Unload(Struct, tag=True):
    """Answered, once the model is gone, by whether it was loaded."""

    model_id: str


class Stop(Struct, tag=True):
    """Not answered: the connection closes when the service ends."""

    drain: bool  # let replies finish first


Call = Run | Describe | Unload | Stop


class LoadedModel(Struct, frozen=True):
    model: str
    state: str  # "ready", "unloading", or what its load is doing
    pid: int | None
    ready: Ready | None
    memory: int  # resident bytes
    requests: int
    idle_s: float


class Status(Struct, frozen=True):
    pid: int
    version: str
    url: str | None
    models: list[LoadedModel]


def service_file() -> Path:
    return folder("state") / "service.json"


def read_address() -> Address | None:
    try:
        return msgspec.json.decode(service_file().read_bytes(), type=Address)
    except (OSError, ValueError):
        return None


def encode_line(value: object) -> bytes:
    try:
        return msgspec.json.encode(value) + b"\n"
    except UnicodeEncodeError:
        import json

        return well_formed(json.dumps(msgspec.to_builtins(value), ensure_ascii=False)).encode() + b"\n"


class ServiceConnection:
    """A blocking connection to the service, good for one call."""

    def __init__(self, connection: socket.socket, hello: Hello) -> None:
        self.hello = hello
        self._socket = connection
        self._buffer = bytearray()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def send(self, call: Call) -> None:
        """A service that has gone shows in the next `receive`."""
        self._socket.settimeout(None)
        with contextlib.suppress(OSError):
            self._socket.sendall(encode_line(call))
        self._socket.settimeout(_POLL_SECONDS)

    def receive(self) -> bytearray | None:
        """The next line, or None once the connection has ended."""
        searched = 0
        while (end := self._buffer.find(b"\n", searched)) < 0:
            searched = len(self._buffer)
            try:
                data = self._socket.recv(2**16)
            except TimeoutError:
                continue
            except OSError:
                return None
            if not data:
                return None
            self._buffer += data
        line = self._buffer[:end]
        del self._buffer[: end + 1]
        return line

    def abort(self) -> None:
        """End the call, and wake a thread that waits on it."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)


def connect() -> ServiceConnection | None:
    """Connect to the service, if one answers."""
    if (address := read_address()) is None:
        return None
    with contextlib.ExitStack() as on_failure, contextlib.suppress(OSError, OverflowError, ValueError):
        connection = on_failure.enter_context(socket.socket())
        connection.settimeout(_HANDSHAKE_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.connect(("127.0.0.1", address.port))
        connection.sendall(address.token.encode())
        with connection.makefile("rb") as lines:
            hello = msgspec.json.decode(lines.readline(4096), type=Hello)
        if hello.proof == address.proof:
            on_failure.pop_all()
            return ServiceConnection(connection, hello)
    return None
