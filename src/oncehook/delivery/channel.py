"""Messages between the server and its child processes, over a socket pair."""

import asyncio
import contextlib
import ctypes
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

from msgspec import msgpack

M = TypeVar("M")
_HEAD = 4
_PR_SET_PDEATHSIG = 1
_NICENESS = 5  # a quarter of a core that the server also wants
_encode = msgpack.Encoder().encode


def frame(message: object) -> bytes:
    payload = _encode(message)
    return len(payload).to_bytes(_HEAD) + payload


class Unframer(Generic[M]):
    """Turns a stream of bytes back into messages."""

    def __init__(self, kind: Any) -> None:
        self._decode: Callable[[memoryview], M] = msgpack.Decoder(kind).decode
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[M]:
        self._buffer += data
        messages, start = [], 0
        with memoryview(self._buffer) as view:
            while (end := start + _HEAD + int.from_bytes(view[start : start + _HEAD])) <= len(view):
                messages.append(self._decode(view[start + _HEAD : end]))
                start = end
        del self._buffer[:start]
        return messages


class Channel(asyncio.Protocol, Generic[M]):
    def __init__(self, kind: Any, receive: Callable[[M], None]) -> None:
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._unframer: Unframer[M] = Unframer(kind)
        self._receive = receive
        self._transport: asyncio.Transport | None = None

    async def connect(self, end: socket.socket) -> None:
        await asyncio.get_running_loop().create_unix_connection(lambda: self, sock=end)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        for message in self._unframer.feed(data):
            self._receive(message)

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.closed.done():
            self.closed.set_result(None)

    def send(self, message: object) -> None:
        """A message to a dead peer is dropped; `closed` tells the sender."""
        if self._transport and not self._transport.is_closing():
            self._transport.write(frame(message))

    def close(self) -> None:
        if self._transport:
            self._transport.abort()


class Child(Channel[M]):
    """The server's end of a child process that runs a module."""

    async def start(self, module: str) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            # Its own process group keeps Ctrl-C from it, and lets `end` reach whatever it starts.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(theirs.fileno()), str(os.getpid())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                process_group=0,
            )
        await self.connect(ours)

    async def end(self) -> str:
        """Kill it if it still lives, and say how it ended."""
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self.close()
        code = await asyncio.to_thread(self._process.wait)
        return f"exited with code {code}" if code >= 0 else f"was killed by signal {-code}"


def join_server() -> socket.socket:
    """The first thing a child does. From here on it dies with the server, and only with it."""
    descriptor, server = map(int, sys.argv[1:3])
    os.set_inheritable(descriptor, False)
    for stop in (signal.SIGTERM, signal.SIGINT):  # a service manager signals the whole unit; attempts must finish
        signal.signal(stop, lambda *_: None)
    if sys.platform == "linux":  # elsewhere the closing of the socket ends it
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    _yield_to_intake()
    if os.getppid() != server:
        sys.exit()
    return socket.socket(fileno=descriptor)


def _yield_to_intake() -> None:
    """When processors are short, senders are answered first. Threads that start later inherit this."""
    with contextlib.suppress(OSError):  # a sandbox may forbid it
        os.nice(_NICENESS)
        if sys.platform == "linux":  # waking up no longer interrupts the server, so work gathers into batches
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
