"""What operators change. Each statement names the state it starts from, so that doing it twice acts once."""

from collections.abc import Sequence

from msgspec import Struct, json
from msgspec.structs import replace

from oncehook.model import Millis, Standing, State
from oncehook.store import deliveries, revisions
from oncehook.store.batch import Route, Session
from oncehook.store.queries import REPLACED, Selection, Where, id_list

_CHANGES = {
    # Ordered ones rejoin their key's queue as blocked, and `promote` then picks its head.
    State.PENDING: """
        retries_used = 0, refused_at = NULL, own_refusal = FALSE, expires_at = NULL, revision = NULL,
        blocked = blocked OR (state = 'cancelled' AND order_key IS NOT NULL)
    """,
    State.CANCELLED: "blocked = FALSE, note = 'cancelled by a person'",
    State.DELIVERED: "blocked = FALSE, note = 'a person said that it happened'",
}


class Deed(Struct, frozen=True):
    """Who does what, and when."""

    action: str
    actor: str
    at: Millis


class Cutoff(Struct, frozen=True):
    """How far the store had come when a person was shown a count. What is newer is not theirs to act on."""

    event: int = 2**63 - 1
    delivery: int = 2**63 - 1
    changed_at: Millis | None = None


NO_CUTOFF = Cutoff()


class Scope(Struct, frozen=True):
    """What narrows a choice of deliveries, beyond their events and states."""

    sends: bool
    latest_only: bool
    delivery: int | None


class Group(Struct):
    destination: str
    state: State
    changed_at: Millis
    ids: list[int]


async def record(session: Session, deed: Deed, subjects: Sequence[tuple[int | None, str | None]]) -> None:
    """`subjects` holds an event id and a detail for each thing that was acted on."""
    await session.execute_many(
        "INSERT INTO actions (at, actor, action, event_id, detail) VALUES ($1, $2, $3, $4, $5)",
        [(deed.at, deed.actor, deed.action, *subject) for subject in subjects],
    )


async def latest(session: Session, limit: int, before: int | None) -> list[tuple[int, Deed, int | None, str | None]]:
    """Newest first: each action's id, deed, event and detail."""
    rows = await session.fetch(
        "SELECT id, action, actor, at, event_id, detail FROM actions WHERE id < $1 ORDER BY id DESC LIMIT $2",
        *(before or 2**63 - 1, limit),
    )
    return [(id, Deed(action, actor, at), event_id, detail) for id, action, actor, at, event_id, detail in rows]


def _eligible(states: Sequence[State], cutoff: Cutoff, *, sends: bool, by_state: bool) -> str:
    terms = [Where().deliveries(states, None, by_state=by_state), f"d.id <= {int(cutoff.delivery)}"]
    if cutoff.changed_at is not None:
        terms.append(f"(d.state = 'pending' OR d.due_at <= {int(cutoff.changed_at)})")
    if sends and State.PENDING in states:
        terms.append("NOT (d.state = 'pending' AND d.awaits_report)")  # a workflow is at work on it
    if sends and (State.CANCELLED in states or State.DELIVERED in states):  # no others can have been erased
        terms.append("EXISTS (SELECT 1 FROM events WHERE id = d.event_id AND erased_at IS NULL)")
    if sends and State.CANCELLED in states:
        terms.append(f"NOT (d.state = 'cancelled' AND {REPLACED})")
    return " AND ".join(terms)


async def matching_deliveries(
    session: Session, selection: Selection, states: Sequence[State], cutoff: Cutoff, scope: Scope
) -> list[Group]:
    where = Where()
    eligible = _eligible(states, cutoff, sends=scope.sends, by_state=not selection.ids)
    terms = [where.deliveries((), selection.destination), eligible]
    if selection.ids:
        terms.append(f"d.event_id IN ({id_list(selection.ids)})")
    if (of_events := where.events(replace(selection, ids=()))) != "TRUE":
        terms.append(f"EXISTS (SELECT 1 FROM events e WHERE e.id = d.event_id AND {of_events})")
    if scope.delivery is not None:
        terms.append(f"d.id = {where.bind(scope.delivery)}")
    if scope.latest_only:
        terms.append(f"NOT {REPLACED}")
    # The ids come as one text: a row at a time, each would wait its turn for the interpreter while intake is busy.
    rows = await session.fetch(
        f"""
        SELECT d.destination, d.state, max(d.due_at), string_agg(CAST(d.id AS TEXT), ',')
        FROM deliveries d WHERE {" AND ".join(terms)} GROUP BY d.state, d.destination
        """,
        *where.values,
    )
    return [Group(destination, State(state), at, json.decode(f"[{ids}]")) for destination, state, at, ids in rows]


