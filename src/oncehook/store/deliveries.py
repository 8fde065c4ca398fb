"""Creating, ordering and finishing deliveries."""

import os
from collections.abc import Iterable, Sequence

from oncehook.model import Millis, Outcome, Reply, State
from oncehook.store.batch import Finish, Route, Row, Session
from oncehook.store.queries import id_list

FIRST_ATTEMPTS_KEPT = 10
LAST_ATTEMPTS_KEPT = 40

JOB_COLUMNS = """
    d.retries_used, d.refused_at, d.own_refusal, d.awaits_report, d.revision, d.expires_at, d.order_key,
    d.idempotency_key, e.id, e.received_at, e.source, e.key, e.type, e.query, e.headers
"""
"""The fields of a Job between `attempt` and `body`, from deliveries d and events e."""

_ADD_PLAIN = """
    INSERT INTO deliveries (event_id, destination, state, due_at, idempotency_key) VALUES ($1, $2, 'pending', $3, $4)
"""
_ADD = """
    INSERT INTO deliveries (event_id, destination, state, due_at, idempotency_key, blocked, order_key, expires_at, note)
    VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
"""
# The one rule of ordering: of a key's open deliveries, exactly one is unblocked. If none is, the oldest is next.
_PROMOTE = """
    UPDATE deliveries SET blocked = FALSE
    WHERE blocked AND id = (
        SELECT id FROM deliveries
        WHERE destination = $1 AND order_key = $2
            AND order_key IS NOT NULL AND state <> 'delivered' AND state <> 'cancelled'
        ORDER BY blocked, id LIMIT 1
    )
"""
_DELIVERED = """
    UPDATE deliveries SET state = 'delivered', due_at = $3, claim = NULL, note = NULL, awaits_report = FALSE
    WHERE id = $1 AND claim = $2
"""
_NOT_DELIVERED = """
    UPDATE deliveries
    SET state = $3, due_at = $4, claim = NULL, retries_used = $5, refused_at = $6, own_refusal = $7,
        awaits_report = $8, note = coalesce($9, note), attempts = $10
    WHERE id = $1 AND claim = $2
"""
_ADD_ATTEMPT = """
    INSERT INTO attempts VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
    ON CONFLICT (delivery_id, number) DO UPDATE
    SET outcome = excluded.outcome, explanation = excluded.explanation, answer = excluded.answer
    WHERE attempts.outcome = 'started'
"""
_DROP_ATTEMPT = "DELETE FROM attempts WHERE delivery_id = $1 AND number = $2"
_ADD_ANSWER = """
    INSERT INTO answers SELECT event_id, $3, $4, $5 FROM deliveries WHERE id = $1 AND claim = $2 ON CONFLICT DO NOTHING
"""
_NO_ATTEMPT = (Outcome.UNSTARTED, Outcome.EXPIRED)


def new_idempotency_keys(count: int) -> list[bytes]:
    randomness = os.urandom(16 * count)
    return [randomness[start : start + 16] for start in range(0, len(randomness), 16)]


async def add(session: Session, owed: Sequence[tuple[int, Route]], now: Millis) -> None:
    """Create the deliveries that events are owed, in order."""
    if not owed:
        return
    plain: list[Row] = []
    special: list[Row] = []
    for (event_id, route), key in zip(owed, new_idempotency_keys(len(owed)), strict=True):
        if route.is_plain:
            plain.append((event_id, route.destination, now + route.delay, key))
        else:
            state = State.PENDING if route.failure is None else State.FAILED
            expires_at = None if route.lifetime is None else now + route.lifetime
            ordering = (route.order_key is not None, route.order_key)
            special.append(
                (event_id, route.destination, state, now + route.delay, key, *ordering, expires_at, route.failure)
            )
    await session.execute_many(_ADD_PLAIN, plain)
    if special:
        await session.execute_many(_ADD, special)
        await promote(session, [(route.destination, route.order_key) for _, route in owed])


