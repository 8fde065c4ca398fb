"""Claims on PostgreSQL. The upper half of a claim's token is the id of the node that holds it."""

from collections.abc import Collection, Sequence

from oncehook.model import Job, Millis
from oncehook.store.batch import Claim, Claimed, Row, Session
from oncehook.store.deliveries import JOB_COLUMNS

_WHILE_LOCKED = 20  # how soon to look again at due work that another node is about to take
_CLAIMABLE = "d.state = 'pending' AND d.destination = wanted.destination AND NOT d.blocked"


def _claiming(choice: str) -> str:
    return f"""
    WITH wanted AS (
        SELECT * FROM unnest($1::text[], $2::bigint[], $3::bigint[]) AS asked (destination, count, size)
        WHERE NOT EXISTS (SELECT FROM pauses WHERE destination = asked.destination)
    ), due AS MATERIALIZED (
        SELECT d.id, row_number() OVER queue AS place,
            sum(octet_length(e.body)) OVER queue - octet_length(e.body) < wanted.size AS fits
        FROM wanted, LATERAL (
            SELECT id, event_id, due_at FROM deliveries d WHERE {_CLAIMABLE} AND d.due_at <= $4 {choice}
            LIMIT wanted.count FOR UPDATE SKIP LOCKED
        ) d JOIN events e ON e.id = d.event_id
        WINDOW queue AS (PARTITION BY wanted.destination ORDER BY d.due_at, d.id ROWS UNBOUNDED PRECEDING)
    ), started AS (
        UPDATE deliveries d SET state = 'running', claim = $5, due_at = $4, attempts = attempts + 1
        FROM due WHERE d.id = due.id AND due.fits RETURNING d.*, due.place
    ), next AS MATERIALIZED (
        SELECT destination, (
            SELECT due_at FROM deliveries d WHERE {_CLAIMABLE} AND id NOT IN (SELECT id FROM started)
            ORDER BY due_at LIMIT 1
        ) AS due_at FROM wanted
    )
    SELECT next.due_at, d.place, d.id, d.claim, next.destination, d.attempts, {JOB_COLUMNS}, e.body
    FROM next LEFT JOIN started d USING (destination) LEFT JOIN events e ON e.id = d.event_id
    """


_OLDEST_DUE = _claiming("ORDER BY due_at, id")
_NEWEST_UNTRIED = _claiming("AND attempts = 0 ORDER BY due_at DESC, id DESC")
_UNDO = """
    UPDATE deliveries d SET state = 'pending', claim = NULL, attempts = attempts - 1,
        due_at = least(due_at, (SELECT received_at FROM events WHERE id = d.event_id))
    WHERE state = 'running' AND claim = ANY($1)
"""
_ORPHANS = f"""
    SELECT d.id, d.claim, d.destination, d.attempts, {JOB_COLUMNS}, ''::bytea
    FROM deliveries d JOIN events e ON e.id = d.event_id
    WHERE d.state = 'running' AND d.claim >> 32 NOT IN (SELECT id FROM nodes)
"""


def token(node: int, number: int) -> int:
    return node << 32 | number % 2**32


async def take(session: Session, claims: Sequence[Claim], token: int, now: Millis) -> dict[str, Claimed]:
    found = await _take(session, _NEWEST_UNTRIED, [each for each in claims if each.untried_first], token, now)
    rest = [each for each in claims if not (each.untried_first and found[each.destination].jobs)]
    return found | await _take(session, _OLDEST_DUE, rest, token, now)


async def _take(session: Session, sql: str, claims: Sequence[Claim], token: int, now: Millis) -> dict[str, Claimed]:
    found = {each.destination: Claimed([], None) for each in claims}
    if not claims:
        return found
    wanted = zip(*[(each.destination, each.count, each.size) for each in claims], strict=True)
    # Sorted here, as the server would spill the bodies to disk for it.
    for row in sorted(await session.fetch(sql, *wanted, now, token), key=lambda row: row[1] or 0):
        claimed = found[row[4]]
        claimed.next_due = row[0]
        if row[1]:
            claimed.jobs.append(_job(row[2:]))
    for claimed in found.values():
        if not claimed.jobs and claimed.next_due is not None and claimed.next_due <= now:
            claimed.next_due = now + _WHILE_LOCKED
    return found


async def undo(session: Session, tokens: Collection[int]) -> None:
    """Put back what was claimed by commits whose answer never came, since nothing was started for them."""
    await session.fetch(_UNDO, list(tokens))


async def orphans(session: Session) -> list[Job]:
    return [_job(row) for row in await session.fetch(_ORPHANS)]


def _job(row: Row) -> Job:
    job = Job(*row)
    job.own_refusal, job.awaits_report = int(job.own_refusal), int(job.awaits_report)  # workers take only integers
    return job
