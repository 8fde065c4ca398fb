"""Pruning, in steps so small and so far apart that intake hardly feels them."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from functools import partial

from oncehook.model import Clock, Millis
from oncehook.notation.units import DAY, HOUR, MB, SECOND
from oncehook.store import Store, pruning, runs, tallies
from oncehook.store.batch import Operation, T

RUNS_KEPT = 7 * DAY
ROWS_A_STEP = 250
BYTES_A_STEP = 2 * MB
USUAL_SHARE_OF_TIME = 0.08
SHARE_WHEN_BEHIND = 0.5
_EVENTS_A_READ = 1000
_KEYS_A_READ = 10_000
_OWNERS_A_READ = 50_000
_LONGEST_REST_SECONDS = 5
_LEAST_PATIENCE = 10 * SECOND


def period(keep: Millis) -> Millis:
    """The time between two rounds."""
    return max(SECOND, min(keep // 10, HOUR))


class Round:
    """One pass over the store. `keep` is asked at every step, so that correcting a mistyped setting stops it."""

    def __init__(self, store: Store, clock: Clock, keep: Callable[[], Millis]) -> None:
        self._store, self._clock, self._keep = store, clock, keep
        self._started = clock()

    @property
    def _before(self) -> Millis:
        return self._started - self._keep()

    async def prune_events(self) -> int:
        """Events that have run their course, and rejected requests. Returns how many events went."""
        after = count = 0
        while True:
            before = self._before
            window = await self._read(partial(pruning.events_after, after=after, count=_EVENTS_A_READ, before=before))
            for ids in _portions((event_id, size) for event_id, _, size, may_go in window if may_go):
                count += await self._write(partial(pruning.drop_events, ids=ids, before=self._before))
            # Ids follow time, so a window of young events ends the search, unless a wrong clock dated them.
            now = self._clock()
            if all(before <= received_at <= now for _, received_at, _, _ in window):
                break
            after = window[-1][0]
        after = 0
        while ids := await self._read(partial(pruning.stray_receipts, after=after, count=ROWS_A_STEP)):
            await self._write(partial(pruning.drop_receipts, event_ids=ids))
            after = ids[-1]
        for ids in _portions(await self._read(partial(pruning.old_rejections, before=self._before))):
            await self._write(partial(pruning.drop_rejections, ids=ids))
        return count

    async def prune_keys(self) -> int:
        """Expired keys, and what belongs to no event: steps, actions, tallies and runs. Returns how many keys went."""
        now, count = self._started, 0
        after: bytes | None = b""
        while after is not None:
            expired, after = await self._read(partial(pruning.expired_keys, after=after, count=_KEYS_A_READ, now=now))
            for digests in _even_portions(expired):
                count += await self._write(partial(pruning.drop_keys, digests=digests, now=now))
        while owners := await self._read(partial(pruning.lone_step_owners, before=self._before, count=_OWNERS_A_READ)):
            for some in _even_portions(owners):
                await self._write(partial(pruning.drop_steps, owners=some, before=self._before))
        for ids in _even_portions(await self._read(partial(pruning.old_lone_actions, before=self._before))):
            await self._write(partial(pruning.drop_actions, ids=ids, before=self._before))
        await self._write(partial(tallies.prune, now=now))
        await self._write(partial(runs.prune, before=now - RUNS_KEPT))
        return count

    async def _read(self, operation: Operation[T]) -> T:
        return await self._then_rest(self._store.read(operation))

    async def _write(self, operation: Operation[T]) -> T:
        return await self._then_rest(self._store.sweep(operation))

    async def _then_rest(self, step: Awaitable[T]) -> T:
        """A step takes longer on a busy gateway, and so the rest after it does too."""
        began = time.monotonic()
        result = await step
        # A round that outlasts its period is not keeping up with intake, and the store would grow without end.
        behind = self._clock() - self._started > max(period(self._keep()), _LEAST_PATIENCE)
        share = SHARE_WHEN_BEHIND if behind else USUAL_SHARE_OF_TIME
        await asyncio.sleep(min((time.monotonic() - began) * (1 / share - 1), _LONGEST_REST_SECONDS))
        return result


def _portions(sized: Iterable[tuple[T, int]]) -> Iterator[list[T]]:
    portion: list[T] = []
    weight = 0
    for item, size in sized:
        portion.append(item)
        weight += size
        if len(portion) == ROWS_A_STEP or weight >= BYTES_A_STEP:
            yield portion
            portion, weight = [], 0
    if portion:
        yield portion


def _even_portions(items: Sequence[T]) -> Iterator[list[T]]:
    return _portions((item, 0) for item in items)
