"""One node on PostgreSQL, beside FastAPI with asyncpg and beside procrastinate, and what an event costs the server."""

import asyncio
import contextlib
import functools
import os
import sys
import time
from pathlib import Path
from unittest import mock

from benchmarks import rig
from oncehook.admin.upkeep import retention
from oncehook.model import wall_clock
from oncehook.notation.units import DAY
from oncehook.store import open_store
from tests.support.gateway import Gateway
from tests.support.servers import PgBouncer, Postgres, query
from tests.support.waiting import free_port, until

ROOT = Path(__file__).parents[1]
CONCURRENCY = 32
_OPEN = "SELECT count(*) FROM oncehook.deliveries WHERE state <> 'delivered'"
_TABLES = ("events", "keys", "deliveries", "attempts")


@contextlib.contextmanager
def database(server):
    url = server.new_database()
    query(url, "CHECKPOINT")  # so that no run pays for the one before it
    yield url
    query(server.url("postgres"), f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")


class Meter:
    """The server's processor time, in microseconds, and its log, in bytes, since the last reading."""

    def __init__(self, server):
        self._server, self._last = server, (0, 0)
        self.read()

    def read(self, events=1):
        [(position,)] = query(self._server.url("postgres"), "SELECT pg_current_wal_lsn()")
        ticks = 0
        for pid in self._server.processes():  # each with its children that have ended
            with contextlib.suppress(OSError):
                ticks += sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]))
        last, self._last = self._last, (ticks / os.sysconf("SC_CLK_TCK") * 1e6, position)
        return {"cpu": (self._last[0] - last[0]) / events, "wal": (position - last[1]) / events}


def _load(server, port):
    first = rig.warm_up(port)
    meter = Meter(server)
    load = rig.wrk(port, first=first)
    return {"rate": load.rate, "p99": load.p99} | meter.read(load.requests)


def _drain_rate(sink, backlog):
    until(lambda: sink.served() > 100, 60)
    served, started = sink.served(), time.monotonic()
    until(lambda: sink.served() > backlog * 0.9 or time.monotonic() - started > rig.SECONDS, 60)
    return (sink.served() - served) / (time.monotonic() - started)


def delivering(server, bouncer=None):
    """Answers and deliveries at once, as a gateway does by default."""
    with database(server) as url, rig.nginx() as sink:
        store = bouncer.in_front_of(url) if bouncer else url
        with rig.gateway(f'url = "{sink.url}"', store=store) as gateway:
            parts = {"node's server": gateway.process.pid, "node's worker": gateway.children()[0]}
            before = {name: rig.cpu_seconds(pid) for name, pid in parts.items()}
            figures = _load(server, gateway.port)
            served, events = sink.served(), _count(url, "events")
            figures |= {name: (rig.cpu_seconds(pid) - before[name]) * 1e6 / events for name, pid in parts.items()}
            return figures | {"deliveries": figures["rate"] * served / events}


def in_stages(server):
    """An intake node takes events, then a delivery node delivers them, then they are pruned."""
    with database(server) as url, rig.nginx() as sink, rig.scratch() as folder:
        tables = f'{rig.SOURCE}[destinations.sink]\nurl = "{sink.url}"\nconcurrency = {CONCURRENCY}'
        with _node(folder, url, tables, "intake") as node:
            figures = _load(server, node.port)
        events = _count(url, "events")
        query(url, "ANALYZE")
        meter = Meter(server)
        with _node(folder, url, tables, "delivery"):
            figures["deliveries"] = _drain_rate(sink, events)
            until(lambda: sink.served() >= events and query(url, _OPEN) == [(0,)], 120)
            query(url, "VACUUM")
            figures |= {f"delivery {name}": cost for name, cost in meter.read(events).items()}
            for table in _TABLES:
                [(size,)] = query(url, f"SELECT pg_total_relation_size('oncehook.{table}')")
                figures[f"{table} size"] = size / events
        meter, started = Meter(server), time.monotonic()
        asyncio.run(_prune(url))
        figures["pruned"] = events / (time.monotonic() - started)
        query(url, "VACUUM")
        return figures | {f"pruning {name}": cost for name, cost in meter.read(events).items()}


