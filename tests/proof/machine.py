"""Drives a real store with the real rules of intake, settling, recovery and retention, beside the books."""

import asyncio
import json
from collections import defaultdict

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from oncehook.admin.find.finder import Finder
from oncehook.admin.recover.moves import Move
from oncehook.admin.recover.recovery import Recovery
from oncehook.admin.upkeep.retention import Round
from oncehook.delivery import settling
from oncehook.delivery.breaker import Breaker
from oncehook.ingest.endpoint import Endpoint
from oncehook.model import Outcome, Result, Standing, State
from oncehook.store.batch import Batch, Claim, Finish
from oncehook.store.queries import Selection
from oncehook.verify import sign_for
from tests.proof.books import DAY, DESTINATIONS, RETRIES, SETTLED, Books
from tests.support.stores import NOW, rows

RETRY = f"retry = {json.dumps(['5s'] * RETRIES)}"
CONFIG = f"""
[sources.orders]
secret = "a-secret-for-the-model"
signature = {{ header = "X-Signature" }}
key = "{{{{ body.id }}}}"
to = {json.dumps(DESTINATIONS)}

[destinations.careful]
url = "http://127.0.0.1:9/never-called"
order_by = "{{{{ body.order }}}}"
{RETRY}

[destinations.idempotent]
url = "http://127.0.0.1:9/never-called"
idempotent = true
{RETRY}
"""
CONTENTS = "SELECT id, body, standing FROM events"
DELIVERIES = "SELECT id, event_id, destination, state, idempotency_key FROM deliveries ORDER BY id"

requests = st.lists(st.tuples(st.sampled_from("abcdef"), st.sampled_from(["x", "x", "y", None])), max_size=4)
outcomes = st.lists(st.sampled_from(["done", "unknown", "failed", "refused", "unreachable", "unstarted"]), max_size=4)
on_request = [("retry", State.CANCELLED), ("done", State.PENDING), ("release", Standing.DISMISSED)]
moves = st.sampled_from([*((move.value, None) for move in Move), *on_request])
spans = st.sampled_from([6000, 31 * DAY, 91 * DAY, DAY, -3_600_000])


