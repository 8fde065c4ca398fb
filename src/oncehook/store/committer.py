"""Group commit: whatever arrives during one sync goes into the next transaction, with no timer."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from oncehook.model import Clock
from oncehook.store.base import Store, StoreUnavailable
from oncehook.store.batch import Admission, Arrival, Batch, Finish, Operation, Session, T, Written

log = logging.getLogger(__name__)
_RETRY_SECONDS = 0.5

_Senders = list[tuple[asyncio.Future[list[Admission]], int]]  # each with the number of its arrivals
Observer = Callable[[Batch, Written], None]


class Planner(Protocol):
    def plan(self, batch: Batch) -> None:
        """Add claims to a batch that is about to be written."""

    def written(self, batch: Batch, written: Written | None) -> None:
        """Take the claimed jobs. None means that the batch did not commit."""


class Committer:
    def __init__(self, store: Store, clock: Clock) -> None:
        self.planner: Planner | None = None
        self.observers: list[Observer] = []
        self.trouble: str | None = None  # why the store cannot write, while that lasts
        self._store = store
        self._clock = clock
        self._loop = asyncio.get_running_loop()
        self._next = Batch()
        self._senders: _Senders = []
        self._callers: list[asyncio.Future[Any]] = []
        self._wanted = False
        self._resting = False
        self._task: asyncio.Task[None] | None = None

    def accept(self, arrivals: Sequence[Arrival]) -> asyncio.Future[list[Admission]]:
        """Resolves once the arrivals are on disk, together, or fails with StoreUnavailable."""
        future: asyncio.Future[list[Admission]] = self._loop.create_future()
        self._next.arrivals += arrivals
        self._senders.append((future, len(arrivals)))
        self._start()
        return future

    def finish(self, finishes: Sequence[Finish]) -> None:
        """The write is repeated until it commits."""
        self._next.finishes += finishes
        self.wake()

    def perform(self, operation: Operation[T]) -> asyncio.Future[T]:
        """Run a short operation in the next commit. It is repeated while the store is unavailable."""
        future: asyncio.Future[T] = self._loop.create_future()
        self._next.operations.append(operation)
        self._callers.append(future)
        self.wake()
        return future

    def wake(self) -> None:
        """Ask for a commit, so that the planner gets its turn."""
        if not self._resting:
            self._start()

    async def drain(self) -> None:
        """Wait until what was handed in has been written. Only finishes are worth waiting out an outage for."""
        while self._task or self._next.finishes:
            await asyncio.sleep(0.01)

    def _start(self) -> None:
        self._wanted = True
        if self._task is None:
            self._task = self._loop.create_task(self._run())

    async def _run(self) -> None:
        try:
            while self._wanted:
                self._wanted = False
                await self._commit_next()
        finally:
            self._task = None

    async def _commit_next(self) -> None:
        batch, senders, callers = self._next, self._senders, self._callers
        self._next, self._senders, self._callers = Batch(), [], []
        batch.now = self._clock()
        if self.planner:
            self.planner.plan(batch)
        if not (batch.arrivals or batch.finishes or batch.claims or batch.operations):
            return
        try:
            written = await self._store.write(batch)
        except Exception as error:
            self._fail(batch, senders, callers, error)
            return
        self._answer(senders, written.admissions)
        for caller, result in zip(callers, written.results, strict=True):
            if not caller.done():
                caller.set_result(result)
        if self.planner:
            self.planner.written(batch, written)
        if self.trouble and (batch.arrivals or batch.finishes or _try_writing in batch.operations):
            self.trouble = None
            log.warning("The store writes again.")
        if fenced := set(written.fenced):
            batch.finishes = [each for n, each in enumerate(batch.finishes) if n not in fenced]
        self.tell(batch, written)

    def tell(self, batch: Batch, written: Written) -> None:
        """Let the observers know what is on disk."""
        for observe in self.observers:
            try:
                observe(batch, written)
            except Exception:
                log.exception("An observer of commits failed.")

    def _answer(self, senders: _Senders, admissions: list[Admission], first: int = 0, start: int = 0) -> None:
        """A remote store gets its turn between slices, so that its next commit goes on while these are answered."""
        last = first + (max(2, len(senders) // 12) if self._store.shared else len(senders))
        for future, count in senders[first:last]:
            if not future.done():
                future.set_result(admissions[start : start + count])
            start += count
        if last < len(senders):
            self._loop.call_soon(self._answer, senders, admissions, last, start)

    def _fail(
        self,
        batch: Batch,
        senders: _Senders,
        callers: list[asyncio.Future[Any]],
        error: Exception,
    ) -> None:
        expected = isinstance(error, StoreUnavailable)
        if self.trouble != str(error):
            self.trouble = str(error)
            log.error("%s. Senders get 503 until that is mended.", error, exc_info=None if expected else error)
        refused: list[asyncio.Future[Any]] = [future for future, _ in senders]
        self._next.finishes[:0] = batch.finishes
        if expected:
            self._next.operations[:0] = batch.operations
            self._callers[:0] = callers
        else:
            refused += callers
        for future in refused:
            if not future.done():
                future.set_exception(StoreUnavailable(str(error)))
        # Only senders may ask for a commit for a while, so that a broken store is not hammered.
        if not self._resting:
            self._resting = True
            self._loop.call_later(_RETRY_SECONDS, self._end_rest)
        if self.planner:
            self.planner.written(batch, None)

    def _end_rest(self) -> None:
        self._resting = False
        # A load balancer sends nothing to a node in trouble, so it has to find out by itself when that is over.
        if self.trouble and _try_writing not in self._next.operations:
            self.perform(_try_writing).add_done_callback(asyncio.Future.exception)
        self._start()


async def _try_writing(session: Session) -> None:
    await session.fetch("INSERT INTO pauses VALUES ('', 0) ON CONFLICT DO NOTHING")
    await session.fetch("DELETE FROM pauses WHERE destination = ''")
