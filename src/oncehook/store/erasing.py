"""Emptying events of all that their senders and destinations said, while their keys and their stories stay."""

from collections.abc import Sequence

from oncehook.store import actions
from oncehook.store.actions import Deed
from oncehook.store.batch import Session
from oncehook.store.queries import id_list


def none_of(rows: str, condition: str) -> str:
    """NOT EXISTS, in a form that both engines must answer by looking up `rows` for each event.

    Given the choice, PostgreSQL may read a whole table instead, and SQLite may take an index that fits `condition`.
    """
    return f"(SELECT count(*) FILTER (WHERE {condition}) FROM {rows}) = 0"


DELIVERIES, _CONFLICTS = "deliveries d WHERE d.event_id = e.id", "events c WHERE c.conflicts_with = e.id"
UNDISPUTED = "coalesce(e.standing, '') <> 'conflict' AND " + none_of(_CONFLICTS, "c.standing = 'conflict'")
"""Holds of an event e that is neither side of a conflict that a person has yet to compare."""
_SETTLED = f"{UNDISPUTED} AND " + none_of(DELIVERIES, "d.state NOT IN ('delivered', 'cancelled')")


async def survey(session: Session, event_ids: Sequence[int]) -> list[tuple[int, bool]]:
    """Those that still have their bodies, each with whether it is settled: nothing and nobody waits for it."""
    rows = await session.fetch(
        f"SELECT id, {_SETTLED} FROM events e WHERE id IN ({id_list(event_ids)}) AND erased_at IS NULL ORDER BY id"
    )
    return [(event_id, bool(settled)) for event_id, settled in rows]


async def erase(session: Session, event_ids: Sequence[int], deed: Deed) -> int:
    """Erase those that are settled. Returns how many that were."""
    rows = await session.fetch(
        f"""
        UPDATE events AS e SET erased_at = $1, query = '', headers = $2, body = $3
        WHERE id IN ({id_list(event_ids)}) AND erased_at IS NULL AND {_SETTLED} RETURNING id
        """,
        *(deed.at, b"{}", b""),
    )
    if not rows:
        return 0
    theirs = f"event_id IN ({id_list([event_id for (event_id,) in rows])})"
    await session.fetch(f"DELETE FROM answers WHERE {theirs}")
    # Answers, errors and the results of steps all tend to quote the body.
    await session.fetch(
        f"""
        UPDATE attempts SET answer = $1, explanation = NULL
        WHERE delivery_id IN (SELECT id FROM deliveries WHERE {theirs})
        """,
        b"",
    )
    await session.fetch(
        f"""
        UPDATE steps SET result = $1
        WHERE result IS NOT NULL AND owner IN (SELECT idempotency_key FROM deliveries WHERE {theirs})
        """,
        b"null",
    )
    await actions.record(session, deed, [(event_id, None) for (event_id,) in rows])
    return len(rows)
