"""uvicorn's HTTP protocol, with the limits that it lacks."""

import asyncio
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

LARGEST_HEAD = 64 * 1024
MOST_HEADERS = 200  # each takes far more memory than its bytes
MOST_PIPELINED = 64
MOST_CONNECTIONS = 10_000
DROPPED_FOR_ROOM = 1000
REQUEST_SECONDS = 10
BYTES_FOR_ONE_MORE_SECOND = 16 * 1024
IDLE_SECONDS = 75  # longer than proxies keep an idle connection, so that they close first


class _OverLimit(Exception):
    pass


class _OneWrite:
    """Holds an answer's head back until its body comes. uvicorn writes them apart, at twice the cost."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self.is_closing = transport.is_closing
        self._head = b""
        self._started = False

    def write(self, data: bytes) -> None:
        if self._started or data.startswith(b"HTTP/1.1 100"):
            head, self._head = self._head, b""
            self._transport.write(head + data)
        else:
            self._head, self._started = data, True

    def end(self) -> None:
        if self._head:
            self.write(b"")
        self._started = False

    def close(self) -> None:
        self.end()
        self._transport.close()


class Connection(HttpToolsProtocol):
    """`tick` counts the seconds in which the client is the one being waited for."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._seconds_left: float = REQUEST_SECONDS
        self._seconds_waited = 0
        self._receiving = True
        self._bytes_without_body = 0
        self._upgrading = False
        self._output = _OneWrite(transport)
        if len(self.connections) > MOST_CONNECTIONS and not self._make_room():
            self._refuse(503)

    def data_received(self, data: bytes) -> None:
        # Counts reads that bring neither body nor the end of a request: heads, trailers, chunk extensions.
        self._bytes_without_body += len(data)
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError as error:
            self._refuse(431 if isinstance(error.__context__, _OverLimit) else 400)
        if self._bytes_without_body > LARGEST_HEAD or len(self.headers or ()) > MOST_HEADERS:
            self._refuse(431)
            self.headers = []

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._receiving, self._seconds_left, self._seconds_waited = True, REQUEST_SECONDS, 0

    def on_headers_complete(self) -> None:
        if self._bytes_without_body > LARGEST_HEAD:  # the read may hold the start of the body too
            head = len(self.url) + sum([len(name) + len(value) + 4 for name, value in self.headers])
            if head > LARGEST_HEAD:
                raise _OverLimit
        if len(self.headers) > MOST_HEADERS or len(self.pipeline) >= MOST_PIPELINED:
            raise _OverLimit
        self._upgrading = self.parser.should_upgrade()
        if not self._upgrading:
            super().on_headers_complete()
            self.cycle.transport = self._output  # type: ignore[assignment]
            self.headers = []  # trailers land here, so that they cannot pose as headers

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        # uvicorn also tracks each task, which costs a turn of the loop. Stopping waits for the connections anyway.
        self.loop.create_task(cycle.run_asgi(app))

    def on_body(self, body: bytes) -> None:
        self._bytes_without_body = 0
        if not self.cycle.response_complete:
            self._seconds_left += len(body) / BYTES_FOR_ONE_MORE_SECOND
            super().on_body(body)

    def on_message_complete(self) -> None:
        self._bytes_without_body = 0
        if not self._upgrading:
            self._receiving, self._seconds_left = False, IDLE_SECONDS
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self._output.end()
        if self.pipeline:
            super().on_response_complete()
        elif self.flow.read_paused and not self.transport.is_closing():
            self.flow.resume_reading()  # and no timer for idleness, which `tick` covers at less cost

    def _waits_for_us(self) -> bool:
        being_answered = self.cycle is not None and not self.cycle.response_complete and not self.flow.write_paused
        return being_answered and bool(self.pipeline or not self._receiving or not self.cycle.more_body)

    def tick(self) -> None:
        if self._waits_for_us():
            return
        self._seconds_waited += 1
        # Credit for bytes sent earlier does not let a client fall silent for long.
        self._seconds_left = min(self._seconds_left, IDLE_SECONDS) - 1
        if self._seconds_left < 0:
            self.transport.abort()

    def _make_room(self) -> bool:
        """Drop the clients that have kept us waiting longest, or one of them could hold every place."""
        others = cast("set[Connection]", self.connections - {self})
        dawdling = sorted([each for each in others if not each._waits_for_us()], key=lambda each: -each._seconds_waited)
        for each in dawdling[:DROPPED_FOR_ROOM]:
            self.connections.discard(each)
            each.transport.abort()
        return bool(dawdling)

    def _decline_upgrade(self, rest: bytes) -> None:
        """The parser skips the body of a request with `Upgrade` (Java sends h2c), so it reads it again without."""
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":
            self._refuse(400)
            return
        lines = [b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = httptools.HttpRequestParser(self)
        self.data_received(b"%s %s HTTP/%s\r\n%s\r\n" % (method, self.url, version, b"".join(lines)))
        if rest:  # on the next turn of the loop, or a chain of such requests would recurse
            self.transport.pause_reading()
            self.loop.call_soon(self._resume_with, rest)

    def _resume_with(self, rest: bytes) -> None:
        if not self.transport.is_closing():
            if not self.flow.read_paused:
                self.transport.resume_reading()
            self.data_received(rest)

    def _refuse(self, status: int) -> None:
        if not self.transport.is_closing():
            self.transport.write(STATUS_LINE[status] + b"content-length: 0\r\nconnection: close\r\n\r\n")
            self.transport.close()


async def time_connections(connections: set[Any]) -> None:
    while True:
        await asyncio.sleep(1)
        for connection in list(connections):
            connection.tick()
