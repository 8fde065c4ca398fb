import asyncio
from functools import partial

import pytest

from oncehook.admin.upkeep import retention
from oncehook.model import Request
from oncehook.notation.units import DAY, MB
from oncehook.store import erasing, open_store, pruning, rejected
from oncehook.store.actions import Deed
from oncehook.store.batch import Batch, Novelty, key_digest
from tests.support.gateway import destination, event, source
from tests.support.waiting import until
from tests.upkeep.history import History, arrival

HANGING = ("deliveries", "attempts", "steps", "answers", "receipts", "actions")


@pytest.fixture(autouse=True)
def short_rests(monkeypatch):
    monkeypatch.setattr(retention, "USUAL_SHARE_OF_TIME", 0.9)


def prune_events(history, keep=30 * DAY):
    return retention.Round(history.store, history.clock, lambda: keep).prune_events()


def prune_keys(history):
    return retention.Round(history.store, history.clock, lambda: 90 * DAY).prune_keys()


async def test_nothing_undelivered_goes(history):
    for state in ("pending", "running", "failed", "held", "delivered", "cancelled"):
        await history.add(state, state)
    await history.send("unwanted", to=())
    half = await history.add("half", "delivered", to=("sink", "other"))
    await history.sql("UPDATE deliveries SET state = 'held' WHERE event_id = $1 AND destination = 'other'", half)
    history.now += 30 * DAY
    assert await prune_events(history) == 0
    history.now += 3650 * DAY
    await history.add("young", "delivered")
    assert await prune_events(history) == 2
    assert await history.keys() == ["pending", "running", "failed", "held", "cancelled", "half", "young"]
    assert await history.count("deliveries") == 8


async def test_a_cancelled_event_goes_only_once_a_person_has_erased_it(history):
    erased, _ = await history.add("erased", "cancelled"), await history.add("kept", "cancelled")
    await history.store.change(partial(erasing.erase, event_ids=[erased], deed=Deed("erase", "a test", history.now)))
    history.now += 31 * DAY
    await prune_events(history)
    assert await history.keys() == ["kept"]


async def test_all_that_hangs_on_an_event_goes_with_it(history):
    await history.furnish(await history.add("gone", "delivered"))
    await history.furnish(await history.add("kept", "failed"))
    history.now += 31 * DAY
    await prune_events(history)
    assert [await history.count(table) for table in HANGING] == [1] * len(HANGING)


async def test_time_counts_from_the_last_thing_that_happened(history):
    late, touched = await history.add("late", "held"), await history.add("touched", "delivered")
    history.now += 40 * DAY
    await history.move(late, "delivered")
    await history.add_action(touched)
    history.now += 29 * DAY
    assert await prune_events(history) == 0
    history.now += 2 * DAY
    assert await prune_events(history) == 2


async def test_a_key_outlives_its_event_and_no_id_comes_again(history):
    first = await history.add("a", "delivered")
    history.now += 31 * DAY
    assert (await prune_events(history), await prune_keys(history)) == (1, 0)
    assert (await history.send("a")).novelty is Novelty.DUPLICATE
    assert (await history.send("b")).event_id > first
    await prune_events(history)
    assert await history.count("receipts") == 0
    history.now += 60 * DAY
    assert await prune_keys(history) == 1
    assert (await history.send("a")).novelty is Novelty.ACCEPTED


async def test_pruning_an_older_event_later_does_not_lower_the_last_id(history):
    older, newer = await history.add("older", "held"), await history.add("newer", "delivered")
    history.now += 31 * DAY
    await prune_events(history)
    await history.move(older, "delivered")
    history.now += 31 * DAY
    await prune_events(history)
    assert await history.keys() == []
    assert (await history.send("next")).event_id > newer


async def test_both_sides_of_a_conflict_stay_while_it_is_open(history):
    original = await history.add("a", "delivered")
    still_open = (await history.send("a", body=b"[1]")).conflict_id
    dismissed = (await history.send("a", body=b"[2]")).conflict_id
    await history.sql("UPDATE events SET standing = 'dismissed' WHERE id = $1", dismissed)
    history.now += 31 * DAY
    assert await prune_events(history) == 1
    assert await history.sql("SELECT id FROM events ORDER BY id") == [(original,), (still_open,)]
    await history.sql("UPDATE events SET standing = 'dismissed' WHERE id = $1", still_open)
    assert await prune_events(history) == 2


async def test_what_came_back_to_life_after_it_was_found_stays(history):
    event_id = await history.add("a", "delivered")
    history.now += 91 * DAY
    before = history.now - 30 * DAY
    [(*_, may_go)] = await history.store.read(partial(pruning.events_after, after=0, count=9, before=before))
    expired, _ = await history.store.read(partial(pruning.expired_keys, after=b"", count=9, now=history.now))
    assert (may_go, expired) == (True, [key_digest("orders", "a")])
    await history.sql("UPDATE deliveries SET state = 'pending'")
    await history.send("a")
    assert await history.store.sweep(partial(pruning.drop_events, ids=[event_id], before=before)) == 0
    assert await history.store.sweep(partial(pruning.drop_keys, digests=expired, now=history.now)) == 0


