import msgspec
from msgspec.structs import replace

from oncehook.delivery.settling import hand_back
from oncehook.model import Job, Outcome, Reply, State
from oncehook.store import actions, deliveries, queries, reports
from oncehook.store.batch import Batch, Claim
from oncehook.store.committer import Committer
from tests.support.stores import DEED, NOW, accept, arrival, ask, claim, ending, finish, keys, move, rows, states


async def test_the_oldest_due_are_claimed_once_each(store):
    await accept(
        store, arrival("late", delay=500), arrival("second", delay=1), arrival("first"), arrival("third", delay=1)
    )
    some = await ask(store, 2, now=NOW + 1)
    assert (keys(some.jobs), some.next_due) == (["first", "second"], NOW + 1)
    rest = await ask(store, now=NOW + 1)
    assert (keys(rest.jobs), rest.next_due) == (["third"], NOW + 500)
    assert (await ask(store, now=NOW + 499)).next_due == NOW + 500
    last = await ask(store, 1, now=NOW + 500)
    assert (keys(last.jobs), last.next_due, last.jobs[0].attempt) == (["late"], None, 1)


async def test_a_job_can_be_sent_to_a_worker(store):
    await accept(store, arrival("a", order="x", lifetime=5))
    [job] = await claim(store)
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(job), type=Job) == job
    assert job.expires_at == NOW + 5


async def test_a_claim_stops_once_its_bodies_pass_the_size(store):
    await accept(store, *(arrival(n, b"x" * 100) for n in range(5)))
    assert keys(await claim(store, size=1)) == ["0"]
    assert keys(await claim(store, size=200)) == ["1", "2"]


async def test_one_batch_finishes_accepts_and_claims_for_several_destinations(store):
    await accept(store, arrival("old"))
    finishes = [ending(job) for job in await claim(store)]
    claims = [Claim(name, 5, 1000) for name in ("b", "idle", "a")]
    batch = Batch([], finishes, [arrival("both", to=("a", "b")), arrival("one", to=("a",))], claims, NOW)
    assert [keys(each.jobs) for each in (await store.write(batch)).claimed] == [["both"], [], ["both", "one"]]
    assert await states(store) == {"old": "delivered", "both": "running", "one": "running"}


async def test_a_probe_prefers_the_newest_untried_and_else_takes_the_oldest(store):
    await accept(store, *map(arrival, "abc"))
    for key in "cbaa":
        [job] = await claim(store, 1, untried_first=True)
        assert job.key == key
        await finish(store, job, state=State.PENDING)


async def test_a_paused_destination_gives_nothing(store):
    await accept(store, arrival("a"))
    assert await store.change(lambda session: actions.set_paused(session, "sink", True, DEED))
    assert not await store.change(lambda session: actions.set_paused(session, "sink", True, DEED))
    claimed = await ask(store)
    assert (claimed.jobs, claimed.next_due, await store.read(queries.paused)) == ([], None, {"sink": NOW})
    await store.change(lambda session: actions.set_paused(session, "sink", False, DEED))
    assert keys(await claim(store)) == ["a"]


async def test_only_the_present_claim_can_finish(store):
    await accept(store, arrival("a"))
    [stale] = await claim(store)
    await finish(store, stale, state=State.PENDING, explanation="it broke\nbadly", status=500)
    [present] = await claim(store)
    await finish(store, stale, reply=Reply(200, b"stale"))
    assert await store.read(lambda session: deliveries.stored_answer(session, stale.event_id, "sink")) == (
        "running",
        None,
    )
    await finish(store, present, reply=Reply(201, b"fresh"))
    await finish(store, present, state=State.FAILED)
    answer = await store.read(lambda session: deliveries.stored_answer(session, stale.event_id, "sink"))
    assert answer == (State.DELIVERED, Reply(201, b"fresh"))
    assert await rows(store, "SELECT number, outcome FROM attempts ORDER BY 1") == [(1, "failed"), (2, "done")]


async def test_of_two_finishes_of_one_claim_in_a_batch_the_first_counts(store):
    await accept(store, arrival("a"))
    [job] = await claim(store)
    await store.write(Batch(finishes=[ending(job, State.HELD), ending(job, State.FAILED)], now=NOW))
    assert await states(store) == {"a": "held"}


