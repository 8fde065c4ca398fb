"""Waiting deliveries go on by themselves, with no new event to prompt them."""

import asyncio
import os
import signal
import threading
from types import SimpleNamespace

import pytest

from oncehook.config import load
from oncehook.delivery.tickets import Ticket
from oncehook.gateway import Gateway
from oncehook.model import Outcome, Result, wall_clock
from oncehook.store import actions, open_store
from oncehook.store.batch import Batch, Claim, Claimed, Written
from tests.support.gateway import SECRET, destination, event, source
from tests.support.stores import DEED, accept, arrival, claim
from tests.support.waiting import until


def test_after_a_worker_died_with_several_attempts(gateway, sink, gate):
    gateway.start(source() + destination(sink, "concurrency = 4"))
    for n in range(10):
        gateway.send(event(n))
    sink.wait_for(4)
    os.kill(*gateway.children(), signal.SIGKILL)
    gate.set()
    gateway.settled(30)
    assert list(gateway.states().values()) == ["held"] * 4 + ["delivered"] * 6


def test_after_a_handler_died_three_times(gateway):
    (gateway.folder / "dying.py").write_text("import os\ndef handle(event): event.id > 3 or os._exit(1)")
    gateway.start(source() + '[destinations.sink]\nhandler = "dying:handle"\nconcurrency = 1')
    gateway.cli("destinations", "pause", "sink")
    for n in range(6):
        gateway.send(event(n))
    gateway.cli("destinations", "resume", "sink")
    gateway.settled(30)
    assert list(gateway.states().values()) == ["held"] * 3 + ["delivered"] * 3


def test_after_other_destinations_have_made_room(gateway, sink, gate, new_sink):
    slow, over = new_sink().start(), threading.Event()
    slow.answer = lambda arrival: (arrival.json["id"] != "slow" or over.wait(60)) and 200
    large = source("large", ["a", "b"]) + destination(sink, name="a") + destination(sink, name="b")
    gateway.start(source() + destination(slow) + large).send(event("slow"))
    for n in range(2):
        gateway.send(event(n, pad="x" * 17 * 1024**2), path="/hooks/large")
    sink.wait_for(4)
    gateway.send(event("next"))
    gate.set()
    until(lambda: "next" in slow.ids, 30)
    over.set()


@pytest.fixture
async def parts(gateway, sink, monkeypatch):
    """A gateway in this process, with a clock that a test can put forward."""
    monkeypatch.setenv("ORDERS_SECRET", SECRET)
    monkeypatch.setattr("oncehook.logs.configure", lambda *_: None)
    config = load(gateway.configure(source() + destination(sink, 'rate = "1/m"')).config)
    store, time = await open_store(gateway.folder / "oncehook.db", serving=True), SimpleNamespace(ahead=0)
    running = Gateway(config, store, lambda: wall_clock() + time.ahead)
    await running.committer.drain()
    yield running, time
    await running.dispatcher.close()
    await running.committer.drain()
    await store.close()


async def test_a_writer_that_never_rests_still_notices_a_change(parts):
    store, noticed = parts[0].store, asyncio.Event()

    async def watch():
        async for _ in store.changes():
            noticed.set()

    async def write_without_a_gap():
        while not noticed.is_set():
            await accept(store, arrival(os.urandom(8).hex()))

    watching = asyncio.create_task(watch())
    await noticed.wait()
    noticed.clear()
    await store.change(lambda session: actions.set_paused(session, "sink", True, DEED))
    await asyncio.wait_for(write_without_a_gap(), 20)
    watching.cancel()


async def test_a_rate_counts_from_the_end_of_a_slow_commit(parts):
    running, time = parts
    await accept(running.store, arrival("a"))
    await running.dispatcher.start()
    batch = Batch(claims=[Claim("sink", 1, 1000)], now=running.clock())
    claimed = Claimed(await claim(running.store), batch.now)
    time.ahead = 120_000
    running.dispatcher.written(batch, Written([], [], [claimed]))
    assert running.dispatcher.lanes["sink"].ready_at(running.clock()) > running.clock() + 50_000


async def test_a_report_is_followed_up_though_its_workflow_has_stopped_waiting(parts):
    running, told = parts[0], []
    await accept(running.store, arrival("a"))
    [job] = await claim(running.store)
    running.committer.observers.append(lambda batch, _: told.extend(each.state for each in batch.finishes))
    ticket = Ticket(job.id, 1, job.idempotency_key)
    reporting = asyncio.create_task(running.dispatcher.report(ticket, Result(Outcome.DONE)))
    await asyncio.sleep(0)
    reporting.cancel()
    await running.committer.drain()
    await asyncio.sleep(0)
    assert told == ["delivered"]
