"""The pure rules of delivery, over spans of days."""

import itertools

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from oncehook.config import Destination
from oncehook.delivery.breaker import Breaker, Health
from oncehook.delivery.lane import Lane
from oncehook.delivery.outcomes import retry_after
from oncehook.delivery.settling import settle
from oncehook.model import Job, Outcome, Result, State
from oncehook.notation.units import DAY, HOUR
from oncehook.pacing import Pacer


def new_job():
    return Job(1, 1, "sink", 1, 0, None, False, False, None, None, None, b"k" * 16, 1, 0, "s", "key", None, "", b"{}")


def attempts(outcome, destination, breaker, between=lambda now: None):
    """Each attempt's finish, with time running as the gateway would let it."""
    job, now = new_job(), 1
    while True:
        finish = settle(job, Result(outcome), destination, breaker, now)
        yield finish
        job.retries_used, job.refused_at, job.own_refusal = finish.retries_used, finish.refused_at, finish.own_refusal
        now = max(finish.due_at, breaker.probe_at)
        between(now)


def test_an_outage_of_a_week_costs_nothing():
    breaker = Breaker()
    for finish in attempts(Outcome.REFUSED, Destination(), breaker, breaker.probing):
        assert (finish.state, finish.retries_used) == (State.PENDING, 0)
        if finish.due_at > 7 * DAY:
            break
    assert breaker.health is Health.REFUSING
    assert breaker.probe_at - finish.due_at <= 10_000


def test_a_refusal_while_others_get_through_follows_the_schedule_and_downs_nothing():
    breaker = Breaker()
    for finish in itertools.islice(attempts(Outcome.REFUSED, Destination(), breaker, breaker.answered), 20):
        assert breaker.health is Health.UP
        if finish.state is State.FAILED:
            break
    assert finish.state is State.FAILED
    assert 60 * HOUR < finish.due_at < 80 * HOUR


def test_having_no_connection_is_never_the_events_fault():
    breaker = Breaker()
    finishes = itertools.islice(attempts(Outcome.UNREACHABLE, Destination(), breaker, breaker.answered), 50)
    assert {(each.state, each.retries_used) for each in finishes} == {(State.PENDING, 0)}


@given(st.lists(st.sampled_from([Outcome.DONE, Outcome.REFUSED, Outcome.UNREACHABLE, Outcome.FAILED, Outcome.UNKNOWN])))
def test_by_default_work_that_may_have_started_is_never_repeated(outcomes):
    breaker = Breaker()
    for now, outcome in enumerate(outcomes, 1):
        state = settle(new_job(), Result(outcome), Destination(), breaker, now).state
        assert (state is State.PENDING) == (outcome in (Outcome.REFUSED, Outcome.UNREACHABLE))


def test_retry_after_is_honoured_up_to_a_cap():
    asked = [retry_after(text, 0) for text in ("120", "Thu, 01 Jan 1970 00:01:00 GMT", "9" * 30, "soon", "²")]
    assert asked[3:] == [None, None]
    waits = [
        settle(new_job(), Result(Outcome.REFUSED, retry_after=each), Destination(), Breaker(), 0) for each in asked[:3]
    ]
    assert [each.due_at for each in waits] == [120_000, 60_000, 600_000]


def test_a_lane_resumes_gently():
    lane = Lane("sink", Destination(concurrency=16))
    for _ in range(3):
        lane.breaker.setback(Health.REFUSING, "away", 1)
    widths = []
    for second in range(1, 7):
        widths.append(lane.claim(second * 1000).count)
        for _ in range(widths[-1]):
            lane.breaker.answered(second * 1000)
    assert widths == [1, 2, 4, 8, 16, 16]


@given(st.integers(1, 20), st.integers(1, 5000), st.lists(st.integers(0, 500), max_size=200))
def test_no_span_holds_more_than_the_rate(count, span, gaps):
    pacer = Pacer(count, span)
    passed = [now for now in itertools.accumulate(gaps) if pacer.allows(1, now)]
    assert all(later - earlier >= span for earlier, later in zip(passed, passed[count:], strict=False))
    assert len(passed) >= min(count, len(gaps))


def lane_after(count, duration, outcome=Outcome.DONE, size=0):
    lane, job = Lane("sink", Destination(concurrency=8)), replace(new_job(), body=b"x" * size)
    for _ in range(count):
        lane.started([job], 1000)
        lane.ended(job, Result(outcome, duration=duration), 1000)
    return lane


def test_only_a_quick_destination_gets_jobs_ahead():
    assert [lane_after(1000, duration).claim(1000).count - 8 for duration in (0, 4, 8, 500)] == [256, 16, 0, 0]
    assert lane_after(3, 0).claim(1000).count == 8 + 2
    assert lane_after(1000, 0).claim(2000).count == 8
    assert lane_after(1000, 0, Outcome.UNKNOWN).claim(1000).count == 8
    assert lane_after(1000, 0, size=1_000_000).claim(1000).count == 8 + 8
