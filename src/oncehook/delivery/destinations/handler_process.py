"""A process that runs a user's handler, one attempt at a time. Started by handler_pool."""

import asyncio
import importlib
import os
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from oncehook import handler
from oncehook.delivery.channel import Unframer, frame, join_server
from oncehook.model import Job, Result, storable


class Message(Struct, tag=True, array_like=True):
    pass


class Load(Message):
    folder: str
    module: str
    function: str
    variables: dict[str, str]


class Run(Message):
    job: Job


class StepState(Message):
    cut_off: bool
    result: bytes | None


class Loaded(Message):
    error: str | None


class BeginStep(Message):
    name: str
    safe_to_repeat: bool


class EndStep(Message):
    name: str
    result: bytes | None  # None if it raised


class Ended(Message):
    result: Result


Order = Load | Run | StepState
Report = Loaded | BeginStep | EndStep | Ended


class _Server:
    """The line to the server, and through it the log of steps. It blocks, since this process has nothing else to do."""

    def __init__(self, line: socket.socket) -> None:
        self.first_attempt = True
        self._line = line
        self._unframer: Unframer[Order] = Unframer(Order)
        self._lock = threading.RLock()  # a handler may run steps in threads

    def receive(self) -> Order:
        while data := self._line.recv(1 << 16):
            for order in self._unframer.feed(data):  # never more than one, since the two sides take turns
                return order
        os._exit(0)

    def send(self, report: Report) -> None:
        with self._lock:
            self._line.sendall(frame(report))

    def begin(self, name: str, safe_to_repeat: bool) -> bytes | None:
        if safe_to_repeat and self.first_attempt:  # nothing to look up, and nothing to put on record
            return None
        with self._lock:
            self.send(BeginStep(name, safe_to_repeat))
            state = self.receive()
        assert isinstance(state, StepState)
        if state.cut_off:
            raise handler.StepCutOff
        return state.result

    def finish(self, name: str, result: bytes) -> None:
        self.send(EndStep(name, result))

    def release(self, name: str) -> None:
        self.send(EndStep(name, None))


def _load(order: Load) -> Callable[..., Any]:
    os.chdir(order.folder)
    os.environ.update(order.variables)
    sys.path.insert(0, order.folder)
    function: Callable[..., Any] = getattr(importlib.import_module(order.module), order.function)
    if not callable(function):
        raise TypeError(f"{order.function} is not a function")
    return function


def main() -> None:
    server = _Server(join_server())
    order = server.receive()
    assert isinstance(order, Load)
    try:
        function = _load(order)
    except BaseException as error:
        frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename.startswith(order.folder)]
        place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        server.send(Loaded(storable(f"{type(error).__name__}: {error}{place}")))
        return
    server.send(Loaded(None))
    awaited = handler.is_async(function)
    loop = asyncio.new_event_loop()  # one for all attempts, so that a handler's connection pools last
    while isinstance(order := server.receive(), Run):
        server.first_attempt = order.job.attempt == 1
        if awaited:
            result = loop.run_until_complete(handler.run_async(function, order.job, server))
        else:
            result = handler.run_plain(function, order.job, server)
        result.explanation = result.explanation and storable(result.explanation)
        sys.stdout.flush()  # the process ends by a kill, which would lose what it printed
        server.send(Ended(result))


if __name__ == "__main__":
    main()
