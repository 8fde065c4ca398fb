"""The SQL destination on the user's PostgreSQL database."""

import asyncio
import contextlib
from collections.abc import Sequence

import asyncpg
from asyncpg import exceptions

from oncehook.delivery.destinations import sql
from oncehook.delivery.destinations.base import Assignment
from oncehook.model import Millis, Problem, Result
from oncehook.notation.templates import to_text
from oncehook.store.postgres.dialing import Dialer

_CONNECT_SECONDS = 10
_MOST_REMEMBERED = 256
# One round trip. The values are oncehook's own: hex digits, a checked name and a number.
_BEGIN = "BEGIN; {}INSERT INTO oncehook_markers VALUES ('{}', '{}', {:d}) ON CONFLICT DO NOTHING"
# "delivered" is recorded next, so the commit must be on disk even if the server is set not to wait for that.
# The server has a time limit of its own, since it does not notice a client that has given up on a lock.
_SETTINGS = "SET LOCAL synchronous_commit = {}; SET LOCAL statement_timeout = {:d}; "
_PRUNE = """
    DELETE FROM oncehook_markers
    WHERE delivery IN (SELECT delivery FROM oncehook_markers WHERE owner = $1 AND received_at < $2 LIMIT 5000)
"""
_OUTAGES = (
    *(OSError, exceptions.PostgresConnectionError, exceptions.InsufficientResourcesError),
    *(exceptions.AdminShutdownError, exceptions.CrashShutdownError, exceptions.CannotConnectNowError),
    exceptions.ReadOnlySQLTransactionError,
)
_ERRORS = (OSError, ValueError, Problem, asyncpg.PostgresError, asyncpg.InterfaceError, exceptions.InternalClientError)


class PostgresTarget(sql.SqlTarget):
    def __init__(self, assignment: Assignment, url: str) -> None:
        super().__init__(assignment)
        self._dialer = Dialer(url, "`database`")
        self._idle: list[asyncpg.Connection] = []  # never more than the destination's concurrency
        self._typed: dict[tuple[str, ...], str] = {}
        self._first_connection = asyncio.Lock()
        self._has_markers = False
        self._settings = ""

    async def apply(self, marker: sql.Marker, statements: list[sql.Statement]) -> Result:
        try:
            connection = await self._connect()
        except _ERRORS as error:
            return sql.unreachable(error)
        try:
            async with asyncio.timeout(self.timeout):
                fresh = await connection.execute(_BEGIN.format(self._settings, *marker)) == "INSERT 0 1"
                counts = [await self._execute(connection, statement) for statement in statements] if fresh else None
                await connection.execute("COMMIT")
        except _ERRORS as error:
            lost = connection.is_closed()
            connection.terminate()  # which rolls back
            self._typed.clear()  # a table may have changed
            self._has_markers = False
            if isinstance(error, TimeoutError | exceptions.QueryCanceledError):
                return sql.timed_out()
            return sql.unreachable(error) if lost or isinstance(error, _OUTAGES) else sql.rolled_back(error)
        self._idle.append(connection)
        return sql.applied(counts)

    async def _execute(self, connection: asyncpg.Connection, statement: sql.Statement) -> int:
        texts, values = statement
        if not values:
            status = await connection.execute(texts[0])
        else:
            query = self._typed.get(tuple(texts)) or await self._with_casts(connection, texts)
            status = await connection.execute(query, *[None if value is None else to_text(value) for value in values])
        count = status.rpartition(" ")[2]
        return int(count) if count.isdecimal() else 0

    async def _with_casts(self, connection: asyncpg.Connection, texts: Sequence[str]) -> str:
        """Values are bound as text and read by PostgreSQL, so "2027-01-31" fits a date and "19.90" a numeric."""

        def joined(casts: Sequence[str]) -> str:
            slots = [f"(${n}{cast})" for n, cast in enumerate(casts, 1)]
            return "".join([text + slot for text, slot in zip(texts, slots, strict=False)]) + texts[-1]

        prepared = await connection.prepare(joined([""] * (len(texts) - 1)), name="")
        oids = [parameter.oid for parameter in prepared.get_parameters()]
        names = await connection.fetch("SELECT format_type(each, -1) FROM unnest($1::oid[]) each", oids)
        if len(self._typed) >= _MOST_REMEMBERED:
            self._typed.clear()
        query = self._typed[tuple(texts)] = joined([f"::text::{name}" for (name,) in names])
        return query

    async def _connect(self) -> asyncpg.Connection:
        while self._idle:
            if not (connection := self._idle.pop()).is_closed():
                return connection
        async with asyncio.timeout(_CONNECT_SECONDS):
            connection = await self._dialer.connect()
        try:
            async with self._first_connection, asyncio.timeout(_CONNECT_SECONDS):
                # Looking first lets a role without the right to create tables use one that was made for it.
                if not (self._has_markers or await connection.fetchval("SELECT to_regclass('oncehook_markers')")):
                    await connection.execute(sql.CREATE_MARKERS)
                self._has_markers = True
                usual = await connection.fetchval("SHOW synchronous_commit")
                millis = min(round(self.timeout * 1000), 2**31 - 1)
                self._settings = _SETTINGS.format("local" if usual == "off" else usual, millis)
        except BaseException:
            connection.terminate()
            raise
        return connection

    async def probe(self) -> bool:
        try:
            (await self._connect()).terminate()
        except _ERRORS:
            return False
        return True

    async def prune(self, before: Millis) -> None:
        with contextlib.suppress(*_ERRORS):
            connection = await self._connect()
            try:
                while await connection.execute(_PRUNE, self.owner, before) != "DELETE 0":
                    pass
            finally:
                await connection.close()

    async def close(self) -> None:
        while self._idle:
            self._idle.pop().terminate()
