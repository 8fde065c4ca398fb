"""Looking through events a stretch of ids at a time, so that no read is long and no index slows intake."""

from collections.abc import Sequence

from msgspec import Struct

from oncehook.model import Millis, Standing, State
from oncehook.notation.bodies import GZIP_MAGIC
from oncehook.notation.units import MB, MINUTE
from oncehook.store.batch import Session
from oncehook.store.queries import Selection, Where

MOST_BYTES_AT_ONCE = 16 * MB
_FEW = 5000
_DISORDER = MINUTE  # how far the order of ids may stray from that of time, between commits and between nodes


class Extent(Struct):
    """Every match has an id above `floor` and up to `top`. If `few`, an index leads straight to them."""

    floor: int
    top: int
    few: bool


async def extent(session: Session, selection: Selection) -> Extent:
    if selection.ids:
        return Extent(min(selection.ids) - 1, max(selection.ids), few=True)
    [(first, last)] = await session.fetch("SELECT (SELECT min(id) FROM events), (SELECT max(id) FROM events)")
    floor, top = (first or 1) - 1, last or 0
    if await _few(session, selection):
        return Extent(floor, top, few=True)
    if selection.since is not None:
        floor = await _last_before(session, selection.since - _DISORDER, floor, top)
    if selection.until is not None:
        [(late,)] = await session.fetch(
            """
            SELECT max(e.id) FROM actions a JOIN events e ON e.id = a.event_id
            WHERE a.action = 'reverify' AND e.received_at >= $1 AND e.received_at < $2
            """,
            *(selection.since or 0, selection.until),
        )
        top = max(await _last_before(session, selection.until + _DISORDER, floor, top), late or 0)
    return Extent(floor, top, few=False)


async def _few(session: Session, selection: Selection) -> bool:
    where = Where()
    if isinstance(selection.state, Standing):
        matches = f"events WHERE standing = {where.bind(selection.state)}"
    elif selection.state and selection.state is not State.DELIVERED:
        matches = f"deliveries d WHERE {where.deliveries([selection.state], selection.destination)}"
    else:
        return False
    return not await session.fetch(f"SELECT 1 FROM {matches} LIMIT 1 OFFSET {_FEW}", *where.values)


async def _last_before(session: Session, moment: Millis, low: int, high: int) -> int:
    """The id at which time passes a moment, by bisection over the events that were admitted as they came."""
    while low < high:
        middle = (low + high + 1) // 2
        rows = await session.fetch(
            """
            SELECT id, received_at FROM events e WHERE id >= $1 AND id <= $2
                AND NOT EXISTS (SELECT 1 FROM actions WHERE event_id = e.id AND action = 'reverify')
            ORDER BY id LIMIT 1
            """,
            *(middle, high),
        )
        low, high = (rows[0][0], high) if rows and rows[0][1] < moment else (low, middle - 1)
    return low


async def scan(
    session: Session, selection: Selection, spellings: Sequence[bytes], stretch: Extent, limit: int
) -> list[int] | None:
    """The ids that match in a stretch, newest first; None if its bodies are too much to read in one go.

    With text, they are only candidates: a body may be compressed, or hold the text where it is masked.
    """
    where = Where()
    floor, top = int(stretch.floor), int(stretch.top)
    terms = [where.events(selection), f"e.id > {floor} AND e.id <= {top}"]
    states = [selection.state] if isinstance(selection.state, State) else []
    if states or selection.destination:
        by_state = bool(states) and stretch.few and not selection.ids
        matching = where.deliveries(states, selection.destination, by_state=by_state)
        if by_state:
            terms.append(f"e.id IN (SELECT event_id FROM deliveries d WHERE {matching})")
        elif stretch.few:
            terms.append(f"EXISTS (SELECT 1 FROM deliveries d WHERE d.event_id = e.id AND {matching})")
        else:
            nearby = f"d.event_id > {floor} AND d.event_id <= {top}"
            terms.append(f"e.id IN (SELECT event_id FROM deliveries d WHERE {nearby} AND {matching})")
    if selection.text:
        sql = f"SELECT sum(length(e.body)) FROM events e WHERE {' AND '.join(terms)}"
        [(size,)] = await session.fetch(sql, *where.values)
        if (size or 0) > MOST_BYTES_AT_ONCE and top - floor > 1:
            return None
        sought = where.bind(selection.text)
        places = [
            f"replace(lower(e.key), lower({sought}), '') <> lower(e.key)",
            f"substr(e.body, 1, 2) = {where.bind(GZIP_MAGIC)}",
            *(f"instr(lower(e.body), {where.bind(each)}) > 0" for each in spellings),
        ]
        terms.append(f"({' OR '.join(places)})")
    sql = f"SELECT e.id FROM events e WHERE {' AND '.join(terms)} ORDER BY e.id DESC LIMIT {int(limit)}"
    return [id for (id,) in await session.fetch(sql, *where.values)]


async def next_in_state(session: Session, state: State, destination: str | None, top: int) -> int:
    """The newest event, up to an id, that has an undelivered delivery in a state; 0 if there is none."""
    where = Where()
    # `+ 0` keeps SQLite from walking all deliveries by event.
    sql = f"SELECT max(event_id + 0) FROM deliveries d WHERE {where.deliveries([state], destination)}"
    [(newest,)] = await session.fetch(f"{sql} AND event_id + 0 <= {int(top)}", *where.values)
    return int(newest or 0)


async def holders(session: Session, digests: Sequence[bytes]) -> list[int]:
    """The events that hold these keys, and their conflicts."""
    if not digests:
        return []
    where = Where()
    owners = f"SELECT event_id FROM keys WHERE digest IN ({', '.join(map(where.bind, digests))})"
    sql = f"SELECT id FROM events WHERE id IN ({owners}) UNION SELECT id FROM events WHERE conflicts_with IN ({owners})"
    return [id for (id,) in await session.fetch(sql, *where.values)]


async def former_holders(session: Session, key: str, before: Millis) -> list[int]:
    """Events with this key that are so old that it may have expired, or passed to a later event."""
    oldest = await time_at(session, 0)
    if oldest is None or oldest >= before:
        return []
    old = await extent(session, Selection(until=before))
    return [id for (id,) in await session.fetch("SELECT id FROM events WHERE id <= $1 AND key = $2", old.top, key)]


async def time_at(session: Session, event_id: int) -> Millis | None:
    rows = await session.fetch("SELECT received_at FROM events WHERE id >= $1 ORDER BY id LIMIT 1", event_id)
    return rows[0][0] if rows else None
