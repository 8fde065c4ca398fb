"""Removing what is past its time. Reads find it a window at a time; the writes are short, and check again."""

from collections.abc import Sequence

from oncehook.model import Millis
from oncehook.store.batch import Session
from oncehook.store.erasing import DELIVERIES, UNDISPUTED, none_of
from oncehook.store.queries import REPLACED, id_list

# What was cancelled is undelivered, and can still be retried. It stays until a person erases or replays it.
_UNDELIVERED = f"d.state <> 'delivered' AND (d.state <> 'cancelled' OR (e.erased_at IS NULL AND NOT {REPLACED}))"
# The time counts from the last thing that happened to an event, so that one mended today does not vanish today.
_PAST_ITS_TIME = f"""
    e.received_at < $1 AND {UNDISPUTED} AND {none_of(DELIVERIES, f"{_UNDELIVERED} OR d.due_at >= $1")}
    AND {none_of("actions a WHERE a.event_id = e.id", "a.at >= $1")}
"""


async def events_after(session: Session, after: int, count: int, before: Millis) -> list[tuple[int, Millis, int, bool]]:
    """The id, time and size of each of the next events, and whether it may go."""
    # The LIMIT is inside, so that PostgreSQL plans for one window and not for every event.
    rows = await session.fetch(
        f"""
        SELECT id, received_at, size, {_PAST_ITS_TIME} FROM (
            SELECT id, received_at, standing, erased_at, length(body) AS size FROM events
            WHERE id > $2 ORDER BY id LIMIT $3
        ) e ORDER BY id
        """,
        *(before, after, count),
    )
    return [(event_id, received_at, size, bool(may_go)) for event_id, received_at, size, may_go in rows]


async def drop_events(session: Session, ids: Sequence[int], before: Millis) -> int:
    """With all that hangs on them, but for their keys."""
    rows = await session.fetch(
        f"DELETE FROM events AS e WHERE id IN ({id_list(ids)}) AND {_PAST_ITS_TIME} RETURNING id", before
    )
    gone = [event_id for (event_id,) in rows]
    if not gone:
        return 0
    theirs = f"event_id IN ({id_list(gone)})"
    for sql in (
        f"DELETE FROM attempts WHERE delivery_id IN (SELECT id FROM deliveries WHERE {theirs})",
        f"DELETE FROM steps WHERE owner IN (SELECT idempotency_key FROM deliveries WHERE {theirs})",
        *(f"DELETE FROM {table} WHERE {theirs}" for table in ("deliveries", "receipts", "answers", "actions")),
    ):
        await session.fetch(sql)
    await session.fetch("UPDATE store SET last_pruned_event = $1 WHERE last_pruned_event < $1", max(gone))
    return len(gone)


async def stray_receipts(session: Session, after: int, count: int) -> list[int]:
    """Pruned events that have had receipts since, because a copy came while their keys lived on."""
    rows = await session.fetch(
        """
        SELECT DISTINCT event_id FROM receipts r
        WHERE event_id > $1 AND event_id <= (SELECT last_pruned_event FROM store)
            AND NOT EXISTS (SELECT 1 FROM events e WHERE e.id = r.event_id)
        ORDER BY event_id LIMIT $2
        """,
        *(after, count),
    )
    return [event_id for (event_id,) in rows]


async def drop_receipts(session: Session, event_ids: Sequence[int]) -> None:
    await session.fetch(f"DELETE FROM receipts WHERE event_id IN ({id_list(event_ids)})")


async def expired_keys(session: Session, after: bytes, count: int, now: Millis) -> tuple[list[bytes], bytes | None]:
    """The expired ones among the next keys, and where to go on from, if anywhere."""
    edge = await session.fetch(
        "SELECT digest FROM keys WHERE digest > $1 ORDER BY digest LIMIT 1 OFFSET $2", after, count - 1
    )
    last = edge[0][0] if edge else None
    rows = await session.fetch(
        "SELECT digest FROM keys WHERE digest > $1 AND digest <= $2 AND expires_at <= $3 ORDER BY digest",
        *(after, last or b"\xff" * 17, now),
    )
    return [digest for (digest,) in rows], last


async def drop_keys(session: Session, digests: Sequence[bytes], now: Millis) -> int:
    """A new event may have taken one of them over since it was found."""
    marks = ", ".join(f"${n + 2}" for n in range(len(digests)))
    sql = f"DELETE FROM keys WHERE digest IN ({marks}) AND expires_at <= $1 RETURNING 1"
    return len(await session.fetch(sql, now, *digests))


async def lone_step_owners(session: Session, before: Millis, count: int) -> list[bytes]:
    """Keys that workflows chose themselves, and under which nothing has happened since a time."""
    if not await session.fetch("SELECT 1 FROM steps WHERE started_at < $1 LIMIT 1", before):
        return []  # spares reading every delivery
    rows = await session.fetch(
        """
        SELECT owner FROM steps GROUP BY owner HAVING max(coalesce(finished_at, busy_until, started_at)) < $1
        EXCEPT SELECT idempotency_key FROM deliveries LIMIT $2
        """,
        *(before, count),
    )
    return [owner for (owner,) in rows]


async def drop_steps(session: Session, owners: Sequence[bytes], before: Millis) -> None:
    await session.execute_many(
        """
        DELETE FROM steps WHERE owner = $1 AND NOT EXISTS (
            SELECT 1 FROM steps s WHERE s.owner = $1 AND coalesce(s.finished_at, s.busy_until, s.started_at) >= $2
        )
        """,
        [(owner, before) for owner in owners],
    )


async def old_rejections(session: Session, before: Millis) -> list[tuple[int, int]]:
    """Each one's id and size. Their log is bounded."""
    rows = await session.fetch("SELECT id, length(body) FROM rejected WHERE received_at < $1 ORDER BY id", before)
    return [(row_id, size) for row_id, size in rows]


async def drop_rejections(session: Session, ids: Sequence[int]) -> None:
    await session.fetch(f"DELETE FROM rejected WHERE id IN ({id_list(ids)})")


async def old_lone_actions(session: Session, before: Millis) -> list[int]:
    """Those that concern no one event, such as pauses."""
    rows = await session.fetch("SELECT id FROM actions WHERE event_id IS NULL AND at < $1", before)
    return [row_id for (row_id,) in rows]


async def drop_actions(session: Session, ids: Sequence[int], before: Millis) -> None:
    await session.fetch(f"DELETE FROM actions WHERE id IN ({id_list(ids)}) AND at < $1", before)
