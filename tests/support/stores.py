"""Short ways to put things into a store and to look at it, for either engine."""

import hashlib

from oncehook.model import Event, Keying, Outcome, Result, State
from oncehook.store import actions
from oncehook.store.actions import Deed
from oncehook.store.batch import Arrival, Batch, Claim, Finish, Route, key_digest

NOW = 1_800_000_000_000
DAY = 86_400_000
DEED = Deed("test", "tester", NOW)


def arrival(key, body=b"{}", *, to=("sink",), order=None, at=NOW, keep=DAY, source="orders", keyed=True, **route):
    fingerprint = hashlib.sha256(body).digest()[:8]
    keying = Keying.TEMPLATE if keyed else Keying.NONE
    event = Event(str(key), "order.paid", body, {"content-type": "application/json"}, "a=1", keying, fingerprint, None)
    routes = [Route(name, order_key=order and key_digest("order", order), **route) for name in to]
    digest = key_digest(source, str(key)) if keyed else None
    return Arrival(event, source, digest, at + keep, at, "192.0.2.7", "POST", routes)


async def accept(store, *arrivals, now=NOW):
    return (await store.write(Batch(arrivals=list(arrivals), now=now))).admissions


async def ask(store, count=100, *, destination="sink", size=2**25, now=NOW, **options):
    return (await store.write(Batch(claims=[Claim(destination, count, size, **options)], now=now))).claimed[0]


async def claim(store, count=100, **options):
    return (await ask(store, count, **options)).jobs


def ending(job, state=State.DELIVERED, *, due_at=NOW, outcome=None, **result):
    outcome = outcome or (Outcome.DONE if state is State.DELIVERED else Outcome.FAILED)
    return Finish(job, Result(outcome, started_at=NOW, **result), state, due_at, job.retries_used)


async def finish(store, *jobs, **how):
    await store.write(Batch(finishes=[ending(job, **how) for job in jobs], now=NOW))


async def move(store, ids, start, to):
    return await store.change(lambda session: actions.move(session, ids, [start], to, DEED))


async def rows(store, sql, *values):
    return await store.read(lambda session: session.fetch(sql, *values))


async def states(store):
    return dict(await rows(store, "SELECT e.key, d.state FROM deliveries d JOIN events e ON e.id = d.event_id"))


def keys(jobs):
    return [job.key for job in jobs]