async def move(
    session: Session,
    ids: Sequence[int],
    states: Sequence[State],
    to: State,
    deed: Deed,
    cutoff: Cutoff = NO_CUTOFF,
    *,
    original_settings: bool = False,
) -> int:
    """Move those of the deliveries that are still in one of the states. Returns how many that were."""
    eligible = _eligible(states, cutoff, sends=to is State.PENDING, by_state=False)
    chosen = f"d.id IN ({id_list(ids)}) AND {eligible}"
    if to is State.PENDING:  # whoever retries has judged that a step which was cut off may run again
        await session.fetch(
            f"""
            DELETE FROM steps WHERE result IS NULL
                AND owner IN (SELECT idempotency_key FROM deliveries d WHERE {chosen} AND d.state <> 'pending')
            """
        )
    moved = await session.fetch(
        f"""
        UPDATE deliveries AS d SET state = $1, due_at = $2, awaits_report = FALSE, {_CHANGES[to]} WHERE {chosen}
        RETURNING id, event_id, destination, order_key
        """,
        *(to, deed.at),
    )
    await deliveries.promote(session, [(destination, order_key) for _, _, destination, order_key in moved])
    await record(session, deed, [(event_id, destination) for _, event_id, destination, _ in moved])
    if original_settings:
        await revisions.pin_original(session, [row[0] for row in moved])
    return len(moved)


async def owners(session: Session, delivery_ids: Sequence[int]) -> list[tuple[int, str]]:
    """The event and destination of each delivery."""
    sql = f"SELECT event_id, destination FROM deliveries WHERE id IN ({id_list(delivery_ids)}) ORDER BY id"
    return [(event_id, destination) for event_id, destination in await session.fetch(sql)]


async def replayable(session: Session, event_ids: Sequence[int], destination: str, cutoff: Cutoff) -> list[int]:
    """Those that have their body, are no unreleased conflict, and are not on their way there already."""
    rows = await session.fetch(
        f"""
        SELECT id FROM events e WHERE id IN ({id_list(event_ids)}) AND erased_at IS NULL
            AND coalesce(standing, '') NOT IN ('conflict', 'dismissed')
            AND NOT EXISTS (
                SELECT 1 FROM deliveries d WHERE d.event_id = e.id AND d.destination = $1
                    AND (d.id > $2 OR d.state IN ('pending', 'running'))
            )
        ORDER BY id
        """,
        *(destination, cutoff.delivery),
    )
    return [id for (id,) in rows]


async def replay(session: Session, owed: Sequence[tuple[int, Route]], cutoff: Cutoff, deed: Deed) -> int:
    """Add deliveries with keys of their own. Returns how many."""
    allowed = set()
    for name in {route.destination for _, route in owed}:
        ids = [event_id for event_id, route in owed if route.destination == name]
        allowed |= {(event_id, name) for event_id in await replayable(session, ids, name, cutoff)}
    owed = [(event_id, route) for event_id, route in owed if (event_id, route.destination) in allowed]
    await deliveries.add(session, owed, deed.at)
    if owed:
        await _give_way_to_replays(session, [event_id for event_id, _ in owed], deed.at)
    await record(session, deed, [(event_id, route.destination) for event_id, route in owed])
    return len(owed)


async def _give_way_to_replays(session: Session, event_ids: Sequence[int], now: Millis) -> None:
    """A failed or held delivery that stayed would invite a retry, and so the same work once more."""
    replaced = f"d.event_id IN ({id_list(event_ids)}) AND d.state IN ('failed', 'held') AND {REPLACED}"
    await session.fetch(  # the replay takes its place at the head of its order key's queue
        f"""
        UPDATE deliveries SET blocked = FALSE WHERE id IN (
            SELECT max(n.id) FROM deliveries d JOIN deliveries n USING (event_id, destination, order_key)
            WHERE {replaced} AND NOT d.blocked GROUP BY d.id
        ) AND state = 'pending'
        """
    )
    queues = await session.fetch(
        f"""
        UPDATE deliveries AS d SET state = 'cancelled', due_at = $1, blocked = FALSE, awaits_report = FALSE,
            note = 'replaced by a replay'
        WHERE {replaced} RETURNING destination, order_key
        """,
        now,
    )
    await deliveries.promote(session, [(destination, order_key) for destination, order_key in queues])


async def settle_conflict(session: Session, event_id: int, to: Standing, routes: Sequence[Route], deed: Deed) -> bool:
    """Release or dismiss. A dismissed conflict can still be released."""
    settled = await session.fetch(
        """
        UPDATE events SET standing = $2 WHERE id = $1 AND standing IN ('conflict', 'dismissed') AND standing <> $2
            AND erased_at IS NULL
        RETURNING 1
        """,
        *(event_id, to),
    )
    if settled:
        await deliveries.add(session, [(event_id, route) for route in routes], deed.at)
        await record(session, deed, [(event_id, None)])
    return bool(settled)


async def set_paused(session: Session, destination: str, paused: bool, deed: Deed) -> bool:
    if paused:
        sql = "INSERT INTO pauses VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING 1"
        changed = await session.fetch(sql, destination, deed.at)
    else:
        changed = await session.fetch("DELETE FROM pauses WHERE destination = $1 RETURNING 1", destination)
    await record(session, deed, [(None, destination) for _ in changed])
    return bool(changed)
