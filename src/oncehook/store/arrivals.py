"""Recording arrivals, once an engine has let the unique constraint decide who owns each key."""

from collections.abc import Sequence

from msgspec import json

from oncehook.model import Millis, Standing
from oncehook.store import deliveries
from oncehook.store.batch import Admission, Arrival, Novelty, Route, Row, Session
from oncehook.store.fresh import FreshClaims

FIRST_RECEIPTS_KEPT = 50
_HEADERS = 10  # their place in an event's row

Owner = tuple[int | None, bytes | None]
"""The id and fingerprint of the event that holds a key. An imported key has neither."""

_ADD_EVENT = """
    INSERT INTO events (id, received_at, source, key, keying, type, standing, address, method, query, headers, body)
    VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)
"""
_ADD_CONFLICT = """
    INSERT INTO events (
        id, received_at, source, key, keying, type, standing, address, method, query, headers, body,
        conflicts_with, fingerprint
    )
    VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)
    ON CONFLICT DO NOTHING
"""
_FIND_CONFLICT = "SELECT id FROM events WHERE conflicts_with = $1 AND fingerprint = $2"
_ADD_RECEIPT = """
    INSERT INTO receipts SELECT $1, coalesce(max(number), 1) + 1, $2, $3, $4 FROM receipts WHERE event_id = $1
    ON CONFLICT DO NOTHING
"""
# The latest receipt stays, and its number tells how many there were.
_TRIM_RECEIPTS = f"""
    DELETE FROM receipts WHERE event_id = $1 AND number > {FIRST_RECEIPTS_KEPT}
        AND number < (SELECT max(number) FROM receipts WHERE event_id = $1)
"""


async def record(
    session: Session,
    arrivals: Sequence[Arrival],
    ids: Sequence[int],
    taken: dict[int, Owner],
    now: Millis,
    fresh: FreshClaims | None,
) -> list[Admission]:
    """`ids` holds a fresh event id for each arrival; `taken` maps those whose key has another owner to that owner."""
    admissions = []
    events: list[Row] = []
    receipts: list[Row] = []
    owed: list[tuple[int, Route]] = []
    for arrival, new_id in zip(arrivals, ids, strict=True):
        if new_id not in taken:
            row = _event_row(arrival, new_id, None if arrival.routes else Standing.UNWANTED)
            events.append(row)
            for route in arrival.routes:
                if not (fresh and fresh.take(route, arrival, new_id, row[_HEADERS])):
                    owed.append((new_id, route))
            admissions.append(Admission(Novelty.ACCEPTED, new_id))
            continue
        owner_id, fingerprint = taken[new_id]
        copy_of = owner_id
        if fingerprint is not None and fingerprint != arrival.event.fingerprint:
            conflict = (owner_id, arrival.event.fingerprint)
            await session.fetch(_ADD_CONFLICT, *_event_row(arrival, new_id, Standing.CONFLICT), *conflict)
            [(copy_of,)] = await session.fetch(_FIND_CONFLICT, *conflict)
            if copy_of == new_id:
                admissions.append(Admission(Novelty.CONFLICT, owner_id, new_id))
                continue
        if copy_of is not None:
            receipts.append((copy_of, arrival.received_at, arrival.source, arrival.address))
        admissions.append(Admission(Novelty.DUPLICATE, owner_id))
    await session.execute_many(_ADD_EVENT, events)
    if fresh:
        await fresh.write(session)
    await deliveries.add(session, owed, now)
    if receipts:
        await session.execute_many(_ADD_RECEIPT, receipts)
        await session.execute_many(_TRIM_RECEIPTS, list({(receipt[0],) for receipt in receipts}))
    return admissions


def _event_row(arrival: Arrival, event_id: int, standing: Standing | None) -> Row:
    event = arrival.event
    return (
        event_id, arrival.received_at, arrival.source, event.key, event.keying, event.type, standing,
        arrival.address, arrival.method, event.query, json.encode(event.headers), event.body,
    )  # fmt: skip
