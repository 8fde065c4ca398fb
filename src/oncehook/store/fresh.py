"""Deliveries that are claimed by the statement that creates them, so that their bodies need no reading back."""

from collections.abc import Collection, Sequence

from oncehook.model import Job, Millis
from oncehook.store.batch import Arrival, Claim, Claimed, Route, Session
from oncehook.store.deliveries import new_idempotency_keys

_ADD_RUNNING = """
    INSERT INTO deliveries (id, event_id, destination, state, due_at, idempotency_key, claim, attempts)
    VALUES ($1, $2, $3, 'running', $4, $5, $6, 1)
"""


class FreshClaims:
    """Serves those of a batch's claims that are `caught_up`. The engine calls `open` before it records arrivals."""

    def __init__(self, claims: Sequence[Claim], token: int, now: Millis) -> None:
        self.claimed = {each.destination: Claimed([], None) for each in claims if each.caught_up}
        self._claims = {each.destination: each for each in claims if each.caught_up}
        self._bytes = dict.fromkeys(self._claims, 0)
        self._token, self._now = token, now

    def most_jobs(self, arrivals: Sequence[Arrival]) -> int:
        wanted = sum([each.count for each in self._claims.values()])
        return wanted and min(wanted, sum([len(each.routes) for each in arrivals]))

    def open(self, delivery_ids: Sequence[int], paused: Collection[str]) -> None:
        """`delivery_ids` holds an unused id for each of `most_jobs`."""
        self._unused = zip(delivery_ids, new_idempotency_keys(len(delivery_ids)), strict=True)
        for name in paused:
            self._claims.pop(name, None)

    def take(self, route: Route, arrival: Arrival, event_id: int, headers: bytes) -> bool:
        """False if the delivery is to be created as pending."""
        name = route.destination
        if (claim := self._claims.get(name)) is None:
            return False
        claimed, event = self.claimed[name], arrival.event
        if route.delay or not route.is_plain or len(claimed.jobs) >= claim.count or self._bytes[name] >= claim.size:
            claimed.next_due = self._now  # an ordinary claim is to sort it out, and no later arrival may overtake it
            del self._claims[name]
            return False
        self._bytes[name] += len(event.body)
        delivery_id, key = next(self._unused)
        claimed.jobs.append(
            Job(
                delivery_id, self._token, name, 1, 0, None, 0, 0, None, None, None, key,
                event_id, arrival.received_at, arrival.source, event.key, event.type, event.query, headers, event.body,
            )
        )  # fmt: skip
        return True

    async def write(self, session: Session) -> None:
        rows = [
            (job.id, job.event_id, name, self._now, job.idempotency_key, job.claim)
            for name, claimed in self.claimed.items()
            for job in claimed.jobs
        ]
        await session.execute_many(_ADD_RUNNING, rows)
