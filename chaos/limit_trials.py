"""A trial for each limit in docs/limits.md. The figures are the manual's, not imported from the code."""

import contextlib
import gzip
import json
import select
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import apsw

from tests.support.gateway import Gateway, destination, event, source
from tests.support.sink import Sink
from tests.support.waiting import until

KB, MB = 1024, 1024**2
POST = b"POST /hooks/trial HTTP/1.1\r\n"
FILES = {
    "greedy.py": """
def handle(event):
    if event.key == "loud":
        raise ValueError("x" * 10_000_000)
    event.step("n" * event.json["name"], lambda: "x" * event.json["result"])
""",
    "sleepy.py": "import time\ntime.sleep(600)\n",
}


def tables(usual, special, settings):
    """Real events go from `orders` to one sink, and a trial's from `trial` to another."""
    url = "" if "handler" in settings else f'url = "{special.url}"'
    return f"{source()}{destination(usual)}{source('trial', 'special')}\n[destinations.special]\n{url}\n{settings}"


@dataclass
class Bench:
    gateway: Gateway
    sink: Sink
    lines: contextlib.ExitStack

    def send(self, body, headers=None):
        return self.gateway.send(body, headers, "/hooks/trial").verdict

    def open(self, wire=b""):
        line = self.lines.enter_context(socket.create_connection(("127.0.0.1", self.gateway.port), timeout=100))
        with contextlib.suppress(ConnectionError):
            line.sendall(wire)
        return line

    def store(self):
        connection = self.lines.enter_context(contextlib.closing(apsw.Connection(f"{self.gateway.folder}/oncehook.db")))
        connection.set_busy_timeout(10_000)
        return connection

    def one(self, sql):
        return self.store().execute(sql).get


@dataclass
class Trial:
    run: Callable[[Bench], None]
    destination: str
    shuts_out: bool  # past this limit, real events are refused too


TRIALS = {}


def trial(destination="", shuts_out=False):
    return lambda run: TRIALS.setdefault(run.__name__, Trial(run, destination, shuts_out))


def sized(key, size):
    return event(key, pad="x" * (size - len(event(key, pad=""))))


def unfinished(size):
    return POST + b"Content-Length: %d\r\n\r\n" % size + bytes(size - 1)


def status(line):
    return int(line.recv(12)[9:] or 0)


def answered(lines):
    """The statuses that have come so far."""
    statuses = []
    for line in lines:
        line.setblocking(False)
        with contextlib.suppress(OSError):
            statuses.append(status(line))
    return statuses


def seconds_until_closed(line):
    began = time.monotonic()
    with contextlib.suppress(ConnectionError):
        while line.recv(64 * KB):
            pass
    return time.monotonic() - began


@trial()
def largest_body(bench):
    assert bench.send(sized("largest", 25 * MB)) == "accepted"
    assert len(bench.sink.wait_for(1)[0].body) == 25 * MB
    assert status(bench.open(POST + b"Content-Length: %d\r\n\r\n" % (25 * MB + 1))) == 413
    chunk = b"%x\r\n%s\r\n" % (MB, bytes(MB))
    assert status(bench.open(POST + b"Transfer-Encoding: chunked\r\n\r\n" + chunk * 26)) == 413


@trial()
def costly_bodies(bench):
    for body in (gzip.compress(bytes(100 * MB), 1), b"[" * (25 * MB), b"a=1&" * (6 * MB)):
        assert bench.send(body) == "accepted"
    bench.sink.wait_for(3)


@trial()
def heads(bench):
    assert status(bench.open(POST + b"X: %s\r\n\r\n" % (b"x" * 64 * KB))) == 431
    for head in (POST + b"X: " + b"x" * 63 * KB, POST + b"ab:cd\r\n" * 9000):
        for _ in range(2000):
            bench.open(head)


@trial()
def slow_and_idle_clients(bench):
    slow, idle = bench.open(POST), bench.open(b"GET /healthz HTTP/1.1\r\n\r\n")
    first = seconds_until_closed(slow)
    assert 9 < first < 15
    assert 74 < first + seconds_until_closed(idle) < 85


