"""The SQL that is written once, on a store that holds a little of everything."""

import gzip

import pytest

from oncehook.model import Outcome, Reply, Request, Standing, State
from oncehook.notation.units import HOUR, MINUTE
from oncehook.store import (
    actions,
    erasing,
    health,
    memos,
    pruning,
    queries,
    rejected,
    revisions,
    runs,
    search,
    steps,
    tallies,
)
from oncehook.store.actions import Cutoff, Scope
from oncehook.store.batch import Route, key_digest
from oncehook.store.queries import Selection
from tests.support.stores import DAY, DEED, NOW, accept, arrival, claim, finish, keys, move, rows, states

DONE, FAILED, HELD, WAITING, UNWANTED, CONFLICT = range(1, 7)  # the events' ids, and the first four deliveries'
LATER = NOW + 2 * DAY


@pytest.fixture
async def do(store):
    """Runs an operation in a transaction of its own."""

    async def run(operation, *values, **named):
        return await store.change(lambda session: operation(session, *values, **named))

    await accept(
        store,
        arrival("done", b'{"name": "Zo\xc3\xab O\'NEIL \\ \0"}'),
        arrival("Заказ-Failed", gzip.compress(b"packed")),
        arrival("held", at=NOW + HOUR),
        arrival("waiting", at=NOW + HOUR, delay=HOUR),
        arrival("unwanted", at=NOW + HOUR, to=(), source="shop"),
        arrival("held", b"other", at=NOW + HOUR),
    )
    await accept(store, arrival("held", at=NOW + HOUR))
    done, failed, held = await claim(store)
    await run(steps.finish, done.idempotency_key, "bill", b"7", NOW)
    await run(steps.begin, held.idempotency_key, "bill", NOW)
    await finish(store, done, reply=Reply(200, b"link"), answer=b"link")
    await finish(store, failed, state=State.FAILED, status=500, explanation="it broke")
    await finish(store, held, state=State.HELD, outcome=Outcome.UNKNOWN)
    return run


SELECTIONS = [
    (Selection(), [6, 5, 4, 3, 2, 1]),
    (Selection(ids=[DONE, HELD, 2**40]), [HELD, DONE]),
    (Selection(state=State.DELIVERED), [DONE]),
    (Selection(state=State.FAILED, destination="sink"), [FAILED]),
    (Selection(state=Standing.CONFLICT), [CONFLICT]),
    (Selection(destination="sink", since=NOW + 1), [WAITING, HELD]),
    (Selection(source="orders", type="order.paid", until=NOW + 1), [FAILED, DONE]),
    (Selection(key="held"), [CONFLICT, HELD]),
    (Selection(key="a\0b"), []),
]


async def test_searching_with_an_index_and_without(do):
    for selection, wanted in SELECTIONS:
        assert await do(search.scan, selection, [], await do(search.extent, selection), 10) == wanted, selection
        assert await do(search.scan, selection, [], search.Extent(0, 9, few=False), 10) == wanted, selection
    assert [each.id for each in await do(queries.summaries, [2, 3, 99])] == [3, 2]
    assert await do(search.next_in_state, State.FAILED, "sink", 9) == FAILED
    assert sorted(await do(search.holders, [key_digest("orders", "held")])) == [HELD, CONFLICT]
    assert await do(search.time_at, HELD) == NOW + HOUR


async def test_searching_text(do):
    async def candidates(text):
        return await do(search.scan, Selection(text=text), [text.encode().lower()], search.Extent(0, 9, few=False), 10)

    assert await candidates("Zoë o'neil \\") == [FAILED, DONE]  # a compressed body is always a candidate
    assert await candidates("WAIT") == [WAITING, FAILED]
    assert await candidates("%") == [FAILED]


async def test_an_events_story(do):
    story = await do(queries.story, HELD)
    assert (story.summary.state, story.summary.copies, story.conflicts) == (State.HELD, 1, [CONFLICT])
    assert ([each.outcome for each in story.attempts], [each.result for each in story.steps]) == (["unknown"], [None])
    assert await do(queries.story, 99) is None
    assert list(await do(queries.contents, [HELD, WAITING, UNWANTED], 3)) == [UNWANTED, WAITING]


async def test_counts_and_health(do):
    assert sorted(await do(health.backlog)) == [("sink", state, False, 1) for state in ("failed", "held", "pending")]
    assert (await do(health.count_conflicts), await do(health.needing_a_person, 10)) == (1, 3)
    assert await do(queries.last_ids) == (CONFLICT, WAITING)
    piles = await do(health.piles)
    assert [(each.state, each.oldest_event) for each in piles] == [("failed", 2), ("held", 3), ("pending", 4)]
    assert await do(health.latest_in, piles[0], 5) == [(FAILED, 500)]
    assert await do(health.open_conflicts) == [health.Conflicts("orders", 1, CONFLICT)]
    assert await do(health.last_event_at, "shop") == NOW + HOUR
    assert [(each.id, each.body) for each in await do(health.sample, "shop", 5)] == [(UNWANTED, b"{}")]


async def test_retrying_with_the_original_settings(do, store):
    await do(revisions.note, {"sink": "first"}, NOW - 1)
    await do(revisions.note, {"sink": "second"}, NOW + 1)
    scope, cutoff = Scope(sends=True, latest_only=True, delivery=None), Cutoff(changed_at=NOW)
    groups = await do(actions.matching_deliveries, Selection(source="orders"), list(State), cutoff, scope)
    assert sorted(id for group in groups for id in group.ids) == [DONE, FAILED, HELD, WAITING]
    assert await move(store, [HELD, FAILED], State.HELD, State.PENDING) == 1
    await do(revisions.pin_original, [HELD])
    [job] = await claim(store)
    assert (job.attempt, await do(revisions.settings_of, job.revision)) == (2, "first")
    assert (await do(queries.story, HELD)).steps == []
    assert [each[1:] for each in await do(actions.latest, 5, None)] == [(DEED, HELD, "sink")]


