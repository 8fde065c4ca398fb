"""What a large store, a long backlog and a wide config cost. Big stores are filled by SQL, to be quick."""

import contextlib
import functools
import os
import time
from collections import defaultdict

import apsw

from benchmarks import rig
from tests.support.waiting import free_port, until

KEYS = 10_000_000
BACKLOG = 1_000_000
WIDTH = 500
IDLE_SECONDS = 5
_NUMBERS = "WITH RECURSIVE numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < :count)"
_ADD_KEYS = f"""
    {_NUMBERS} INSERT INTO keys (digest, fingerprint, event_id, expires_at)
    SELECT unhex(printf('%012x', n * (0xffffffffffff / :count)) || hex(randomblob(10))), randomblob(8), n, :expiry
    FROM numbers
"""
_ADD_EVENTS = f"""
    {_NUMBERS} INSERT INTO events (id, received_at, source, key, keying, type, method, query, headers, body)
    SELECT n + 1, :now, 'orders', 'old_' || n, 'template', 'order.paid', 'POST', '', :headers, :body FROM numbers
"""
_ADD_DELIVERIES = """
    INSERT INTO deliveries (event_id, destination, state, due_at, idempotency_key)
    SELECT id, :stem || (id % :width), 'pending', :due_at, randomblob(16) FROM events
"""


def tables(url, width=1, scope="orders"):
    """That many sources, each with a destination of its own."""
    source = rig.SOURCE.replace("sources.orders", "sources.orders@").replace('"sink"', '"sink@"')
    pair = f'{source}scope = "{scope}@"\n[destinations.sink@]\nurl = "{url}"\n'
    return "".join(pair.replace("@", str(n)) for n in range(width))


@contextlib.contextmanager
def stopped_gateway():
    """With an empty store."""
    with rig.gateway(f'url = "http://127.0.0.1:{free_port()}/"') as gateway:
        gateway.stop()
        yield gateway


@contextlib.contextmanager
def filling(gateway):
    with contextlib.closing(apsw.Connection(str(gateway.folder / gateway.store))) as store:
        store.execute("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF").fetchall()
        yield store
        store.pragma("journal_mode", "WAL")
    with (gateway.folder / gateway.store).open("rb") as file:
        os.fsync(file.fileno())  # or the gateway's first sync would pay for the filling


def add_keys(gateway, count):
    with filling(gateway) as store:
        # The second sweep splits the first one's brimful pages, as keys that come in any order do.
        for share in (0.9, 0.1):
            store.execute(_ADD_KEYS, {"count": int(count * share), "expiry": int(time.time() + 86_400 * 80) * 1000})


def add_backlog(gateway, count, size=1024, stem="sink", width=1, wait=0):
    now = int(time.time() * 1000)
    body, headers = rig.signed_event(0, size)[0], b'{"content-type":"application/json"}'
    with filling(gateway) as store:
        store.execute(_ADD_EVENTS, {"count": count, "now": now, "headers": headers, "body": body})
        store.execute(_ADD_DELIVERIES, {"stem": stem, "width": width, "due_at": now + wait * 1000})


def timed_start(gateway, config):
    started = time.monotonic()
    gateway.start(config)
    return time.monotonic() - started


def processes(gateway):
    return gateway.process.pid, *gateway.children()


def cpu_seconds(pids):
    return sum(map(rig.cpu_seconds, pids))


def under_load(gateway, config, sink, width=1, settle=0, **load):
    start, path = timed_start(gateway, config), f"/hooks/orders~{width}"
    time.sleep(settle)
    first = rig.warm_up(gateway.port, path=path, **load)
    pids = processes(gateway)
    served, spent = sink.served(), cpu_seconds(pids)
    result = rig.wrk(gateway.port, first=first, path=path, seconds=min(rig.SECONDS, 3), **load)
    figures = {"rate": result.rate, "deliveries": (sink.served() - served) / result.seconds, "p99": result.p99}
    figures |= {"cpu": (cpu_seconds(pids) - spent) / result.requests * 1e6, "memory": rig.peak_megabytes(*pids)}
    gateway.kill()
    return figures | {"start": start}


def with_empty_store(sink, width=1, spread=None, **load):
    with stopped_gateway() as gateway:
        return under_load(gateway, tables(sink.url, width), sink, spread or width, **load)


def with_dead_destinations(sink):
    """One live destination takes the load, while all the others refuse connections and have work waiting."""
    port = free_port()
    dead = "".join(f'[destinations.dead{n}]\nurl = "http://127.0.0.1:{port}/"\n' for n in range(WIDTH))
    with stopped_gateway() as gateway:
        add_backlog(gateway, WIDTH * 20, stem="dead", width=WIDTH)
        return under_load(gateway, tables(sink.url) + dead, sink, settle=4)  # until the probes have slowed


def with_work_due_later(sink):
    with stopped_gateway() as gateway:
        add_backlog(gateway, WIDTH * 20, width=WIDTH, wait=3600)
        return under_load(gateway, tables(sink.url, WIDTH), sink)