async def test_the_sweep_of_keys_misses_none(history, monkeypatch):
    monkeypatch.setattr(retention, "_KEYS_A_READ", 7)
    await history.admit(*(arrival(str(n), history.now, keep_key=DAY if n % 3 else 9 * DAY) for n in range(63)))
    history.now += 2 * DAY
    assert await prune_keys(history) == 42
    assert await history.count("keys") == 21


async def test_events_dated_by_a_wrong_clock_do_not_stop_pruning(history, monkeypatch):
    monkeypatch.setattr(retention, "_EVENTS_A_READ", 2)
    await history.admit(*(arrival(str(n), history.now + 9999 * DAY, to=()) for n in range(4)))
    await history.add("old", "delivered")
    history.now += 31 * DAY
    assert await prune_events(history) == 1


async def test_steps_of_no_delivery_last_as_long_as_keys(history):
    await history.furnish(await history.add("stuck", "held"))
    await history.add_step(b"forgotten", "first")
    await history.add_step(b"still in use", "first")
    await history.add_action(None)
    history.now += 89 * DAY
    await history.add_step(b"still in use", "second")
    await prune_keys(history)
    assert (await history.count("steps"), await history.count("actions")) == (4, 2)
    history.now += 2 * DAY
    await prune_keys(history)
    assert (await history.count("steps"), await history.count("actions")) == (3, 1)
    assert await history.sql("SELECT 1 FROM steps WHERE owner = $1", b"forgotten") == []


async def test_old_rejected_requests_go(history):
    request = Request(method="POST", url="/hooks/orders", headers={}, body=b"x")
    both = [rejected.Rejection(history.now - age * DAY, "orders", 401, f"{age}", True, request) for age in (31, 29)]
    await history.store.change(partial(rejected.add, rejections=both))
    await prune_events(history)
    assert await history.sql("SELECT reason FROM rejected") == [("29",)]


def record_steps(monkeypatch):
    sizes, drop = [], pruning.drop_events

    async def counting(session, ids, before):
        sizes.append(await drop(session, ids, before))
        return sizes[-1]

    monkeypatch.setattr(pruning, "drop_events", counting)
    return sizes


async def test_large_bodies_make_smaller_steps(history, monkeypatch):
    steps = record_steps(monkeypatch)
    await history.admit(*(arrival(str(n), history.now, b"x" * MB, to=()) for n in range(5)))
    history.now += 31 * DAY
    await prune_events(history)
    assert steps == [2, 2, 1]


async def test_correcting_the_setting_stops_a_round(history, monkeypatch):
    steps = record_steps(monkeypatch)
    await history.admit(*(arrival(str(n), history.now, to=()) for n in range(1000)))
    history.now += DAY
    await retention.Round(history.store, history.clock, lambda: 30 * DAY if steps else 30).prune_events()
    assert await history.count("events") == 1000 - retention.ROWS_A_STEP


async def test_100000_old_events_go_while_new_ones_arrive(tmp_path, monkeypatch):
    history = History(await open_store(tmp_path / "oncehook.db", serving=True))
    steps = record_steps(monkeypatch)

    async def fill(name):
        for start in range(0, 100_000, 10_000):
            await history.admit(*(arrival(f"{name}{n}", history.now, b"x" * 100) for n in range(start, start + 10_000)))
        await history.sql("UPDATE deliveries SET state = 'delivered'")
        return (await history.sql("SELECT * FROM pragma_page_count"))[0][0]

    pages = await fill("old")
    await history.sql("UPDATE deliveries SET state = 'pending' WHERE event_id = 50000")
    history.now += 91 * DAY
    pruner, progress = asyncio.create_task(prune_events(history)), []
    while not pruner.done():
        await history.store.write(Batch(arrivals=[arrival(f"new{len(progress)}", history.now)], now=history.now))
        progress.append(len(steps))
        await asyncio.sleep(0.002)
    assert await pruner == 99_999
    assert max(steps) == retention.ROWS_A_STEP
    assert len(set(progress)) > len(steps) / 10, "events got in between the steps"
    assert await history.keys() == ["old49999", *(f"new{n}" for n in range(len(progress)))]
    await prune_keys(history)
    assert await fill("next") < pages * 1.15, "the space is used again"
    await history.store.close()


def test_a_running_gateway_prunes(new_gateway, location, sink):
    gateway = new_gateway(store=location)
    sink.answer = lambda arrival: 500 if arrival.json["id"] == "bad" else (200, b"the answer")
    gateway.start(source(extra='reply = { from = "sink" }') + destination(sink), server='keep_bodies = "200ms"')
    assert gateway.send(event("good")).body == b"the answer"
    gateway.send(event("bad"))
    until(lambda: gateway.states() == {"bad": "failed"})
    gateway.send(event("good", changed=True))
    assert gateway.send(event("good")).verdict == "duplicate_ignored"
    conflict = gateway.events("--state", "conflict")[0]["id"]
    story = gateway.cli("events", "show", conflict)
    assert "changed" in story
    assert "One of the two bodies is no longer kept." in story
    gateway.cli("events", "release", conflict)
    assert sink.wait_for(3)[2].json["changed"]
