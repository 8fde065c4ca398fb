"""A store that is filled by hand, under a clock that the test moves."""

import hashlib

from oncehook.model import Event, Keying, wall_clock
from oncehook.notation.units import DAY
from oncehook.store.batch import Arrival, Route, key_digest


def arrival(key, now, body=b"{}", to=("sink",), keep_key=90 * DAY):
    fingerprint = hashlib.sha256(body).digest()[:8]
    event = Event(key, "order.paid", body, {"x-name": "Ada"}, "name=Ada", Keying.TEMPLATE, fingerprint, None)
    return Arrival(event, "orders", key_digest("orders", key), now + keep_key, now, None, "POST", [*map(Route, to)])


class History:
    def __init__(self, store):
        self.store, self.now = store, wall_clock()

    def clock(self):
        return self.now

    async def sql(self, text, *values):
        return [tuple(row) for row in await self.store.change(lambda session: session.fetch(text, *values))]

    async def admit(self, *arrivals):
        return await self.store.change(lambda session: self.store.accept(session, arrivals, self.now))

    async def send(self, key, **options):
        return (await self.admit(arrival(key, self.now, **options)))[0]

    async def add(self, key, state, **options):
        event_id = (await self.send(key, **options)).event_id
        await self.move(event_id, state)
        return event_id

    async def move(self, event_id, state):
        await self.sql("UPDATE deliveries SET state = $2, due_at = $3 WHERE event_id = $1", event_id, state, self.now)

    async def furnish(self, event_id, said=b'"Ada"'):
        """Give an event one of everything that can hang on it."""
        [(delivery, owner)] = await self.sql("SELECT id, idempotency_key FROM deliveries WHERE event_id = $1", event_id)
        await self.sql(
            "INSERT INTO attempts (delivery_id, number, started_at, duration, outcome, status, explanation, answer) "
            "VALUES ($1, 1, $2, 5, 'done', 200, $3, $4)",
            *(delivery, self.now, said.decode(), said),
        )
        await self.add_step(owner, "invoice", said)
        await self.sql("INSERT INTO answers VALUES ($1, 200, 'text/plain', $2)", event_id, said)
        await self.sql("INSERT INTO receipts VALUES ($1, 2, $2, 'orders', NULL)", event_id, self.now)
        await self.add_action(event_id)

    async def add_step(self, owner, name, result=b"1"):
        sql = "INSERT INTO steps (owner, name, started_at, finished_at, result) VALUES ($1, $2, $3, $3, $4)"
        await self.sql(sql, owner, name, self.now, result)

    async def add_action(self, event_id):
        await self.sql(
            "INSERT INTO actions (at, actor, action, event_id) VALUES ($1, 'x', 'y', $2)", self.now, event_id
        )

    async def keys(self):
        return [key for (key,) in await self.sql("SELECT key FROM events ORDER BY id")]

    async def count(self, table):
        return (await self.sql(f"SELECT count(*) FROM {table}"))[0][0]
