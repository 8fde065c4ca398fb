"""Reading events: what chooses them, their summaries and contents, and the story of one."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct, json

from oncehook.model import Keying, Millis, Outcome, Standing, State
from oncehook.store.batch import Session

REPLACED = """
    EXISTS (SELECT 1 FROM deliveries o WHERE o.event_id = d.event_id AND o.destination = d.destination AND o.id > d.id)
"""
"""Holds of a delivery d that has been replayed."""
_BY_URGENCY = (State.FAILED, State.HELD, State.RUNNING, State.PENDING, State.CANCELLED, State.DELIVERED)


class Selection(Struct, frozen=True, kw_only=True):
    """Events that match everything that is given. `state` and `destination` must hold of one and the same delivery."""

    ids: Sequence[int] = ()
    state: State | Standing | None = None
    source: str | None = None
    destination: str | None = None
    type: str | None = None
    key: str | None = None
    since: Millis | None = None
    until: Millis | None = None
    text: str | None = None  # in the key or the body; only a search (store/search.py) heeds it


class Delivery(Struct):
    id: int
    destination: str
    state: State
    attempts: int
    blocked: bool
    due_at: Millis
    note: str | None
    idempotency_key: str
    awaits_report: bool


class Summary(Struct):
    id: int
    received_at: Millis
    source: str
    key: str
    keying: Keying
    type: str | None
    standing: Standing | None
    conflicts_with: int | None
    deliveries: list[Delivery]
    erased_at: Millis | None
    copies: int

    @property
    def state(self) -> State | Standing:
        """The state of the delivery that most needs attention, or why there is none."""
        latest = {each.destination: each.id for each in sorted(self.deliveries, key=lambda each: each.id)}
        states = {
            each.state for each in self.deliveries if each.state is not State.CANCELLED or each.id in latest.values()
        }
        return next((state for state in _BY_URGENCY if state in states), self.standing or Standing.UNWANTED)


class Content(Struct):
    address: str | None
    method: str
    query: str
    headers: dict[str, str]
    body: bytes


class Receipt(Struct):
    number: int
    received_at: Millis
    source: str
    address: str | None


class Attempt(Struct):
    delivery_id: int
    number: int
    started_at: Millis
    duration: Millis
    outcome: Outcome
    status: int | None
    explanation: str | None
    answer: bytes


class Step(Struct):
    delivery_id: int
    name: str
    started_at: Millis
    finished_at: Millis | None
    result: bytes | None


class Action(Struct):
    at: Millis
    actor: str
    action: str
    detail: str | None


class Story(Struct):
    summary: Summary
    content: Content
    receipts: list[Receipt]
    attempts: list[Attempt]
    steps: list[Step]
    actions: list[Action]
    conflicts: list[int]


class Where:
    """Conditions on events e and deliveries d, with their values bound."""

    def __init__(self) -> None:
        self.values: list[object] = []

    def bind(self, value: object) -> str:
        self.values.append(value)
        return f"${len(self.values)}"

    def events(self, selection: Selection) -> str:
        wanted = {
            "e.source =": selection.source,
            "e.type =": selection.type,
            "e.key =": selection.key,
            "e.received_at >=": selection.since,
            "e.received_at <": selection.until,
            "e.standing =": selection.state if isinstance(selection.state, Standing) else None,
        }
        terms = [f"{test} {self.bind(value)}" for test, value in wanted.items() if value is not None]
        if selection.ids:
            terms.append(f"e.id IN ({id_list(selection.ids)})")
        return " AND ".join(terms) or "TRUE"

    def deliveries(self, states: Sequence[State], destination: str | None, *, by_state: bool = True) -> str:
        """`by_state` lets SQLite use the index of undelivered ones, which it would prefer even to a list of ids."""
        terms = [f"d.destination = {self.bind(destination)}"] if destination else []
        if states:
            terms.append(f"d.state IN ({', '.join(repr(State(state).value) for state in states)})")
            if by_state and State.DELIVERED not in states:
                terms.append("d.state <> 'delivered'")
        return " AND ".join(terms) or "TRUE"


def id_list(ids: Sequence[int]) -> str:
    return ", ".join(str(int(each)) for each in ids)


async def summaries(session: Session, event_ids: Sequence[int]) -> list[Summary]:
    """Newest first."""
    rows = await session.fetch(
        f"""
        SELECT id, received_at, source, key, keying, type, standing, conflicts_with, erased_at,
            (SELECT coalesce(max(number), 1) - 1 FROM receipts WHERE event_id = e.id)
        FROM events e WHERE id IN ({id_list(event_ids)}) ORDER BY id DESC
        """
    )
    owed = await _deliveries_of(session, [row[0] for row in rows])
    return [
        Summary(id, at, source, key, Keying(keying), type, standing and Standing(standing), original, owed[id], *rest)
        for id, at, source, key, keying, type, standing, original, *rest in rows
    ]


async def _deliveries_of(session: Session, event_ids: Sequence[int]) -> defaultdict[int, list[Delivery]]:
    owed: defaultdict[int, list[Delivery]] = defaultdict(list)
    if event_ids:
        for event_id, id, destination, state, attempts, blocked, due_at, note, key, awaits in await session.fetch(
            f"""
            SELECT event_id, id, destination, state, attempts, blocked, due_at, note, idempotency_key, awaits_report
            FROM deliveries WHERE event_id IN ({id_list(event_ids)}) ORDER BY id
            """
        ):
            awaits = bool(awaits) and state == State.PENDING
            owed[event_id].append(
                Delivery(id, destination, State(state), attempts, bool(blocked), due_at, note, key.hex(), awaits)
            )
    return owed


async def content(session: Session, event_id: int) -> Content:
    [(address, method, query, headers, body)] = await session.fetch(
        "SELECT address, method, query, headers, body FROM events WHERE id = $1", event_id
    )
    return Content(address, method, query, json.decode(headers), body)


async def contents(session: Session, event_ids: Sequence[int], most_bytes: int) -> dict[int, Content]:
    """Those of the first events, newest first, until their bodies pass a size. At least one, if any is left."""
    rows = await session.fetch(
        f"""
        SELECT id, address, method, query, headers, body FROM events WHERE id IN (
            SELECT id FROM (
                SELECT id, sum(length(body)) OVER (ORDER BY id DESC) - length(body) AS earlier
                FROM events WHERE id IN ({id_list(event_ids)})
            ) sized WHERE earlier < {int(most_bytes)}
        ) ORDER BY id DESC
        """
    )
    return {
        id: Content(address, method, query, json.decode(headers), body)
        for id, address, method, query, headers, body in rows
    }


async def story(session: Session, event_id: int) -> Story | None:
    found = await summaries(session, [event_id])
    if not found:
        return None
    summary, carried = found[0], await content(session, event_id)
    copies = await session.fetch(
        "SELECT number, received_at, source, address FROM receipts WHERE event_id = $1 ORDER BY number", event_id
    )
    attempts = await session.fetch(
        """
        SELECT a.delivery_id, a.number, a.started_at, a.duration, a.outcome, a.status, a.explanation, a.answer
        FROM deliveries d JOIN attempts a ON a.delivery_id = d.id
        WHERE d.event_id = $1 ORDER BY d.id, a.number
        """,
        event_id,
    )
    steps = await session.fetch(
        """
        SELECT d.id, s.name, s.started_at, s.finished_at, s.result
        FROM deliveries d JOIN steps s ON s.owner = d.idempotency_key WHERE d.event_id = $1 ORDER BY s.started_at
        """,
        event_id,
    )
    actions = await session.fetch(
        "SELECT at, actor, action, detail FROM actions WHERE event_id = $1 ORDER BY id", event_id
    )
    conflicts = await session.fetch("SELECT id FROM events WHERE conflicts_with = $1 ORDER BY id LIMIT 100", event_id)
    return Story(
        summary,
        carried,
        [Receipt(1, summary.received_at, summary.source, carried.address), *(Receipt(*row) for row in copies)],
        [Attempt(*row) for row in attempts],
        [Step(*row) for row in steps],
        [Action(*row) for row in actions],
        [id for (id,) in conflicts],
    )


async def blocker(session: Session, delivery_id: int) -> int | None:
    """The event whose delivery a blocked one is waiting for."""
    rows = await session.fetch(
        """
        SELECT head.event_id FROM deliveries d JOIN deliveries head USING (destination, order_key)
        WHERE d.id = $1 AND head.blocked = FALSE
            AND head.order_key IS NOT NULL AND head.state <> 'delivered' AND head.state <> 'cancelled'
        """,
        delivery_id,
    )
    return rows[0][0] if rows else None


async def last_ids(session: Session) -> tuple[int, int]:
    """Of events and of deliveries."""
    [(event, delivery)] = await session.fetch("SELECT (SELECT max(id) FROM events), (SELECT max(id) FROM deliveries)")
    return event or 0, delivery or 0


async def paused(session: Session) -> dict[str, Millis]:
    return {destination: since for destination, since in await session.fetch("SELECT destination, since FROM pauses")}  # noqa: C416
