"""What keeping a gateway running costs: pruning under load, counting, and watching for trouble while idle."""

import asyncio
import functools
import hashlib
import os
import shutil
import time
import timeit

from benchmarks import rig
from oncehook.admin.status.counters import Counters
from oncehook.model import Event, Job, Keying, Outcome, Result, State, wall_clock
from oncehook.notation.units import DAY
from oncehook.store import open_store
from oncehook.store.batch import Admission, Arrival, Batch, Finish, Novelty, Route, Written, key_digest
from tests.support.gateway import Gateway
from tests.support.sink import Sink
from tests.support.waiting import until

OLD_EVENTS = 100_000
KEEP_ALL = 'keep_bodies = "999d"'


def _arrival(number, at):
    body, headers = rig.signed_event(number)
    event = Event(f"old_{number}", "order.paid", body, headers, "", Keying.TEMPLATE, hashlib.md5(body).digest(), None)
    return Arrival(event, "orders", key_digest("orders", event.key), at + 90 * DAY, at, None, "POST", [Route("sink")])


async def _fill(path):
    """Delivered 40 days ago."""
    store, at = await open_store(path, serving=True), wall_clock() - 40 * DAY
    for start in range(0, OLD_EVENTS, 10_000):
        await store.write(Batch(arrivals=[_arrival(n, at) for n in range(start, start + 10_000)], now=at))
    for sql in (
        "UPDATE deliveries SET state = 'delivered', attempts = 1",
        "INSERT INTO attempts (delivery_id, number, started_at, duration, outcome, status, answer) "
        "SELECT id, 1, due_at, 3, 'done', 200, x'7b7d' FROM deliveries",
    ):
        await store.change(lambda session, sql=sql: session.fetch(sql))
    await store.close()


def _intake(filled):
    """One gateway, whose pruning is switched on and off by reloads, so that the machine's moods touch both alike."""
    with rig.nginx() as sink, rig.scratch() as folder:
        shutil.copy(filled, folder)
        os.sync()
        gateway, tables = Gateway(folder), f'{rig.SOURCE}\n[destinations.sink]\nurl = "{sink.url}"'

        def measure(server):
            nonlocal first
            reloads = gateway.log.count("Reloaded")
            gateway.configure(tables, server)
            until(lambda: gateway.log.count("Reloaded") > reloads)
            load = rig.wrk(gateway.port, first=first, seconds=2)
            first += load.requests + 100
            return {"rate": load.rate, "p50": load.p50, "p99": load.p99}

        try:
            first = rig.warm_up(gateway.start(tables, KEEP_ALL).port)
            figures = rig.in_turns({"not pruning": lambda: measure(KEEP_ALL), "pruning": lambda: measure("")}, 4)
            if not gateway.records("events", "list", "--key", f"old_{OLD_EVENTS - 1}"):
                raise SystemExit("The run does not count: pruning ended before the load did.")
        finally:
            gateway.kill()
    return figures


def _alone(filled):
    """Seconds to back the store up, and to prune it, on an idle gateway."""
    with rig.scratch() as folder:
        shutil.copy(filled, folder)
        gateway = Gateway(folder).configure(rig.SOURCE.replace('["sink"]', "[]"))
        started = time.monotonic()
        gateway.cli("backup")
        backup = time.monotonic() - started
        try:
            gateway.start()
            started = time.monotonic()
            until(lambda: "Pruned old events" in gateway.log, 120)
            return backup, time.monotonic() - started
        finally:
            gateway.kill()


def _counting_micros():
    job = Job(**dict.fromkeys(Job.__struct_fields__) | {"destination": "sink", "received_at": 0})
    finish = Finish(job, Result(Outcome.DONE, duration=3), State.DELIVERED, 0, 0)
    batch = Batch(arrivals=[_arrival(0, 0)] * 32, finishes=[finish] * 32)
    observe = functools.partial(Counters().observe, batch, Written([], [Admission(Novelty.ACCEPTED, 1)] * 32, []))
    return min(timeit.repeat(observe, number=1000, repeat=5)) / 32 * 1000


def _idle(seconds=10):
    """With alerts and a heartbeat set: percent of a core, and the megabytes of the server and its worker."""
    monitor = Sink().start()
    alerts = f'[alerts]\nto = "json://127.0.0.1:{monitor.port}/"\nheartbeat = "{monitor.url}"'
    with rig.gateway(f'url = "{monitor.url}"\n{alerts}') as gateway:
        time.sleep(2)
        before = rig.cpu_seconds(gateway.process.pid)
        time.sleep(seconds)
        share = (rig.cpu_seconds(gateway.process.pid) - before) / seconds
        memory = rig.peak_megabytes(gateway.process.pid, *gateway.children())
    monitor.stop()
    return share * 100, memory


def run(report):
    with rig.scratch() as folder:
        filled = folder / "oncehook.db"
        asyncio.run(_fill(filled))
        figures = _intake(filled)
        backup, pruning = _alone(filled)
    rows = [(name, each["rate"], each["p50"], each["p99"]) for name, each in figures.items()]
    report.table(f"Intake beside {OLD_EVENTS:,} old events", ("", "Events a second", "p50 ms", "p99 ms"), rows)
    busy, memory = _idle()
    others = [
        (f"Backing up {OLD_EVENTS:,} events, s", backup),
        ("Pruning them on an idle gateway, s", pruning),
        ("Counting an event and its attempt for metrics, µs", _counting_micros()),
        ("An idle server with alerts and a heartbeat, % of a core", busy),
    ]
    report.table("Upkeep", ("", "Measured"), others)
    report.targets(
        ("What pruning costs intake, %", (1 - rows[1][1] / rows[0][1]) * 100, "<=", 20),
        ("Memory with alerts and a heartbeat, MB", memory, "<=", 150),
    )
