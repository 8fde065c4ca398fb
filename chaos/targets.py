"""What is fuzzed. Each target takes bytes, and raises only if the code under it is at fault."""

import asyncio
import contextlib
import functools
import ipaddress
import logging

import uvicorn
from msgspec.structs import replace
from uvicorn.server import ServerState

from oncehook import Problem
from oncehook.admin.upkeep.id_files import read_ids
from oncehook.delivery.channel import frame
from oncehook.delivery.destinations.base import bounded
from oncehook.delivery.outcomes import judge_answer, retry_after
from oncehook.ingest.addresses import client_address
from oncehook.ingest.connection import Connection
from oncehook.ingest.replies import OK, as_messages
from oncehook.ingest.uploads import BadUpload, Uploads, read_headers
from oncehook.model import Result
from oncehook.notation import bodies
from oncehook.notation.names import Network
from oncehook.notation.paths import PathTemplate
from oncehook.notation.secrets import Scrubber
from oncehook.notation.tables import Mistake
from oncehook.notation.units import Duration, Rate, Size
from oncehook.store.batch import key_digest
from tests.verify.sources import FORM, NOW, SIGNABLE, signed
from tests.verify.test_properties import judge, source_and_sample

TARGETS = {}


def target(*seeds):
    def register(function):
        TARGETS[function.__name__] = function, seeds
        return function

    return register


def _halves(data):
    first, _, second = data.partition(b"\n")
    return first.decode(errors="replace"), second


@target(
    b'{{ body.a[0].id }}:{{ body["b c"] | optional }}\n{"a":[{"id":1.50}],"b c":"\\ud800\\u0000"}',
    b"{{ headers['x-id'] }}{{ query.page }}{{ body.data.from_base64().id }}\ndata=eyJpZCI6MX0%3D&x=%ff",
)
def key_templates(data):
    text, body = _halves(data)
    try:
        template = PathTemplate(text)
    except Mistake:
        return
    key = template.render(bodies.parse_body(body, FORM), {"x-id": "7"}, "page=2")
    key_digest("orders", key or "")


_PART = b'--b\r\nContent-Disposition: form-data; name="a"; filename="f"\r\nContent-Type: a/b\r\n\r\n1\r\n'


@target(
    b'\xef\xbb\xbf{"a":[1e400,NaN,"\\ud800",-0.0,{"b":null}]}',
    b"a=1&a=%ff&b[c]=+",
    _PART + _PART.replace(b'; filename="f"', b"") + b"--b--\r\n",
    b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x02\x03\xab\xae\x05\x00C\xbf\xa6\xa3\x02\x00\x00\x00",
)
def request_bodies(data):
    with contextlib.suppress(bodies.OverLimit):
        bodies.parse_content(bodies.inflate(data, 200), FORM, 200)
    with contextlib.suppress(RecursionError):
        written = bodies.dump_json(bodies.parse_body(data, FORM), sort=True)
        assert bodies.parse_json(written) is not bodies.NOT_JSON


def _sample(data):
    return source_and_sample(SIGNABLE[sum(data[:1]) % len(SIGNABLE)])


_SAMPLES = [(bytes([number]), source_and_sample(name)[1]) for number, name in enumerate(SIGNABLE)]


@target(*(mark + "\n".join(sample.headers.values()).encode() for mark, sample in _SAMPLES))
def signature_headers(data):
    source, sample = _sample(data)
    judge(
        source, replace(sample, headers=dict(zip(sample.headers, data[1:].decode("latin-1").split("\n"), strict=False)))
    )


@target(*(mark + sample.body for mark, sample in _SAMPLES))
def presets(data):
    """Each preset's reading of a body, both forged and signed."""
    source, sample = _sample(data)
    judge(source, replace(sample, body=data[1:]))
    with contextlib.suppress(Problem):  # some bodies have no place for the signature
        judge(source, signed(source, data[1:]))


@target(b"1h30m", b"1.5 MiB", b"100/5m")
def units(data):
    for kind in (Duration, Size, Rate):
        with contextlib.suppress(Mistake):
            value = kind.read(data.decode(errors="replace"), None)
            if kind is Duration:
                assert Duration.parse(str(value)) == value