async def test_a_schedule_is_kept_and_handing_back_costs_no_attempt(store):
    await accept(store, arrival("a"))
    [job] = await claim(store)
    refusal = replace(ending(job, State.PENDING), retries_used=2, refused_at=NOW, own_refusal=True)
    await store.write(Batch(finishes=[refusal], now=NOW))
    await store.write(Batch(finishes=[hand_back(job, NOW) for job in await claim(store)], now=NOW))
    [job] = await claim(store)
    assert (job.attempt, job.retries_used, job.refused_at, job.own_refusal) == (2, 2, NOW, 1)
    assert await store.read(lambda session: deliveries.oldest_retryable(session, "sink")) == NOW


async def test_a_nul_in_an_explanation_stops_nothing(store):
    await accept(store, arrival("a"))
    await finish(store, *await claim(store), state=State.FAILED, explanation="a\0b")
    assert await states(store) == {"a": "failed"}


async def test_only_the_first_and_last_attempts_are_kept(store):
    await accept(store, arrival("a"))
    for _ in range(55):
        await finish(store, *await claim(store), state=State.PENDING)
    assert [n for (n,) in await rows(store, "SELECT number FROM attempts ORDER BY 1")] == [
        *range(1, 11),
        *range(16, 56),
    ]


async def test_an_order_key_has_one_delivery_open_at_a_time(store):
    await accept(store, arrival("a1", order="a"), arrival("b1", order="b"), arrival("a2", order="a"), arrival("free"))
    await accept(store, arrival("a3", order="a"))
    heads = {job.key: job for job in await claim(store)}
    assert set(heads) == {"a1", "b1", "free"}
    await finish(store, heads["a1"])
    [second] = await claim(store)
    await finish(store, second, state=State.FAILED)
    assert (second.key, await claim(store)) == ("a2", [])
    [(third,)] = await rows(store, "SELECT id FROM deliveries WHERE blocked")
    assert await store.read(lambda session: queries.blocker(session, third)) == second.event_id
    assert await move(store, [second.id], State.FAILED, State.CANCELLED)
    [third] = await claim(store)
    assert await move(store, [second.id], State.CANCELLED, State.PENDING)
    assert (third.key, await claim(store)) == ("a3", [])
    await finish(store, third)
    assert keys(await claim(store)) == ["a2"]


async def test_a_batch_with_thousands_of_order_keys(store):
    await accept(store, *(arrival(n, order=str(n % 3000)) for n in range(4000)))
    assert len(await claim(store, 5000)) == 3000


async def test_a_move_acts_once_and_only_from_the_states_it_names(store):
    await accept(store, arrival("a"))
    [job] = await claim(store)
    assert await move(store, [job.id], State.PENDING, State.CANCELLED) == 0
    await finish(store, job, state=State.HELD)
    assert [await move(store, [job.id], State.HELD, State.DELIVERED) for _ in range(2)] == [1, 0]
    assert await rows(store, "SELECT actor, event_id, detail FROM actions") == [("tester", job.event_id, "sink")]


async def test_a_report_takes_a_waiting_delivery_over(store):
    async def report(outcome, attempt=1):
        ticket = {"delivery_id": job.id, "key": job.idempotency_key, "attempt": attempt}
        return await store.change(lambda s: reports.take_over(s, **ticket, outcome=outcome, claim=store.new_claim()))

    await accept(store, arrival("a"))
    [job] = await claim(store)
    waiting = replace(ending(job, State.PENDING, due_at=NOW + 1000, outcome=Outcome.STARTED), awaits_report=True)
    await store.write(Batch(finishes=[waiting], now=NOW))
    assert await report(Outcome.FAILED, attempt=2) is None
    assert await report(Outcome.CUT_OFF, attempt=0)
    await finish(store, await report(Outcome.DONE))
    assert await report(Outcome.DONE) is None
    assert (await states(store), await rows(store, "SELECT outcome FROM attempts")) == ({"a": "delivered"}, [("done",)])


async def test_observers_are_not_told_of_a_finish_that_was_fenced_off(store):
    await accept(store, arrival("taken over"), arrival("own"))
    taken_over, own = await claim(store)
    await finish(store, taken_over, state=State.HELD)
    committer, told = Committer(store, lambda: NOW), []
    committer.observers.append(lambda batch, _: told.extend(each.job.key for each in batch.finishes))
    committer.finish([ending(taken_over, State.FAILED), ending(own, State.FAILED)])
    await committer.drain()
    assert (told, await states(store)) == (["own"], {"taken over": "held", "own": "failed"})