class Machine(RuleBasedStateMachine):
    def __init__(self, config, open_store):
        super().__init__()
        self.config, self.open_store = config, open_store
        self.endpoint = Endpoint(config, "orders")
        self.books, self.now = Books(), NOW
        self.running = []  # each job, and its entry in the books
        self.over = []  # jobs whose claims no longer hold
        self.confirmed = None  # the latest plan that was carried out
        self.loop = asyncio.Runner()
        self.start()

    def start(self):
        self.store = self.loop.run(self.open_store())
        self.breakers = defaultdict(Breaker)
        self.recovery = Recovery(Finder(self.store, lambda: self.config.settings), "tester", lambda: self.now)

    def teardown(self):
        with self.loop:
            self.loop.run(self.store.close())

    def write(self, **work):
        self.now += 1
        return self.loop.run(self.store.write(Batch(**work, now=self.now)))

    def arrival(self, key, order):
        body = json.dumps({"id": key, "order": order}).encode()
        request = sign_for(
            self.endpoint.verifier.sender, body, url="http://127.0.0.1/hooks/orders", now=self.now / 1000
        )
        [event] = self.endpoint.verifier.admit(request, self.now / 1000).events
        return self.endpoint.arrival(event, request, self.now + 1)

    @initialize(sent=requests)
    def begin(self, sent):
        self.commit([("a", "x"), ("b", "x"), *sent], [], 1)

    @rule(sent=requests, endings=outcomes, wanted=st.integers(0, 3))
    def commit(self, sent, endings, wanted):
        """As in a gateway, one batch ends attempts, takes arrivals and claims what is due."""
        finishes = [self.end(Outcome(each)) for each in endings[: len(self.running)]]
        self.books.advance_queues()
        arrivals = [self.arrival(*each) for each in sent]
        claims = [Claim(name, wanted, 2**20) for name in DESTINATIONS if wanted]
        written = self.write(finishes=finishes, arrivals=arrivals, claims=claims)
        for (key, order), arrival, admission in zip(sent, arrivals, written.admissions, strict=True):
            self.books.arrive(key, arrival.event.body, order, admission, self.now)
        self.learn_new_deliveries()
        for claim, claimed in zip(claims, written.claimed, strict=True):
            due = self.books.due(claim.destination, self.now)[:wanted]
            assert [job.id for job in claimed.jobs] == [each.id for each in due], "the wrong ones were claimed"
            for job, owed in zip(claimed.jobs, due, strict=True):
                assert (job.body, job.idempotency_key) == (owed.event.body, owed.idempotency_key)
                owed.state, owed.due_at = "running", self.now
                self.running.append((job, owed))

    def end(self, outcome):
        job, owed = self.running.pop(0)
        destination = self.config.settings.destinations[job.destination]
        finish = settling.settle(job, Result(outcome), destination, self.breakers[job.destination], self.now)
        self.books.end(owed, outcome, finish)
        self.over.append(job)
        return finish

    @rule(outcome=st.sampled_from(["unreachable", "done", "failed", "unknown", "refused"]), rounds=st.integers(1, 4))
    def every_attempt_ends_alike(self, outcome, rounds):
        for _ in range(rounds):
            self.now += 6000
            self.commit([], [outcome] * len(self.running), 3)

    @precondition(lambda self: self.books.events)
    @rule(outcome=st.sampled_from(["failed", "unknown"]))
    def a_retry_goes_wrong_as_well(self, outcome):
        self.every_attempt_ends_alike(outcome, 2)
        self.a_person_acts(("retry", None), range(len(self.books.events)))
        self.every_attempt_ends_alike(outcome, 2)

    @rule(sent=requests)
    def a_commit_fails_at_its_last_statement(self, sent):
        finishes = [Finish(job, Result(Outcome.DONE), State.DELIVERED, self.now, 0) for job, _ in self.running]
        broken = Claim("careful", "no number", 1)
        with pytest.raises(Exception, match=r"mismatch|no number"):
            self.write(finishes=finishes, arrivals=[self.arrival(*each) for each in sent], claims=[broken])

    @rule()
    def crash(self):
        self.loop.run(self.store.close())
        self.start()
        if not self.running:
            return
        orphans = self.loop.run(_first(self.store.orphans()))
        lost, self.running = {job.tag: owed for job, owed in self.running}, []
        assert {job.tag for job in orphans} == lost.keys(), "a dead process's claim was overlooked"
        destinations = self.config.settings.destinations
        finishes = [settling.settle_orphan(job, destinations[job.destination], self.now) for job in orphans]
        for finish in finishes:
            self.books.end(lost[finish.job.tag], "unknown", finish)
        self.write(finishes=finishes)
        self.over += orphans

    @precondition(lambda self: self.over)
    @rule(state=st.sampled_from([State.PENDING, State.DELIVERED]))
    def attempts_that_were_over_report_after_all(self, state):
        self.write(finishes=[Finish(job, Result(Outcome.FAILED), state, self.now, 0) for job in self.over[-4:]])

    @rule(span=spans)
    def the_clock_jumps(self, span):
        self.now += span
        if span < 0:
            self.confirmed = None  # a plan tells what has changed since by the time

    @precondition(lambda self: self.books.events)
    @rule(move=moves, which=st.sets(st.integers(0, 9), min_size=1) | st.just(range(10)))
    def a_person_acts(self, move, which):
        self.now += 1
        (name, state), events = move, list(self.books.events.values())
        chosen = {events[each % len(events)] for each in which}
        selection = Selection(ids=sorted(each.id for each in chosen), state=state)
        plan = self.loop.run(self.recovery.plan(Move(name), selection))
        expected = sum(self.books.act(name, each, state, self.now) for each in chosen)
        assert self.carry_out(plan) == expected, f"{name} changed the wrong number of things"
        self.learn_new_deliveries()
        clock_went_back = (plan.cutoff.changed_at or 0) >= self.now
        if name in ("retry", "replay", "release") and 0 < expected == len(plan.ids) and not clock_went_back:
            self.confirmed = plan

    @invariant()
    def a_confirmation_that_is_sent_again_changes_nothing(self):
        assert not (self.confirmed and self.carry_out(self.confirmed)), "one confirmation acted twice"

    def carry_out(self, plan):
        async def count():
            return sum([each async for each in self.recovery.carry_out(plan)])

        return self.loop.run(count())

    @rule(after=spans)
    def prune(self, after):
        self.the_clock_jumps(after)
        pruning = Round(self.store, lambda: self.now, lambda: self.config.settings.server.keep_bodies)
        self.loop.run(pruning.prune_events())
        self.loop.run(pruning.prune_keys())
        self.books.prune(self.now)
        self.confirmed = None

    @precondition(lambda self: self.books.events)
    @rule(erase=st.booleans())
    def a_person_gives_up_and_a_month_passes(self, erase):
        for move in ("cancel", "erase") if erase else ("cancel",):
            self.a_person_acts((move, None), range(len(self.books.events)))
        self.prune(31 * DAY)

    @precondition(lambda self: self.books.events)
    @rule()
    def all_is_mended_and_everything_gets_through(self):
        self.a_person_acts(("retry", None), range(len(self.books.events)))
        self.now = max([self.now, *(each.due_at for each in self.books.deliveries)])
        self.commit([], ["done"] * len(self.running), 100)
        while self.running:
            self.commit([], ["done"] * len(self.running), 100)
        assert all(each.state in SETTLED for each in self.books.deliveries), "a delivery is stuck"

    def learn_new_deliveries(self):
        if new := [each for each in self.books.deliveries if each.id is None]:
            stored = self.loop.run(rows(self.store, DELIVERIES))
            latest = {(event_id, destination): (id, key) for id, event_id, destination, _, key in stored}
            for each in new:
                assert (each.event.id, each.destination) in latest, "a delivery is missing"
                each.id, each.idempotency_key = latest[each.event.id, each.destination]
        self.books.advance_queues()

    @invariant()
    def the_store_agrees_with_the_books(self):
        async def look(session):
            return [set(map(tuple, await session.fetch(sql))) for sql in (CONTENTS, DELIVERIES)]

        events, deliveries = self.loop.run(self.store.read(look))
        kept, owed = self.books.events.values(), self.books.deliveries
        assert events == {(each.id, each.body, each.standing) for each in kept}, "the events differ"
        expected = {(each.id, each.event.id, each.destination, each.state, each.idempotency_key) for each in owed}
        assert deliveries == expected, "the deliveries differ"
        assert len({each.idempotency_key for each in owed}) == len(owed), "two deliveries share an Idempotency-Key"


async def _first(orphans):
    async with asyncio.timeout(60):
        return await anext(orphans)