_PROXIES = [Network.read(each, None) for each in ("10.0.0.0/8", "fd00::/8")]


@target(b"203.0.113.9:443, [fd00::1%eth0]:80, ::ffff:10.0.0.2")
def forwarded_for(data):
    claimed = data.decode("latin-1")
    if (address := client_address("10.0.0.1", claimed, _PROXIES)) is not None:
        ipaddress.ip_address(address)
    assert client_address("10.0.0.1", f"{claimed}, 192.0.2.7", _PROXIES) == "192.0.2.7"
    assert client_address("192.0.2.7", claimed, _PROXIES) == "192.0.2.7"


@target(b'120\n{"message":"Workflow was started"}', b"Wed, 21 Oct 2026 07:28:00 GMT\n", b"9999999999999999\n")
def destinations_answers(data):
    header, body = _halves(data)
    for status in (200, 404, 429, 500):
        result = Result(*judge_answer(status, body, len(body)), status, body, retry_after(header, NOW * 1000))
        frame(bounded(result, Scrubber([])))


@target(b'\n\xef\xbb\xbfid\r\nevt_1\r\n="007"\r\n', b'order id\nsep=;\nOrder ID;x\n"1";2\n1e+15;\n', b"2\na\t1\nb\t2")
def id_files(data):
    column, content = _halves(data)
    with contextlib.suppress(Problem):
        assert all(each and each.encode() for each in read_ids(content, column or None).lines)


class _Wire(asyncio.Transport):
    def __init__(self):
        super().__init__({"peername": ("127.0.0.1", 1), "sockname": ("127.0.0.1", 2)})
        self.closed = self.paused = False

    def write(self, data):
        pass

    def close(self):
        self.closed = True

    abort = close

    def is_closing(self):
        return self.closed

    def pause_reading(self):
        self.paused = True

    def resume_reading(self):
        self.paused = False


async def _read_and_answer(scope, receive, send):
    length, reply = read_headers(scope["headers"]).get("content-length", ""), OK
    try:
        body = await Uploads().read(length, receive, 1000)
        assert not length or len(body) == int(length)
    except BadUpload as bad:
        reply = bad.reply
    for message in as_messages(reply):
        await send(message)


class _Errors(logging.Handler):
    """uvicorn and asyncio log what they catch."""

    seen = []

    def emit(self, record):
        self.seen.append(self.format(record))


@functools.cache
def _http():
    logging.getLogger().addHandler(_Errors(logging.ERROR))
    options = {"interface": "asgi3", "ws": "none", "access_log": False, "log_config": None, "proxy_headers": False}
    return asyncio.new_event_loop(), uvicorn.Config(_read_and_answer, **options)


async def _converse(config, reads):
    connection, wire = Connection(config, ServerState(), {}), _Wire()
    connection.connection_made(wire)
    for read in filter(None, reads):
        if not (wire.closed or wire.paused):
            connection.data_received(read)
            connection.tick()
        for _ in range(3):
            await asyncio.sleep(0)
    wire.close()
    connection.connection_lost(None)
    for _ in range(200):
        if len(asyncio.all_tasks()) == 1:
            return
        await asyncio.sleep(0)
    raise AssertionError("a request's task outlives its connection")


_POST = b"POST /hooks/a?b=c HTTP/1.1\r\n"


@target(
    _POST + b"Content-Length: 2\r\nExpect: 100-continue\r\n\r\n|{}HEAD / HTTP/1.1\r\n\r\n",
    _POST + b"Connection: Upgrade\r\nUpgrade: h2c\r\nContent-Length: 2\r\n\r\n{|}" + _POST + b"\r\n",
    _POST + b"Transfer-Encoding: chunked\r\n\r\n2;x=y\r\n{}\r\n|0\r\nA: b\r\n\r\n",
    _POST + b"Content-Length: 2\r\n\r\n{}" + _POST + b"Content-Length: 2\r\n\r\n|{",
    b"CONNECT a:1 HTTP/1.1\r\n\r\n",
)
def http_connection(data):
    """A | ends one read from the socket."""
    loop, config = _http()
    loop.run_until_complete(_converse(config, data.split(b"|")))
    assert not _Errors.seen, _Errors.seen.pop()
