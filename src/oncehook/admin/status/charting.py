"""Once a second, adds the growth of this process's counters to the store's tallies, which the charts show."""

import asyncio
import contextlib
import functools
from collections import Counter
from collections.abc import AsyncIterator, Mapping

from oncehook.admin.status.counters import Counters, counters_of
from oncehook.gateway import Gateway
from oncehook.model import Outcome, State
from oncehook.store import StoreUnavailable, tallies

NO_SOURCE = ""
_FLUSH_SECONDS = 1
_LAST_FLUSH_SECONDS = 2


class Increments:
    """Turns running totals into what is new, by measure and name.

    A source has accepted, duplicate, conflict and rejected. A destination has delivered, failed and held (how
    deliveries ended), retried (other attempts), and for the delivered ones the sums attempt_ms and wait_ms.
    """

    def __init__(self, counters: Counters, rejected: Mapping[str | None, int]) -> None:
        self._counters, self._rejected = counters, rejected
        self._taken: Counter[tuple[str, str]] = Counter()

    def take(self) -> tallies.Counts:
        """What has been counted since the last call."""
        totals = Counter({(str(novelty), source): n for (source, novelty), n in self._counters.arrivals.items()})
        totals.update({("rejected", source or NO_SOURCE): n for source, n in self._rejected.items()})
        totals.update({("wait_ms", destination): n for destination, n in self._counters.waited.items()})
        for (destination, outcome, state), (*attempts, duration) in self._counters.attempts.items():
            if state in (State.DELIVERED, State.FAILED, State.HELD):
                totals[str(state), destination] += sum(attempts)
            elif outcome is not Outcome.DONE:  # which is a workflow that took it, and will report back
                totals["retried", destination] += sum(attempts)
            if state is State.DELIVERED:
                totals["attempt_ms", destination] += duration
        fresh, self._taken = totals - self._taken, totals
        return fresh


@contextlib.asynccontextmanager
async def recording(gateway: Gateway) -> AsyncIterator[None]:
    increments = Increments(counters_of(gateway), gateway.intake.rejections.counts)

    async def flush() -> None:
        if not gateway.committer.trouble and (counts := increments.take()):
            with contextlib.suppress(StoreUnavailable):
                await gateway.committer.perform(functools.partial(tallies.add, counts=counts, now=gateway.clock()))

    async def keep_flushing() -> None:
        while True:
            await asyncio.sleep(_FLUSH_SECONDS)
            await flush()

    task = asyncio.create_task(keep_flushing())
    try:
        yield
    finally:
        task.cancel()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(flush(), _LAST_FLUSH_SECONDS)
