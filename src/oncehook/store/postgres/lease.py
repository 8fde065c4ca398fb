"""A node's row in `nodes`. Renewing it renews all of the node's claims; whoever finds it stale deletes it."""

import asyncio
import logging
import os
import socket
import time
from collections.abc import Callable

from oncehook.model import Millis, wall_clock
from oncehook.store.base import Node, StoreUnavailable
from oncehook.store.batch import Session
from oncehook.store.postgres import locks
from oncehook.store.postgres.clock import NOW, DatabaseClock
from oncehook.store.postgres.pool import CONNECT_SECONDS, Pool

log = logging.getLogger(__name__)

LEASE = 10_000
_BEATS_IN_LEASE = 10
_RETRY_SECONDS = 0.25

_JOIN = f"INSERT INTO nodes (name, role, started_at, seen_at) VALUES ($1, $2, $3, {NOW}) RETURNING id"
_RENEW = f"UPDATE nodes SET seen_at = {NOW}, role = $3 WHERE id = $1 AND name = $2 RETURNING id"
_REAP = f"DELETE FROM nodes WHERE id IN (SELECT id FROM nodes WHERE seen_at < {NOW} - $1 FOR UPDATE SKIP LOCKED)"
_DELIVERING = f"""
    SELECT array_agg(id ORDER BY id) FILTER (WHERE role <> 'intake'), count(*),
        array_agg(id) FILTER (WHERE seen_at < {NOW} - {locks.STALL_SECONDS * 1000})
    FROM nodes
"""
# The server's own time-out misses a client that froze halfway through a statement, or through reading its answer.
_END_TRANSACTIONS = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = session_user AND application_name = ANY($1)
        AND xact_start IS NOT NULL AND wait_event_type = 'Client'
"""


class Lease:
    def __init__(self, url: str, role: str, clock: DatabaseClock, span: Millis, on_trouble: Callable[[], None]) -> None:
        self.node = 0  # 0 while it has no row
        self.good_until: Millis = 0  # by this machine's clock, which the workers share
        self.trouble: str | None = None  # why the database cannot be reached, while that lasts
        self.delivering: list[int] = []
        self.nodes = 0
        self.beat_seconds = span / _BEATS_IN_LEASE / 1000
        self.lost = asyncio.Event()
        self._pool = Pool(url)
        self._name = f"{socket.gethostname()}:{os.getpid()}"
        self.role, self._clock, self._span, self._on_trouble = role, clock, span, on_trouble
        self._started_at = clock()
        self._in_touch_since = self._renewed_at = 0.0

    async def start(self) -> None:
        await self._beat()
        self._keeper = asyncio.create_task(self._keep())

    async def _keep(self) -> None:
        while True:
            await asyncio.sleep(_RETRY_SECONDS if self.trouble else self.beat_seconds)
            began = time.monotonic()
            try:
                await self._beat()
                self.trouble = None
            except Exception as error:
                if time.monotonic() - began > CONNECT_SECONDS + 1:
                    continue  # it was this process that stood still
                self.trouble = str(error)
                self._on_trouble()

    async def _beat(self) -> None:
        sent_at, began = wall_clock(), time.monotonic()
        if self.trouble or began - self._renewed_at > self._span / 2000:
            self._in_touch_since = began
        # After an outage every lease looks stale, so the others get time to come back before they are judged.
        judging = began - self._in_touch_since >= self._span / 2000
        begin = locks.begin(locks.NO_LOCK, node=self.node)
        node = await self._pool.transact(begin, lambda session: self._renew(session, judging), CONNECT_SECONDS)
        self._renewed_at = began
        if self.node and not node:
            log.error("This node was silent for too long, and others have taken over its attempts. It joins anew.")
            self.lost.set()
        self.node = node
        self.good_until = sent_at + self._span - self._span // _BEATS_IN_LEASE if node else 0

    async def _renew(self, session: Session, judging: bool) -> int:
        await self._clock.adjust(session)
        if self.node:
            own = await session.fetch(_RENEW, self.node, self._name, self.role)
        else:
            own = await session.fetch(_JOIN, self._name, self.role, self._started_at)
        [(delivering, self.nodes, silent)] = await session.fetch(_DELIVERING)
        self.delivering = delivering or []
        if silent:
            await session.fetch(_END_TRANSACTIONS, [locks.writer_name(each) for each in silent])
        if judging:
            await session.fetch(_REAP, self._span)
        return int(own[0][0]) if own else 0

    async def end(self) -> None:
        self._keeper.cancel()
        await asyncio.wait([self._keeper])
        try:
            await self._pool.transact(locks.begin(locks.NO_LOCK), self._leave, CONNECT_SECONDS)
        except StoreUnavailable:
            pass  # it lapses by itself
        finally:
            self._pool.drop()

    async def _leave(self, session: Session) -> None:
        await session.fetch("DELETE FROM nodes WHERE id = $1 AND name = $2", self.node, self._name)


async def live_nodes(session: Session, span: Millis = LEASE) -> list[Node]:
    sql = f"SELECT name, role, started_at, seen_at FROM nodes WHERE seen_at >= {NOW} - $1 ORDER BY id"
    return [Node(*row) for row in await session.fetch(sql, span)]