@trial()
def open_connections(bench):
    lines = [bench.open() for _ in range(11_000)]
    poll = select.poll()
    for line in lines:
        poll.register(line, select.POLLIN)
    assert len(poll.poll(2000)) > 0, "none was dropped to make room"


@trial()
def pipelining(bench):
    assert seconds_until_closed(bench.open(b"GET /healthz HTTP/1.1\r\n\r\n" * 100_000)) < 5


@trial()
def large_uploads(bench):
    wire = unfinished(25 * MB)
    assert 503 in answered([bench.open(wire) for _ in range(60)])


@trial(shuts_out=True)
def small_uploads(bench):
    wire = unfinished(256 * KB)
    assert 503 in answered([bench.open(wire) for _ in range(6000)])


@trial(shuts_out=True)
def waiting_for_the_store(bench):
    bodies, other_writer = [sized(number, 10 * MB) for number in range(60)], bench.store()
    other_writer.execute("BEGIN IMMEDIATE")
    with ThreadPoolExecutor(len(bodies)) as senders:
        assert set(senders.map(bench.send, bodies)) == {503}
    other_writer.execute("ROLLBACK")
    assert bench.send(bodies[0]) == "accepted"


@trial()
def rejected_requests(bench):
    began = time.monotonic()
    for size in [2 * MB] * 5 + [MB] * 50 + [100] * 3000:
        assert bench.send(sized("forged", size), {"X-Signature": "00"}) == 401
    spans = (time.monotonic() - began) // 10 + 1
    kept, size, largest = bench.one(
        "SELECT count(*), sum(length(body)), max(length(body)) FROM rejected WHERE status = 401"
    )
    assert (kept <= 200 * spans, size <= 20 * MB * spans, largest) == (True, True, MB)
    assert bench.gateway.log.count("trial: rejected") <= 5 * spans


@trial()
def receipts(bench):
    assert [bench.send(event("again")) for _ in range(1000)].count("accepted") == 1
    count, latest = bench.one("SELECT count(*), max(number) FROM receipts")
    assert (count + 1, latest) == (51, 1000)  # the first is the event itself


@trial(f"idempotent = true\nretry = {json.dumps(['1ms'] * 79)}")
def attempts_and_answers(bench):
    answer = bytes(50 * MB)
    bench.sink.answer = lambda arrival: (500, answer)
    bench.send(event("stubborn"))
    bench.gateway.wait_for(stubborn="failed")
    kept = bench.one("SELECT count(*), max(number), max(length(answer)) FROM attempts WHERE status = 500")
    assert kept == (50, 80, 4 * KB)


@trial()
def backlog(bench):
    bench.sink.stop()
    for number in range(150):
        assert bench.send(sized(number, 8 * MB)) == "accepted"
    at_once, most = [], [0]

    def answer(arrival):
        arrival.body = b""
        at_once.append(arrival)
        most[0] = max(most[0], len(at_once))
        time.sleep(0.05)
        at_once.pop()
        return 200

    bench.sink.answer = answer
    bench.sink.start()
    until(lambda: len(bench.sink.arrivals) == 150, 120)
    assert most[0] * 8 <= 32


@trial("body = '[{% for a in body.many %}{% for b in body.many %}{% endfor %}{% endfor %}]'")
def template_work(bench):
    bench.send(event("quadratic", many=[0] * 100_000))
    bench.gateway.wait_for(quadratic="failed")


@trial('handler = "greedy:handle"')
def steps_and_tracebacks(bench):
    bench.send(event("fits", name=200, result=MB - 2))
    bench.send(event("long_name", name=201, result=1))
    bench.send(event("long_result", name=1, result=MB))
    bench.send(event("loud"))
    bench.gateway.wait_for(fits="delivered", long_name="failed", long_result="held", loud="failed")
    assert bench.one("SELECT max(length(explanation)) FROM attempts") <= 8000


@trial('handler = "sleepy:handle"')
def importing_a_handler(bench):
    bench.send(event("waits"))
    store = bench.store()
    took = until(lambda: store.execute("SELECT max(duration) FROM attempts WHERE outcome = 'unreachable'").get, 75)
    assert 59_000 < took < 70_000
