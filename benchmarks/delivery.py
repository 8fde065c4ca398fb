"""What routing, backlogs, handlers, SQL and Redis cost, beside plain delivery to a URL."""

import asyncio
import contextlib
import functools
import sqlite3
import time

import asyncpg
import redis.asyncio
import uvloop

from benchmarks import rig
from benchmarks.intake import oncehook
from tests.support.servers import Postgres, Redis, query
from tests.support.waiting import free_port, until

BACKLOG = 100_000
SHAPED = """
when = "type == 'order.paid' and body.amount > 100"
body = '{"order": "{{ body.id }}", "total": {{ body.amount }}, "first": {{ body.items[0] }}}'
"""
ORDERED = """order_by = "{{ body.currency }}-{{ headers['x-order'] }}" """
HANDLER = """
async def handle(event):
    await event.step("invoice", str.upper, event.key)
"""
TABLE = "CREATE TABLE orders (id TEXT, amount INTEGER)"
INSERT = 'sql = "INSERT INTO orders VALUES ({{ body.id }}, {{ body.amount }})"'
LOOP_COUNT = 10_000


def _store(gateway):
    return contextlib.closing(sqlite3.connect(gateway.folder / "oncehook.db", isolation_level=None))


def _fill(gateway, path, count):
    sent = 0
    while sent < count:
        sent += rig.wrk(gateway.port, seconds=1, first=sent, path=path).requests + 100


def behind_one_key():
    def prepare(gateway):
        gateway.cli("destinations", "pause", "sink")
        _fill(gateway, "/hooks/stuck?queue=one", BACKLOG)
        with _store(gateway) as store:
            store.execute("UPDATE deliveries SET state = 'failed' WHERE id = 1")
        gateway.cli("destinations", "resume", "sink")

    sources = rig.SOURCE + rig.SOURCE.replace("orders", "stuck")
    return oncehook(sources, 'order_by = "{{ query.queue }}"', prepare)


def behind_a_dead_destination():
    sources = rig.SOURCE + rig.SOURCE.replace("orders", "stuck").replace("sink", "dead")
    dead = f'[destinations.dead]\nurl = "http://127.0.0.1:{free_port()}/"'
    return oncehook(sources, dead, lambda gateway: _fill(gateway, "/hooks/stuck", BACKLOG))


def after_as_many_delivered():
    """What the backlogs are set against: a store of the same size in which nothing waits."""

    def prepare(gateway):
        _fill(gateway, "/hooks/earlier", BACKLOG)
        gateway.settled()

    return oncehook(rig.SOURCE + rig.SOURCE.replace("orders", "earlier"), prepare=prepare)


def drain(destination, **options):
    """Deliveries a second while a backlog is worked off, with no intake. The first tenth is a warm-up."""
    with rig.gateway(destination, **options) as gateway, _store(gateway) as store:
        gateway.cli("destinations", "pause", "sink")
        _fill(gateway, "/hooks/orders", 30_000)
        [(total,)] = store.execute("SELECT count(*) FROM deliveries")
        gateway.cli("destinations", "resume", "sink")

        def left():
            return store.execute("SELECT count(*) FROM deliveries WHERE state <> 'delivered'").fetchone()[0]

        until(lambda: left() < total * 0.9, 120)
        count, started = left(), time.monotonic()
        until(lambda: not store.execute("SELECT 1 FROM deliveries WHERE state <> 'delivered'").fetchone(), 300)
        return {"rate": count / (time.monotonic() - started)}


def to_url():
    with rig.nginx() as sink:
        return drain(f'url = "{sink.url}"')


def loop_of(connect, write):
    """The same writes by hand, as many at once as a destination makes, with no marker and no record."""

    async def one_connection(connection):
        for number in range(LOOP_COUNT // 16):
            await write(connection, f"evt_{number}")

    async def main():
        connections = [await connect() for _ in range(16)]
        started = time.monotonic()
        await asyncio.gather(*map(one_connection, connections))
        return {"rate": LOOP_COUNT / (time.monotonic() - started)}

    return uvloop.run(main())


def sqlite_loop(path):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
        started = time.monotonic()
        for number in range(LOOP_COUNT):
            database.execute("INSERT INTO orders VALUES (?, ?)", (f"evt_{number}", 2500))
        return {"rate": LOOP_COUNT / (time.monotonic() - started)}


def run(report):
    loaded = rig.in_turns(
        {
            "Plain": oncehook,
            "A filter and a body template": functools.partial(oncehook, settings=SHAPED),
            "order_by, 5,000 keys": functools.partial(oncehook, settings=ORDERED),
            "Plain, after 100,000 delivered": after_as_many_delivered,
            "100,000 waiting behind one key": behind_one_key,
            "100,000 waiting for a dead destination": behind_a_dead_destination,
        }
    )
    shares = {
        name: each["deliveries"]
        / loaded["Plain, after 100,000 delivered" if "waiting" in name else "Plain"]["deliveries"]
        for name, each in loaded.items()
        if not name.startswith("Plain")
    }
    rows = [(name, each["deliveries"], shares.get(name), each["memory"]) for name, each in loaded.items()]
    report.table("Deliveries during full intake", ("Destination", "Deliveries/s", "Of the plain row above", "MB"), rows)

    with rig.scratch() as folder, contextlib.ExitStack() as servers:
        postgres, cache, file = Postgres().start(), Redis(folder).start(), folder / "shop.db"
        servers.callback(postgres.remove)
        servers.callback(cache.crash)
        query(url := postgres.new_database(), TABLE)
        with contextlib.closing(sqlite3.connect(file)) as database:
            database.executescript(f"PRAGMA journal_mode = WAL; {TABLE}")
        body, _ = rig.signed_event(0)
        drained = rig.in_turns(
            {
                "URL": to_url,
                "Handler, one step": lambda: drain('handler = "billing:handle"', files={"billing.py": HANDLER}),
                "PostgreSQL": lambda: drain(f'database = "{url}"\n{INSERT}'),
                "PostgreSQL by hand": lambda: loop_of(
                    lambda: asyncpg.connect(url),
                    lambda connection, key: connection.execute("INSERT INTO orders VALUES ($1, $2)", key, 2500),
                ),
                "SQLite": lambda: drain(f'database = "{file}"\n{INSERT}'),
                "SQLite by hand": lambda: sqlite_loop(file),
                "Redis": lambda: drain(f'redis = "{cache.url}"\nstream = "orders"'),
                "Redis by hand": lambda: loop_of(
                    lambda: redis.asyncio.from_url(cache.url),
                    lambda client, key: client.xadd("orders", {"key": key, "body": body}),
                ),
            },
            rounds=1,
        )
    rates = {name: each["rate"] for name, each in drained.items()}
    rows = [(name, rate, rates.get(f"{name} by hand")) for name, rate in rates.items() if "by hand" not in name]
    report.table("Working off a backlog", ("Destination", "Deliveries/s", "A hand-written loop"), rows)
    report.targets(
        *((name, share, ">=", 0.9 if "waiting" in name else 0.8) for name, share in shares.items()),
        ("A handler with one step against a URL", rates["Handler, one step"] / rates["URL"], ">=", 0.25),
    )
