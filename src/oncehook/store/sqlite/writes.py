"""The statements of one group commit on SQLite."""

import random
from array import array
from collections.abc import Sequence

import apsw

from oncehook.model import Job, Millis
from oncehook.store import arrivals, deliveries, owners
from oncehook.store.batch import Admission, Arrival, Batch, Claim, Claimed, Written
from oncehook.store.fresh import FreshClaims
from oncehook.store.sqlite.session import SqliteSession

_NEXT_IDS = """
    SELECT max(coalesce((SELECT max(id) FROM events), 0), last_pruned_event) + 1,
        coalesce((SELECT max(id) FROM deliveries), 0) + 1
    FROM store"""
_TAKE_KEY = "INSERT INTO keys VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
_HOLDER = "SELECT digest, event_id, fingerprint, expires_at FROM keys WHERE digest = ?"
_CLAIMABLE = """
    d.state = 'pending' AND d.state <> 'delivered' AND d.destination = ?1 AND d.blocked = 0
    AND NOT EXISTS (SELECT 1 FROM pauses WHERE destination = ?1)"""
_DUE = f"""
    SELECT d.id, ?4, d.destination, d.attempts + 1, {deliveries.JOB_COLUMNS}, e.body
    FROM deliveries d CROSS JOIN events e ON e.id = d.event_id
    WHERE {_CLAIMABLE} AND d.due_at <= ?2"""
_OLDEST_DUE = f"{_DUE} ORDER BY d.due_at, d.id LIMIT ?3"
_NEWEST_UNTRIED = f"{_DUE} AND d.attempts = 0 ORDER BY d.due_at DESC, d.id DESC LIMIT ?3"
_NEXT_DUE = f"SELECT d.due_at FROM deliveries d WHERE {_CLAIMABLE} ORDER BY d.due_at LIMIT 1"
_START = "UPDATE deliveries SET state = 'running', claim = ?, due_at = ?, attempts = attempts + 1 WHERE id IN carray(?)"


async def write_batch(session: SqliteSession, batch: Batch) -> Written:
    results = [await operation(session) for operation in batch.operations]
    fenced = await deliveries.finish(session, batch.finishes) if batch.finishes else ()
    token = random.getrandbits(63)
    fresh = FreshClaims(batch.claims, token, batch.now)
    admissions = await accept(session, batch.arrivals, batch.now, fresh) if batch.arrivals else []
    claimed = [
        fresh.claimed[each.destination] if each.caught_up else _claim(session.connection, each, token, batch.now)
        for each in batch.claims
    ]
    return Written(results, admissions, claimed, fenced)


async def accept(
    session: SqliteSession, batch: Sequence[Arrival], now: Millis, fresh: FreshClaims | None = None
) -> list[Admission]:
    connection = session.connection
    first_id, first_delivery_id = connection.execute(_NEXT_IDS).get
    if fresh:
        paused = [name for (name,) in connection.execute("SELECT destination FROM pauses")] if fresh.claimed else ()
        fresh.open(range(first_delivery_id, first_delivery_id + fresh.most_jobs(batch)), paused)
    ids = range(first_id, first_id + len(batch))
    keys = [
        (each.digest, each.event.fingerprint, new_id, each.key_expires_at)
        for each, new_id in zip(batch, ids, strict=True)
        if each.digest is not None
    ]
    changes_before = connection.total_changes()
    await session.execute_many(_TAKE_KEY, keys)
    taken: dict[int, arrivals.Owner] = {}
    if connection.total_changes() - changes_before < len(keys):
        taken = await owners.settle(session, batch, ids, connection.executemany(_HOLDER, [key[:1] for key in keys]))
    return await arrivals.record(session, batch, ids, taken, now, fresh)


def _claim(connection: apsw.Connection, claim: Claim, token: int, now: Millis) -> Claimed:
    jobs: list[Job] = []
    room = claim.size
    for sql in (_NEWEST_UNTRIED, _OLDEST_DUE) if claim.untried_first else (_OLDEST_DUE,):
        cursor = connection.execute(sql, (claim.destination, now, claim.count, token))
        for row in cursor:
            jobs.append(Job(*row))
            room -= len(row[-1])
            if room <= 0:
                break
        cursor.close()
        if jobs:
            connection.execute(_START, (token, now, apsw.carray(array("q", [job.id for job in jobs]))))
            break
    return Claimed(jobs, connection.execute(_NEXT_DUE, (claim.destination,)).get)