@contextlib.contextmanager
def _node(folder, url, tables, role):
    node = Gateway(folder, store=url)
    try:
        yield node.start(tables, f'role = "{role}"')
        node.stop()
    finally:
        node.kill()


async def _prune(url):
    store, next_year = await open_store(url, serving=False), wall_clock() + 365 * DAY
    pruning = retention.Round(store, lambda: next_year, lambda: DAY)
    with mock.patch.object(retention, "USUAL_SHARE_OF_TIME", 1):
        await pruning.prune_events()
        await pruning.prune_keys()
    await store.close()
    assert _count(url, "events") == _count(url, "keys") == 0


def _count(url, table):
    return query(url, f"SELECT count(*) FROM oncehook.{table}")[0][0]


def fastapi(server):
    port = free_port()
    with database(server) as url:
        serve = ["env", f"DATABASE_URL={url}", sys.executable, "-m", "uvicorn"]
        serve += ["benchmarks.plain_asyncpg:app", "--port", port]
        with rig.server([*serve, "--no-access-log", "--log-level", "error"], port, ROOT):
            return _load(server, port)


def procrastinate(server, jobs=8000):
    with database(server) as url, rig.nginx() as sink:
        work = ["env", f"DATABASE_URL={url}", sys.executable, "-m", "benchmarks.plain_procrastinate"]
        with rig.server([*work, sink.url, jobs, CONCURRENCY], sink.port, ROOT):
            return {"deliveries": _drain_rate(sink, jobs)}


def run(report):
    with contextlib.ExitStack() as stack:
        server = Postgres(parent="/var/tmp").start()
        stack.callback(server.remove)
        bouncer = PgBouncer(server).start()
        stack.callback(bouncer.remove)
        contenders = {
            "oncehook, answering and delivering at once": delivering,
            "oncehook, an intake node and then a delivery node": in_stages,
            "FastAPI, an INSERT per request": fastapi,
            "procrastinate": procrastinate,
        }
        figures = rig.in_turns({name: functools.partial(each, server) for name, each in contenders.items()})
        both, staged, plain, queue = figures.values()
        figures["oncehook, both at once, through PgBouncer"] = delivering(server, bouncer)
    rows = [(name, *map(each.get, ("rate", "p99", "deliveries"))) for name, each in figures.items()]
    report.table("On PostgreSQL, 1 KB events", ("Receiver", "Answers/s", "p99 ms", "Deliveries/s"), rows)
    answering = {name: each["rate"] for name, each in figures.items() if "rate" in each}
    report.chart("postgres", "1 KB events answered a second, on PostgreSQL", answering)
    stages = {"Accepting": "", "Delivering": "delivery ", "Pruning": "pruning "}
    rows = [(stage, staged[f"{prefix}cpu"], staged[f"{prefix}wal"]) for stage, prefix in stages.items()]
    report.table("What one event costs the server", ("Stage", "Processor, µs", "WAL, bytes"), rows)
    parts = ("node's server", "node's worker")
    report.table("Processor µs for one event, answered and delivered", parts, [[both[part] for part in parts]])
    report.table("Bytes on disk for one event, with indexes", _TABLES, [[staged[f"{table} size"] for table in _TABLES]])
    report.table("Pruning, without its rests", ("Events and keys a second",), [[staged["pruned"]]])
    report.targets(
        ("Answers against FastAPI, while delivering too", both["rate"] / plain["rate"], ">=", 3),
        ("Answers against FastAPI, with neither delivering", staged["rate"] / plain["rate"], ">=", 3),
        ("Deliveries against procrastinate", staged["deliveries"] / queue["deliveries"], ">=", 3),
    )
