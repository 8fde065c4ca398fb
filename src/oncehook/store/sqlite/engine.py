"""The SQLite store: one writer for group commits, and connections of their own for everything else."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

import apsw

from oncehook.model import Job, Millis
from oncehook.store import deliveries
from oncehook.store.base import Store, StoreUnavailable, not_ready
from oncehook.store.batch import Admission, Arrival, Batch, Operation, Session, T, Written
from oncehook.store.sqlite import file
from oncehook.store.sqlite.checkpoints import Checkpoints
from oncehook.store.sqlite.session import SqliteSession, run_to_end
from oncehook.store.sqlite.thread import WriterThread
from oncehook.store.sqlite.writes import accept, write_batch

_LOCK_WAIT_SECONDS = 5
_WATCH_SECONDS = 0.2
_MOST_BYTES_ON_LOOP = 1_000_000
_MOST_EVENTS_ON_LOOP = 500
_OUR_FAULTS = (apsw.SQLError, apsw.ConstraintError, apsw.TooBigError)  # repeating these would stop every commit
_ORPHANS = f"""
    SELECT d.id, d.claim, d.destination, d.attempts, {deliveries.JOB_COLUMNS}, x''
    FROM deliveries d JOIN events e ON e.id = d.event_id WHERE d.state = 'running' AND d.state <> 'delivered'
"""


class SqliteStore(Store):
    def __init__(self, path: Path, *, serving: bool) -> None:
        self.path = path
        self._orphans: list[Job] = []
        self._idle: list[apsw.Connection] = []
        self._committing = False
        self._data_version = 0
        with contextlib.ExitStack() as opened:
            try:
                self._open(opened, serving)
            except (apsw.Error, OSError) as error:
                raise StoreUnavailable(f"Cannot open the store {path}: {error}") from None
            self._opened = opened.pop_all()

    def _open(self, opened: contextlib.ExitStack, serving: bool) -> None:
        version = file.version_of(self.path)
        if serving:
            opened.callback(os.close, file.lock_for_serving(self.path))
            opened.callback(os.close, descriptor := os.open(self.path, os.O_RDONLY))
        elif version < file.VERSION:
            raise not_ready(str(self.path), version)
        self._writer = opened.enter_context(contextlib.closing(file.connect(self.path)))
        if serving:
            file.migrate(self._writer)
            self._checkpoints = Checkpoints(self.path, self._writer, descriptor)
            opened.callback(self._checkpoints.close)
            # Only one server has the file, so whatever is running now belongs to a dead one.
            self._orphans = [Job(*row) for row in self._writer.execute(_ORPHANS)]
        self._thread = opened.enter_context(contextlib.closing(WriterThread()))
        self.id, self.digest_key = self._writer.execute("SELECT id, digest_key FROM store").get
        self._writer.pragma("cache_size", -8000)  # a larger one is slower, as many a commit scans all of it
        self._writer.pragma("journal_size_limit", 64 * 1024**2)
        self._writer.config(apsw.SQLITE_DBCONFIG_ENABLE_QPSG, 1)  # or a bound LIMIT has its query compiled anew
        self._writer.set_busy_timeout(0)  # the event loop never waits for the lock
        self._session = SqliteSession(self._writer)

    async def write(self, batch: Batch) -> Written:
        # Small batches run on the loop, which saves handing the interpreter lock back and forth for every row.
        # The sync always runs in the thread, and the next batch gathers meanwhile.
        light = (
            len(batch.arrivals) <= _MOST_EVENTS_ON_LOOP
            and sum([len(each.event.body) for each in batch.arrivals]) <= _MOST_BYTES_ON_LOOP
        )
        self._committing = True
        try:
            try:
                self._writer.execute("BEGIN IMMEDIATE")
            except apsw.BusyError:
                await self._thread.run(lambda: _begin_writing(self._writer))
            self._look_for_changes()
            work = write_batch(self._session, batch)
            written = await work if light else await self._thread.run(lambda: run_to_end(work))
            await self._thread.run(self._commit)
        except Exception as error:
            await self._thread.run(self._recover)
            if isinstance(error, apsw.Error) and not isinstance(error, _OUR_FAULTS):
                raise StoreUnavailable(f"The store cannot write: {error}") from error
            raise
        finally:
            self._committing = False
        return written

    def _commit(self) -> None:
        self._writer.execute("COMMIT")
        self._checkpoints.after_commit()

    def _recover(self) -> None:
        with contextlib.suppress(apsw.Error):
            if self._writer.in_transaction:
                self._writer.execute("ROLLBACK")
            # If it was the log that could not grow, emptying it into the database makes room.
            self._writer.wal_checkpoint()

    async def read(self, operation: Operation[T]) -> T:
        return await asyncio.to_thread(self._transact, operation, writing=False)

    async def change(self, operation: Operation[T]) -> T:
        return await asyncio.to_thread(self._transact, operation, writing=True)

    async def accept(self, session: Session, arrivals: Sequence[Arrival], now: Millis) -> list[Admission]:
        assert isinstance(session, SqliteSession)
        return await accept(session, arrivals, now)

    def _transact(self, operation: Operation[T], *, writing: bool) -> T:
        try:
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = file.connect(self.path)
            try:
                if writing:
                    _begin_writing(connection)
                else:
                    connection.execute("BEGIN")
                result = run_to_end(operation(SqliteSession(connection)))
                connection.execute("COMMIT")
            except BaseException:
                connection.close(force=True)
                raise
        except apsw.Error as error:
            raise StoreUnavailable(f"The store cannot {'write' if writing else 'read'}: {error}") from error
        self._idle.append(connection)
        return result

    async def changes(self) -> AsyncIterator[None]:
        seen = None
        while True:
            if not self._committing:  # a busy writer is never free, and looks by itself
                with contextlib.suppress(apsw.Error):
                    self._look_for_changes()
            if seen != (seen := self._data_version):
                yield None
            await asyncio.sleep(_WATCH_SECONDS)

    def _look_for_changes(self) -> None:
        """The writer's own commits leave its data_version alone, so only it can tell those of others."""
        self._data_version = self._writer.execute("PRAGMA data_version").get

    async def orphans(self) -> AsyncIterator[list[Job]]:
        jobs, self._orphans = self._orphans, []
        yield jobs

    async def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
        self._opened.close()


def _begin_writing(connection: apsw.Connection) -> None:
    """Ask for the lock often: a busy server frees it only for moments, which SQLite's own back-off would miss."""
    deadline = time.monotonic() + _LOCK_WAIT_SECONDS
    usual_wait = connection.pragma("busy_timeout")
    connection.set_busy_timeout(0)
    try:
        while True:
            try:
                connection.execute("BEGIN IMMEDIATE")
            except apsw.BusyError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.0002)
            else:
                return
    finally:
        connection.set_busy_timeout(usual_wait)
