"""What the dashboard, metrics, alerts and the doctor ask. None of it reads delivered work beyond a fixed sample."""

from msgspec import Struct

from oncehook.model import Millis, State
from oncehook.store.batch import Session

LOOKS_BACK = 200_000
"""How many of the newest events are searched for those of one source, which no index leads to."""

_RECENT = f"id > (SELECT coalesce(max(id), 0) FROM events) - {LOOKS_BACK}"
_LARGEST_SAMPLED = 64 * 1024


class Pile(Struct):
    """A destination's open deliveries in one state."""

    destination: str
    state: State
    count: int
    last_change: Millis
    oldest_event: int
    since: Millis  # when the oldest was received, or last retried or replayed


class Conflicts(Struct):
    source: str
    count: int
    newest: int


class Sample(Struct):
    """A recent event. A large or erased one comes without its body."""

    id: int
    key: str
    keying: str
    conflicts_with: int | None
    type: str | None
    body: bytes | None


async def piles(session: Session) -> list[Pile]:
    rows = await session.fetch(
        """
        SELECT p.destination, p.state, p.size, p.last_change, e.id, e.received_at,
            (SELECT max(a.at) FROM actions a WHERE a.event_id = e.id)
        FROM (
            SELECT destination, state, count(*) AS size, max(due_at) AS last_change, min(id) AS oldest FROM deliveries
            WHERE state IN ('pending', 'running', 'failed', 'held') AND state <> 'delivered' GROUP BY state, destination
        ) p JOIN deliveries d ON d.id = p.oldest JOIN events e ON e.id = d.event_id
        ORDER BY p.destination, p.state
        """
    )
    return [
        Pile(destination, State(state), count, last_change, event_id, max(received_at, acted_at or 0))
        for destination, state, count, last_change, event_id, received_at, acted_at in rows
    ]


async def latest_in(session: Session, pile: Pile, limit: int) -> list[tuple[int, int | None]]:
    """The events that joined a pile last, each with the status that its last attempt was answered with."""
    rows = await session.fetch(
        """
        SELECT d.event_id, a.status FROM (
            SELECT id FROM deliveries WHERE state = $1 AND state <> 'delivered' AND destination = $2
            ORDER BY due_at DESC, id DESC LIMIT $3
        ) latest JOIN deliveries d ON d.id = latest.id
        LEFT JOIN attempts a ON a.delivery_id = d.id AND a.number = d.attempts ORDER BY d.due_at DESC, d.id DESC
        """,
        *(pile.state, pile.destination, limit),
    )
    return [(event_id, status) for event_id, status in rows]


async def open_conflicts(session: Session) -> list[Conflicts]:
    rows = await session.fetch(
        "SELECT source, count(*), max(id) FROM events WHERE standing = 'conflict' GROUP BY source ORDER BY source"
    )
    return [Conflicts(*row) for row in rows]


async def backlog(session: Session) -> list[tuple[str, State, bool, int]]:
    """How many deliveries are open, by destination, state and whether they are blocked."""
    rows = await session.fetch(
        """
        SELECT destination, state, blocked, count(*) FROM deliveries
        WHERE state IN ('failed', 'held', 'pending', 'running') AND state <> 'delivered'
        GROUP BY state, destination, blocked
        """
    )
    return [(destination, State(state), bool(blocked), count) for destination, state, blocked, count in rows]


async def count_conflicts(session: Session) -> int:
    [(count,)] = await session.fetch("SELECT count(*) FROM events WHERE standing = 'conflict'")
    return int(count)


async def needing_a_person(session: Session, most: int) -> int:
    """Failed and held deliveries and open conflicts, counted no further than `most`."""
    [(count,)] = await session.fetch(
        """
        SELECT count(*) FROM (
            SELECT 1 FROM deliveries WHERE state IN ('failed', 'held') AND state <> 'delivered'
            UNION ALL SELECT 1 FROM events WHERE standing = 'conflict' LIMIT $1
        ) waiting
        """,
        most,
    )
    return int(count)


async def rejections_since(session: Session, since: Millis) -> dict[str, int]:
    """By source. Requests to a path that no source has are left out."""
    rows = await session.fetch(
        """
        SELECT source, count(*) FROM rejected WHERE source IS NOT NULL
            AND id > coalesce((SELECT id FROM rejected WHERE received_at < $1 ORDER BY id DESC LIMIT 1), 0)
        GROUP BY source
        """,
        since,
    )
    return {row[0]: row[1] for row in rows}


async def last_event_at(session: Session, source: str) -> Millis | None:
    rows = await session.fetch(
        f"SELECT received_at FROM events WHERE {_RECENT} AND source = $1 ORDER BY id DESC LIMIT 1", source
    )
    return int(rows[0][0]) if rows else None


async def sample(session: Session, source: str, limit: int) -> list[Sample]:
    """Newest first."""
    rows = await session.fetch(
        f"""
        SELECT id, key, keying, conflicts_with, type,
            CASE WHEN erased_at IS NULL AND length(body) <= {_LARGEST_SAMPLED} THEN body END
        FROM events WHERE {_RECENT} AND source = $1 ORDER BY id DESC LIMIT $2
        """,
        *(source, limit),
    )
    return [Sample(*row) for row in rows]
