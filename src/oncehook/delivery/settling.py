"""The outcome table: from an attempt's result to the delivery's next state."""

import random

from oncehook.config import Destination
from oncehook.delivery.breaker import Breaker, Health
from oncehook.model import Job, Millis, Outcome, Result, State
from oncehook.notation.units import Duration
from oncehook.store.batch import Finish

LONGEST_RETRY_AFTER = 600_000
WAIT_AFTER_REFUSAL = 1000
JITTER = 0.1
GOT_THROUGH = (Outcome.DONE, Outcome.FAILED, Outcome.POSTPONED, Outcome.STARTED)
_FINAL = {
    Outcome.DONE: State.DELIVERED,
    Outcome.HOPELESS: State.FAILED,
    Outcome.CUT_OFF: State.HELD,
    Outcome.EXPIRED: State.CANCELLED,
}


def settle(job: Job, result: Result, destination: Destination, breaker: Breaker, now: Millis) -> Finish:
    """Also tells the breaker what the result says about the destination."""
    outcome = result.outcome
    if outcome in GOT_THROUGH:
        breaker.answered(now - result.duration)
    if outcome in _FINAL:
        return Finish(job, result, _FINAL[outcome], now, job.retries_used)
    asked = min(result.retry_after or 0, LONGEST_RETRY_AFTER)
    match outcome:
        case Outcome.UNSTARTED:
            return hand_back(job, now)
        case Outcome.STARTED:
            deadline = now + destination.confirm_within
            return Finish(job, result, State.PENDING, deadline, job.retries_used, awaits_report=True)
        case Outcome.POSTPONED if result.retry_after is not None:
            return Finish(job, result, State.PENDING, now + result.retry_after, job.retries_used)
        case Outcome.REFUSED | Outcome.UNREACHABLE:
            return _settle_refusal(job, result, destination, breaker, now, asked)
        case Outcome.UNKNOWN:
            vouched = breaker.vouched
            breaker.setback(Health.SILENT, result.explanation, now, asked)
            if not destination.safe_to_repeat:
                return Finish(job, result, State.HELD, now, job.retries_used)
            if breaker.health is not Health.UP and not vouched:
                return Finish(job, result, State.PENDING, now, job.retries_used)
        case Outcome.FAILED if not destination.safe_to_repeat:
            return Finish(job, result, State.FAILED, now, job.retries_used)
    return _follow_schedule(job, result, destination, now, asked)


def hand_back(job: Job, now: Millis) -> Finish:
    """For a job that was claimed and never started: back to the head of the queue, at no cost."""
    schedule = (min(now, job.received_at), job.retries_used, job.refused_at, bool(job.own_refusal))
    return Finish(job, Result(Outcome.UNSTARTED), State.PENDING, *schedule, bool(job.awaits_report))


def settle_apart(job: Job, result: Result, destination: Destination | None, now: Millis) -> Finish:
    """For an ending that says nothing about the destination's health.

    An attempt with earlier settings, or at a destination that has left the config, is never repeated by itself.
    """
    if destination and (job.revision is None or result.outcome in (Outcome.STARTED, Outcome.UNSTARTED)):
        return settle(job, result, destination, Breaker(), now)
    state = _FINAL.get(result.outcome, State.HELD if result.outcome is Outcome.UNKNOWN else State.FAILED)
    return Finish(job, result, state, now, job.retries_used)


def settle_orphan(job: Job, destination: Destination | None, now: Millis) -> Finish:
    """For an attempt whose process died. If it may be repeated, that need not wait."""
    result = Result(Outcome.UNKNOWN, "oncehook stopped abruptly during this attempt", started_at=now)
    finish = settle_apart(job, result, destination, now)
    finish.due_at = now
    return finish


def settle_overdue(job: Job, destination: Destination, now: Millis) -> Finish | None:
    """For a job that was claimed because its time is up, and is not to be sent. None for any other."""
    if job.awaits_report:
        job.attempt -= 1  # the claim began no new attempt, and this is how the last one ends
        silence = Result(Outcome.UNKNOWN, "the workflow started, but did not report back in time", started_at=now)
        return settle_apart(job, silence, destination, now)
    if job.expires_at is not None and job.expires_at <= now:
        return settle_apart(job, Result(Outcome.EXPIRED, "expired before it could be delivered"), destination, now)
    return None


def _settle_refusal(
    job: Job, result: Result, destination: Destination, breaker: Breaker, now: Millis, asked: Millis
) -> Finish:
    could_be_own = result.outcome is Outcome.REFUSED
    others_got_through = job.refused_at is not None and breaker.answered_at >= job.refused_at
    up = breaker.health is Health.UP
    if could_be_own and up and others_got_through:
        finish = _follow_schedule(job, result, destination, now, asked)
        finish.refused_at, finish.own_refusal = now + 1, True
        return finish
    # From here on nothing is charged: with no other event getting through, this could be an outage.
    schedule = destination.schedule or [Duration(WAIT_AFTER_REFUSAL)]
    if could_be_own and up and job.own_refusal:
        wait = int(schedule[min(job.retries_used, len(schedule) - 1)])
    else:
        breaker.setback(Health.REFUSING, result.explanation, now, asked)
        wait = min(schedule[0], WAIT_AFTER_REFUSAL)
    due_at = now + max(asked, _jittered(max(wait, 50)))
    refused_at = now + 1 if could_be_own else job.refused_at
    return Finish(job, result, State.PENDING, due_at, job.retries_used, refused_at, bool(job.own_refusal))


def _follow_schedule(job: Job, result: Result, destination: Destination, now: Millis, asked: Millis) -> Finish:
    schedule = destination.schedule
    if job.retries_used >= len(schedule):
        return Finish(job, result, State.FAILED, now, job.retries_used)
    due_at = now + max(asked, _jittered(schedule[job.retries_used]))
    return Finish(job, result, State.PENDING, due_at, job.retries_used + 1)


def _jittered(wait: Millis) -> Millis:
    return round(wait * random.uniform(1 - JITTER, 1 + JITTER))