async def test_replaying_and_releasing(do, store):
    assert await do(actions.owners, [DONE]) == [(DONE, "sink")]
    assert await do(actions.replay, [(id, Route("sink")) for id in (DONE, WAITING, CONFLICT)], Cutoff(), DEED) == 1
    assert await do(actions.settle_conflict, CONFLICT, Standing.DISMISSED, [], DEED)
    released = [await do(actions.settle_conflict, CONFLICT, Standing.RELEASED, [Route("sink")], DEED) for _ in range(2)]
    assert (released, keys(await claim(store))) == ([True, False], ["done", "held"])


async def test_steps(do):
    assert (await do(steps.begin, b"owner", "mail", NOW, LATER)).fresh
    assert await do(steps.begin, b"owner", "mail", NOW) == (False, None, LATER)
    await do(steps.release, b"owner", "mail")
    assert (await do(steps.begin, b"owner", "mail", NOW)).fresh
    assert [await do(steps.finish, b"owner", "mail", result, NOW) for result in (b"1", b"2")] == [b"1", b"1"]
    await do(steps.release, b"owner", "mail")
    assert (await do(steps.begin, b"owner", "mail", NOW)).result == b"1"
    assert (await do(pruning.lone_step_owners, NOW, 9), await do(pruning.lone_step_owners, LATER, 9)) == (
        [],
        [b"owner"],
    )
    await do(pruning.drop_steps, [b"owner"], LATER)
    assert (await do(steps.begin, b"owner", "mail", NOW)).fresh


async def test_erasing_spares_what_is_undelivered(do):
    assert await do(erasing.survey, [DONE, HELD, CONFLICT]) == [(DONE, True), (HELD, False), (CONFLICT, False)]
    assert await do(erasing.erase, [DONE, HELD], DEED) == 1
    story = await do(queries.story, DONE)
    assert (story.content.body, story.attempts[0].answer, story.steps[0].result) == (b"", b"", b"null")


async def test_pruning_spares_what_is_undelivered_and_leaves_keys_to_their_own_time(do, store):
    assert [id for id, _, _, may_go in await do(pruning.events_after, 0, 10, LATER) if may_go] == [DONE, UNWANTED]
    assert await do(pruning.drop_events, range(1, 7), LATER) == 2
    assert set((await states(store)).values()) == {"failed", "held", "pending"}
    assert await rows(store, "SELECT (SELECT count(*) FROM answers), (SELECT count(*) FROM attempts)") == [(0, 2)]
    await accept(store, arrival("unwanted", source="shop"))
    assert await do(pruning.stray_receipts, 0, 10) == [UNWANTED]
    await do(pruning.drop_receipts, [UNWANTED])
    assert await do(pruning.stray_receipts, 0, 10) == []
    expired, onwards = await do(pruning.expired_keys, b"", 10, NOW + DAY)
    await accept(store, arrival("done", at=NOW + DAY))
    assert (len(expired), onwards, await do(pruning.drop_keys, expired, NOW + DAY)) == (2, None, 1)
    await do(actions.set_paused, "sink", True, DEED)
    await do(pruning.drop_actions, await do(pruning.old_lone_actions, LATER), LATER)
    assert await do(actions.latest, 5, None) == []


async def test_the_log_of_rejections_is_bounded(do, monkeypatch):
    monkeypatch.setattr(rejected, "MOST_ROWS", 3)
    request = Request(method="POST", url="/hooks/orders", headers={"a": "b"}, body=b"\0", address=None)
    await do(rejected.add, [rejected.Rejection(NOW + n, "orders", 401, "no", True, request) for n in range(5)])
    assert await do(rejected.ids, None) == await do(rejected.ids, "orders") == [3, 4, 5]
    assert await do(rejected.find, limit=1, id=4) == [
        rejected.Rejection(NOW + 3, "orders", 401, "no", True, request, 4)
    ]
    assert [each.id for each in await do(rejected.find, limit=5, source="orders", before=5)] == [4, 3]
    assert await do(health.rejections_since, NOW + 3) == {"orders": 2}
    assert [await do(rejected.remove, 5) for _ in range(2)] == [True, False]
    assert await do(pruning.old_rejections, NOW + 3) == [(3, 1)]
    await do(pruning.drop_rejections, [3])
    assert await do(rejected.ids, None) == [4]


async def test_tallies(do):
    for now in (NOW, NOW + 1, NOW + MINUTE):
        await do(tallies.add, {("accepted", "orders"): 2**31, ("failed", "sink"): 1}, now)
    assert (await do(tallies.series, NOW, MINUTE))["accepted", 0] == 2**32
    assert (await do(tallies.totals, NOW, HOUR))["failed", "sink"] == (3, NOW + MINUTE)
    await do(tallies.prune, LATER)
    assert await do(tallies.totals, NOW, MINUTE) == {}


async def test_runs_and_memos(do):
    run = runs.Run("r1", "retry", 10, NOW, NOW)
    assert [await do(runs.begin, run) for _ in range(2)] == [True, False]
    run.changed, run.finished = 10, True
    await do(runs.update, run)
    assert await do(runs.find, "r1") == run
    await do(runs.prune, LATER)
    assert await do(runs.find, "r1") is None
    assert await do(memos.take, "note") == b""
    await do(memos.put, "note", b"\0x")
    assert (await do(memos.read, "note"), await do(memos.take, "note")) == (b"\0x", b"\0x")