async def promote(session: Session, queues: Iterable[tuple[str, bytes | None]]) -> None:
    """Call after a delivery joins or leaves the queue of a destination and order key."""
    await session.execute_many(_PROMOTE, list({queue for queue in queues if queue[1] is not None}))


async def finish(session: Session, finishes: Sequence[Finish]) -> list[int]:
    """Returns the places of the finishes that are void, and so must not be told of."""
    fenced = await _fenced_off(session, finishes)
    delivered: list[Row] = []
    others: list[Row] = []
    attempts: list[Row] = []
    dropped: list[Row] = []
    answers: list[Row] = []
    queues = []
    for each in finishes:
        job, result = each.job, each.result
        attempted = result.outcome not in _NO_ATTEMPT
        if each.state is State.DELIVERED:
            delivered.append((job.id, job.claim, each.due_at))
        else:
            schedule = (each.due_at, each.retries_used, each.refused_at, each.own_refusal, each.awaits_report)
            note = result.explanation and result.explanation.partition("\n")[0]
            others.append((job.id, job.claim, each.state, *schedule, note, job.attempt - (not attempted)))
        if attempted:
            attempts.append(
                (
                    job.id, job.attempt, result.started_at, result.duration,
                    result.outcome, result.status, result.explanation, result.answer,
                )
            )  # fmt: skip
        if job.attempt > FIRST_ATTEMPTS_KEPT + LAST_ATTEMPTS_KEPT:
            dropped.append((job.id, job.attempt - LAST_ATTEMPTS_KEPT))
        if (reply := result.reply) is not None:
            answers.append((job.id, job.claim, reply.status, reply.content_type, reply.body))
        if job.order_key is not None:
            queues.append((job.destination, job.order_key))
    await session.execute_many(_ADD_ANSWER, answers)  # first, while the claim still holds
    await session.execute_many(_DELIVERED, delivered)
    await session.execute_many(_NOT_DELIVERED, others)
    await session.execute_many(_ADD_ATTEMPT, attempts)
    await session.execute_many(_DROP_ATTEMPT, dropped)
    await promote(session, queues)
    return fenced


async def _fenced_off(session: Session, finishes: Sequence[Finish]) -> list[int]:
    """Those of work that got done are not looked up: that is news even when it comes late."""
    doubtful = {
        n: each.job.tag
        for n, each in enumerate(finishes)
        if each.state is not State.DELIVERED and each.result.outcome is not Outcome.UNSTARTED
    }
    if not doubtful:
        return []
    ids = id_list([delivery_id for delivery_id, _ in doubtful.values()])
    holding = set(map(tuple, await session.fetch(f"SELECT id, claim FROM deliveries WHERE id IN ({ids})")))
    return [n for n, tag in doubtful.items() if tag not in holding]


async def oldest_retryable(session: Session, destination: str) -> Millis | None:
    """When the oldest event arrived whose delivery there has had an attempt and could have another."""
    [(received_at,)] = await session.fetch(
        """
        SELECT min(e.received_at) FROM deliveries d JOIN events e ON e.id = d.event_id
        WHERE d.state IN ('pending', 'running', 'failed', 'held', 'cancelled') AND d.state <> 'delivered'
            AND d.destination = $1 AND d.attempts > 0
        """,
        destination,
    )
    return None if received_at is None else int(received_at)


async def stored_answer(session: Session, event_id: int, destination: str) -> tuple[State | None, Reply | None]:
    """The state of an event's latest delivery to a destination, if it has one, and the answer kept for its sender."""
    rows = await session.fetch(
        """
        SELECT d.state, a.status, a.body, a.content_type FROM deliveries d LEFT JOIN answers a USING (event_id)
        WHERE d.event_id = $1 AND d.destination = $2 ORDER BY d.id DESC LIMIT 1
        """,
        event_id,
        destination,
    )
    if not rows:
        return None, None
    state, *answer = rows[0]
    return State(state), None if answer[0] is None else Reply(*answer)
