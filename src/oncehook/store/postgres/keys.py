"""Taking keys on PostgreSQL, where other nodes may be after the same ones."""

from collections.abc import Sequence

from oncehook.model import Millis
from oncehook.store import arrivals, owners
from oncehook.store.batch import Admission, Arrival
from oncehook.store.fresh import FreshClaims
from oncehook.store.postgres.session import PostgresSession

# A key that has an owner is locked, not changed: the lock keeps its receipts and conflicts to one writer at a time.
_TAKE = """
    WITH drawn AS (SELECT array(SELECT nextval('events_id_seq') FROM generate_series(1, $1)) AS ids),
    won AS (
        INSERT INTO keys (digest, fingerprint, event_id, expires_at)
        SELECT digest, fingerprint, (SELECT ids FROM drawn)[place], expires_at
        FROM unnest($2::bytea[], $3::bytea[], $4::int[], $5::bigint[]) AS given (digest, fingerprint, place, expires_at)
        ON CONFLICT (digest) DO UPDATE SET event_id = NULL WHERE FALSE
        RETURNING 1
    )
    SELECT ids, (SELECT count(*) FROM won),
        array(SELECT nextval('deliveries_id_seq') FROM generate_series(1, $6)), array(SELECT destination FROM pauses)
    FROM drawn
"""
_HOLDERS = "SELECT digest, event_id, fingerprint, expires_at FROM keys WHERE digest = ANY($1)"


async def accept(
    session: PostgresSession, batch: Sequence[Arrival], now: Millis, fresh: FreshClaims | None = None
) -> list[Admission]:
    keys = [
        (each.digest, each.event.fingerprint, place, each.key_expires_at)
        for place, each in enumerate(batch, 1)
        if each.digest is not None
    ]
    firsts = sorted({key[0]: key for key in reversed(keys)}.values())
    columns = list(zip(*firsts, strict=True)) or [(), (), (), ()]
    # Past the session, so that the finishes it holds back can go in one statement with the new events.
    [(ids, won, delivery_ids, paused)] = await session.connection.fetch(
        _TAKE, len(batch), *columns, fresh.most_jobs(batch) if fresh else 0
    )
    if fresh:
        fresh.open(delivery_ids, paused)
    taken: dict[int, arrivals.Owner] = {}
    if won < len(keys):
        taken = await owners.settle(session, batch, ids, await session.fetch(_HOLDERS, columns[0]))
    return await arrivals.record(session, batch, ids, taken, now, fresh)
