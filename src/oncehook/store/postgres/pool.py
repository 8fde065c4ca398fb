"""Connections and transactions. Nothing outlives a transaction on the server, so that PgBouncer can stand between."""

import asyncio
from decimal import Decimal

import asyncpg
from asyncpg import exceptions

from oncehook.store.base import StoreUnavailable
from oncehook.store.batch import Operation, T
from oncehook.store.postgres.dialing import Dialer
from oncehook.store.postgres.session import PostgresSession

CONNECT_SECONDS = 4
FAILURES = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, exceptions.InternalClientError)
_BEGIN_SECONDS = 15  # longer than any wait for a lock
_MOST_TRIES = 3
_PASSING = (
    *(ConnectionError, exceptions.PostgresConnectionError, exceptions.AdminShutdownError),
    *(exceptions.TransactionRollbackError, exceptions.IdleInTransactionSessionTimeoutError),
)
# Faults of the work itself, which no amount of waiting mends.
_FAULTS = (exceptions.DataError, exceptions.IntegrityConstraintViolationError, exceptions.SyntaxOrAccessError)


class Pool:
    """Connections that are made when needed, and dropped at any sign of trouble."""

    def __init__(self, url: str, size: int = 1) -> None:
        self._dialer = Dialer(url, "server.store")
        self._turns = asyncio.Semaphore(size)
        self._idle: list[asyncpg.Connection] = []
        self._busy: set[asyncpg.Connection] = set()
        self._drops = 0

    @property
    def behind_pooler(self) -> bool:
        return self._dialer.behind_pooler

    async def transact(self, begin: str, operation: Operation[T], seconds: float | None = None) -> T:
        """`begin` opens the transaction. One that was cut off before its COMMIT is run again."""
        drops = self._drops
        try:
            async with asyncio.timeout(seconds), self._turns:
                for tries_left in reversed(range(_MOST_TRIES)):
                    connection = self._idle.pop() if self._idle else await self.connect()
                    self._busy.add(connection)
                    committing = False
                    try:
                        await connection.execute(begin, timeout=_BEGIN_SECONDS)
                        session = PostgresSession(connection)
                        result = await operation(session)
                        await session.flush()
                        committing = True
                        await connection.execute("COMMIT")
                    except BaseException as error:
                        cut = isinstance(error, _PASSING) or (isinstance(error, FAILURES) and connection.is_closed())
                        connection.terminate()
                        if committing or not cut or not tries_left or drops != self._drops:
                            raise
                        self._drop_idle()  # they have probably gone the same way
                    else:
                        self._idle.append(connection)
                        break
                    finally:
                        self._busy.discard(connection)
        except FAILURES as error:
            if isinstance(error, _FAULTS) and not isinstance(error, exceptions.InsufficientPrivilegeError):
                raise
            raise unavailable(error) from None
        return result

    async def connect(self) -> asyncpg.Connection:
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                connection = await self._dialer.connect()
        except FAILURES as error:
            raise unavailable(error) from None
        # Sums come back as plain numbers, as they do from SQLite. For a built-in type this asks the server nothing.
        await connection.set_type_codec("numeric", schema="pg_catalog", encoder=str, decoder=_number)
        return connection

    def _drop_idle(self) -> None:
        while self._idle:
            self._idle.pop().terminate()

    def drop(self) -> None:
        """End every connection, which fails the transactions that wait on them."""
        self._drops += 1
        self._drop_idle()
        for connection in self._busy:
            connection.terminate()


def unavailable(error: Exception) -> StoreUnavailable:
    reason = str(error).partition("\n")[0].rstrip(".") or "it did not answer in time"
    return StoreUnavailable(f"The PostgreSQL store is unavailable: {reason}")


def _number(text: str) -> int | float:
    number = Decimal(text)
    return int(number) if number == number.to_integral_value() else float(number)
