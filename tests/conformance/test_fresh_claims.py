"""Claims that are served from the batch's own arrivals."""

from msgspec.structs import replace

from oncehook.delivery.settling import hand_back
from oncehook.store import actions
from oncehook.store.batch import Batch, Claim
from tests.support.stores import DEED, NOW, accept, arrival, claim, finish, keys, states


async def arrive(store, *arrivals, count=100, size=2**20, to=("sink",)):
    claims = [Claim(name, count, size, caught_up=True) for name in to]
    claimed = (await store.write(Batch(arrivals=list(arrivals), claims=claims, now=NOW))).claimed
    return claimed[0] if len(to) == 1 else claimed


async def test_a_job_from_memory_equals_one_that_is_read_back(store):
    [job] = (await arrive(store, arrival("a", b'{"n":1}'))).jobs
    await store.write(Batch(finishes=[hand_back(job, NOW)], now=NOW))
    [again] = await claim(store)
    assert again == replace(job, claim=again.claim, start_by=again.start_by)


async def test_only_new_events_start_and_each_can_be_finished(store):
    await accept(store, arrival("known", to=()))
    claimed = await arrive(store, arrival("known"), arrival("a"), arrival("a"), arrival("a", b"other"), arrival("b"))
    assert (keys(claimed.jobs), claimed.next_due) == (["a", "b"], None)
    assert len({job.idempotency_key for job in claimed.jobs}) == 2
    await finish(store, *claimed.jobs)
    assert await states(store) == {"a": "delivered", "b": "delivered"}


async def test_what_does_not_fit_waits_for_an_ordinary_claim(store):
    by_count = await arrive(store, *map(arrival, "abc"), count=2)
    assert (keys(by_count.jobs), by_count.next_due, keys(await claim(store))) == (["a", "b"], NOW, ["c"])
    by_size = await arrive(store, *(arrival(key, b"x" * 100) for key in "def"), size=1)
    assert (keys(by_size.jobs), by_size.next_due, keys(await claim(store))) == (["d"], NOW, ["e", "f"])


async def test_a_delay_an_order_or_a_failure_is_never_skipped(store):
    for n, special in enumerate([{"delay": 5}, {"order": "x"}, {"lifetime": 5}, {"failure": "no"}]):
        claimed = await arrive(store, arrival(n, **special))
        assert (claimed.jobs, claimed.next_due) == ([], NOW)


async def test_a_paused_destination_starts_nothing_and_others_go_on(store):
    await store.change(lambda session: actions.set_paused(session, "paused", True, DEED))
    paused, other = await arrive(store, arrival("a", to=("paused", "sink", "unasked")), to=("paused", "sink"))
    assert (paused.jobs, paused.next_due, keys(other.jobs)) == ([], None, ["a"])
    assert keys(await claim(store, destination="unasked")) == ["a"]