def idle_percent(sink, width):
    """Of one core, for all of the gateway's processes."""
    with stopped_gateway() as gateway:
        pids = processes(gateway.start(tables(sink.url, width)))
        time.sleep(1)
        before = cpu_seconds(pids)
        time.sleep(IDLE_SECONDS)
        return (cpu_seconds(pids) - before) / IDLE_SECONDS * 100


def drain(sink, count, size=1024, width=1, seconds=8):
    """The rate is of the first seconds, after a warm-up, while the backlog is at its longest."""
    with stopped_gateway() as gateway:
        add_backlog(gateway, count, size, width=width)
        base = sink.served()
        start = timed_start(gateway, tables(sink.url, width))
        until(lambda: sink.served() - base > 5000)
        served, started = sink.served(), time.monotonic()
        until(lambda: sink.served() - base > count * 0.95 or time.monotonic() > started + seconds, 60)
        rate = (sink.served() - served) / (time.monotonic() - started)
        return {"rate": rate, "start": start, "memory": rig.peak_megabytes(*processes(gateway))}


def bytes_per_event(sink, size):
    """For each table with its indexes, from events that really arrived and were delivered."""
    with stopped_gateway() as gateway:
        gateway.start(tables(sink.url))
        rig.wrk(gateway.port, seconds=2, size=size, path="/hooks/orders0")
        gateway.settled()
        gateway.stop()
        with contextlib.closing(apsw.Connection(str(gateway.folder / gateway.store))) as store:
            count, body = store.execute("SELECT count(*), avg(length(body)) FROM events").get
            used = defaultdict(float)
            for table, taken in store.execute(
                "SELECT tbl_name, pgsize FROM dbstat('main', 1) JOIN sqlite_schema USING (name)"
            ):
                used[table] += taken / count
    return round(body), sum(used.values()), *(used[table] for table in ("events", "deliveries", "attempts", "keys"))


def _rows(figures, *columns):
    return [(name, *map(each.get, columns)) for name, each in figures.items()]


def run(report):
    with rig.nginx() as sink, stopped_gateway() as large:
        add_keys(large, KEYS)
        scopes = (f"round{n}-" for n in range(rig.ROUNDS))  # so that each round's keys are new to the same store
        loaded = rig.in_turns(
            {
                "Empty, one source and destination": functools.partial(with_empty_store, sink),
                f"{KEYS:,} keys": lambda: under_load(large, tables(sink.url, scope=next(scopes)), sink),
                f"{WIDTH} sources and destinations, one busy": functools.partial(with_empty_store, sink, WIDTH, 1),
                "The same, all busy": functools.partial(with_empty_store, sink, WIDTH),
                "The same, one busy, all with work due later": functools.partial(with_work_due_later, sink),
                f"One busy, beside {WIDTH} that are down": functools.partial(with_dead_destinations, sink),
            }
        )
        columns = ("Gateway", "Answers/s", "Deliveries/s", "p99 ms", "CPU µs an answer", "Start s", "MB")
        report.table("Full intake", columns, _rows(loaded, "rate", "deliveries", "p99", "cpu", "start", "memory"))
        rates = {name: each["rate"] for name, each in loaded.items()}
        report.chart("growth", "Answers a second, as the store and the config grow", rates)
        idle = {width: idle_percent(sink, width) for width in (1, WIDTH)}
        report.table("Idle", ("Sources and destinations", "% of a core"), idle.items())

        drained = {
            "50,000": drain(sink, 50_000),
            f"{BACKLOG:,}": drain(sink, BACKLOG),
            f"100,000 over {WIDTH} destinations": drain(sink, 100_000, width=WIDTH),
            "50,000 of 10 KB": drain(sink, 50_000, 10_240),
            f"50,000 of 10 KB over {WIDTH} destinations": drain(sink, 50_000, 10_240, WIDTH),
        }
        columns = ("Backlog", "Deliveries/s", "Start s", "MB")
        report.table("Working off a backlog", columns, _rows(drained, "rate", "start", "memory"))
        columns = ("Body", "In all", "Event", "Delivery", "Attempt", "Key, which alone outlives the rest")
        report.table("Bytes on disk for each event", columns, [bytes_per_event(sink, size) for size in (1024, 10_240)])

    empty, keyed, *wide = loaded.values()
    short, long, *_ = drained.values()
    report.targets(
        (f"Intake with {KEYS:,} keys against none", keyed["rate"] / empty["rate"], ">=", 0.7),
        (f"Start with {KEYS:,} keys, s", keyed["start"], "<=", 2),
        (f"Resident with a backlog of {BACKLOG:,}, MB", long["memory"], "<=", 200),
        ("Its rate against a short one", long["rate"] / short["rate"], ">=", 0.9),
        *((name, each["rate"] / empty["rate"], ">=", 0.9) for name, each in zip(list(loaded)[2:], wide, strict=True)),
        (f"Idle with {WIDTH}, % of a core", idle[WIDTH], "<=", 1),
    )
