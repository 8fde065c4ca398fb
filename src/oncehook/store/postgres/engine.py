"""The PostgreSQL store, which any number of nodes share."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Collection, Sequence
from typing import Self

from oncehook.model import Clock, Job, Millis, wall_clock
from oncehook.store import deliveries
from oncehook.store.base import Node, Store, StoreUnavailable, not_ready
from oncehook.store.batch import Admission, Arrival, Batch, Claimed, Operation, Session, T, Written
from oncehook.store.fresh import FreshClaims
from oncehook.store.postgres import claims, keys, locks, schema
from oncehook.store.postgres.clock import DatabaseClock
from oncehook.store.postgres.hints import Hints, tell_everyone
from oncehook.store.postgres.lease import LEASE, Lease, live_nodes
from oncehook.store.postgres.pool import Pool
from oncehook.store.postgres.session import PostgresSession

_MOST_READERS = 4
_SLOWEST_UPLOAD = 5 * 1024**2  # bytes a second
_LONGEST_WRITE_SECONDS = 60
_UNTIL_LEASED = 200


class PostgresStore(Store):
    shared = True

    def __init__(self, url: str, *, lease: Millis = LEASE, local_clock: Clock = wall_clock) -> None:
        self._url, self._lease_span = url, lease
        self._writer, self._others = Pool(url), Pool(url, _MOST_READERS)
        self._clock = DatabaseClock(local_clock)
        self._lease: Lease | None = None
        self._hints: Hints | None = None
        self._claims_made = itertools.count()
        self._in_doubt: set[int] = set()  # tokens of claims that may have committed though their write failed

    async def open(self, role: str | None) -> Self:
        """With a role it serves: it migrates the store and joins its nodes."""
        try:
            version = await self.read(schema.version_of)
            if role:
                await self.read(schema.check_server)
            if version < schema.VERSION:
                if not role:
                    raise not_ready("in PostgreSQL", version)
                await self._others.transact(locks.begin(locks.ALONE), schema.migrate)
            await self.read(self._learn)
            if role:
                lease = Lease(self._url, role, self._clock, self._lease_span, self._drop_connections)
                await lease.start()
                self._lease, self._hints = lease, Hints(self._url)
        except BaseException:
            self._drop_connections()
            raise
        return self

    async def _learn(self, session: Session) -> None:
        [(self.id, self.digest_key)] = await session.fetch("SELECT id, digest_key FROM store")
        await self._clock.adjust(session)

    def clock(self) -> Millis:
        return self._clock()

    async def write(self, batch: Batch) -> Written:
        lease, hints = self._lease, self._hints
        assert lease and hints, "only a server writes batches"
        node, start_by = self._node(), lease.good_until
        token = self.new_claim() if batch.claims and wall_clock() < start_by else None
        in_doubt = list(self._in_doubt)

        async def work(session: Session) -> Written:
            assert isinstance(session, PostgresSession)
            if in_doubt:
                await claims.undo(session, in_doubt)
            results = [await operation(session) for operation in batch.operations]
            fenced = await deliveries.finish(session, batch.finishes) if batch.finishes else ()
            fresh = None if token is None else FreshClaims(batch.claims, token, batch.now)
            admissions = await keys.accept(session, batch.arrivals, batch.now, fresh) if batch.arrivals else []
            if token is None or fresh is None:
                claimed = [Claimed([], batch.now + _UNTIL_LEASED) for _ in batch.claims]
                return Written(results, admissions, claimed, fenced)
            from_store = [each for each in batch.claims if not each.caught_up]
            found = fresh.claimed | await claims.take(session, from_store, token, batch.now)
            if any(each.jobs for each in found.values()):
                self._in_doubt.add(token)
            return Written(results, admissions, [found[each.destination] for each in batch.claims], fenced)

        upload_seconds = sum([len(each.event.body) for each in batch.arrivals]) // _SLOWEST_UPLOAD
        # Going alone waits out a transaction in doubt, which the server may still be committing.
        needed = locks.ALONE if in_doubt else locks.needed_by(batch)
        begin = locks.begin(needed, node=node, fixed=True, stall_seconds=locks.STALL_SECONDS + upload_seconds)
        written = await self._writer.transact(begin, work, _LONGEST_WRITE_SECONDS + upload_seconds)
        self._in_doubt.clear()
        for claimed in written.claimed:
            for job in claimed.jobs:
                job.start_by = start_by
        if lease.nodes > 1:
            hints.tell(_left_for_others(batch, written))
        return written

    def _node(self) -> int:
        """Fails at once while the database is known to be away."""
        if self._lease and self._lease.trouble:
            raise StoreUnavailable(self._lease.trouble)
        return self._lease.node if self._lease else 0

    async def read(self, operation: Operation[T]) -> T:
        self._node()
        return await self._others.transact(locks.READ, operation)

    async def change(self, operation: Operation[T]) -> T:
        async def work(session: Session) -> T:
            result = await operation(session)
            await tell_everyone(session)
            return result

        return await self._others.transact(locks.begin(locks.ALONE, node=self._node()), work)

    async def sweep(self, operation: Operation[T]) -> T:
        return await self._others.transact(locks.begin(locks.SWEEPING, node=self._node()), operation)

    async def accept(self, session: Session, arrivals: Sequence[Arrival], now: Millis) -> list[Admission]:
        assert isinstance(session, PostgresSession)
        return await keys.accept(session, arrivals, now)

    def changes(self) -> AsyncIterator[Collection[str] | None]:
        assert self._hints
        return self._hints.listen()

    async def orphans(self) -> AsyncIterator[list[Job]]:
        """Only the oldest delivering node looks. The jobs keep their tokens, so the first finish of each counts."""
        lease, told = self._lease, set[tuple[int, int]]()
        assert lease
        while True:
            if lease.delivering[:1] == [lease.node]:
                try:
                    jobs = await self.read(claims.orphans)
                except StoreUnavailable:
                    pass
                else:
                    if fresh := [job for job in jobs if (job.id, job.claim) not in told]:
                        yield fresh
                    told = {(job.id, job.claim) for job in jobs}
            await asyncio.sleep(lease.beat_seconds)

    async def nodes(self) -> list[Node]:
        return await self.read(lambda session: live_nodes(session, self._lease_span))

    def new_claim(self) -> int:
        return claims.token(self._lease.node if self._lease else 0, next(self._claims_made))

    def share_of(self, total: int) -> int:
        if not self._lease or self._lease.node not in self._lease.delivering:
            return 0
        each, spare = divmod(total, len(self._lease.delivering))
        return each + (self._lease.delivering.index(self._lease.node) < spare)

    def stop_delivering(self) -> None:
        if self._lease:
            self._lease.role = "intake"

    async def lease_lost(self) -> None:
        assert self._lease
        await self._lease.lost.wait()
        self._lease.lost.clear()

    def _drop_connections(self) -> None:
        self._writer.drop()
        self._others.drop()

    async def close(self) -> None:
        if self._lease and self._hints:
            await self._hints.close()
            await self._lease.end()
        self._drop_connections()


def _left_for_others(batch: Batch, written: Written) -> set[str]:
    """The destinations that a batch may have given work, unless it took all of that itself."""
    touched = {route.destination for arrival in batch.arrivals for route in arrival.routes}
    touched.update([each.job.destination for each in batch.finishes if each.job.order_key])
    for claim, claimed in zip(batch.claims, written.claimed, strict=True):
        if claimed.next_due is None:
            touched.discard(claim.destination)
    return touched
