"""Runs one destination's jobs, no more at once than its concurrency."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable

from oncehook.background import Background
from oncehook.delivery.destinations.base import Target, bounded
from oncehook.model import Clock, Job, Outcome, Result, Tag, wall_clock
from oncehook.notation.secrets import Scrubber
from oncehook.notation.templates import TemplateFailed

log = logging.getLogger(__name__)
_LONGEST_QUEUEING_SECONDS = 0.25
_SETBACKS = (Outcome.UNKNOWN, Outcome.UNREACHABLE)


class Runner:
    def __init__(self, report: Callable[[Tag, Result], None], clock: Clock) -> None:
        self._report = report
        self._clock = clock
        self._queue: deque[Job] = deque()
        self._background = Background()
        self._busy = 0
        self._stalled: asyncio.TimerHandle | None = None
        self._retired: list[Target] = []
        self._target: Target | None = None

    def configure(self, target: Target, concurrency: int, scrubber: Scrubber) -> None:
        """Attempts under way finish on the old target, and count towards the new concurrency."""
        self.retire()
        self._target, self._concurrency, self._scrubber = target, concurrency, scrubber

    def retire(self) -> None:
        """Close the target once the jobs in hand have ended."""
        if self._target:
            self._retired.append(self._target)
            self._background.start(self._close_retired())

    @property
    def target(self) -> Target:
        assert self._target
        return self._target

    def run(self, jobs: list[Job]) -> None:
        self._queue += jobs
        starting = max(0, min(self._concurrency - self._busy, len(self._queue)))
        for _ in range(starting):
            self._busy += 1
            self._background.start(self._work(self._queue.popleft()))
        if self._queue and not self._stalled:
            self._watch(self._queue[-1])

    def hand_back(self) -> None:
        """Return the jobs that have not started, so that a hang or a crash cannot put them in doubt."""
        while self._queue:
            self._report(self._queue.popleft().tag, Result(Outcome.UNSTARTED))

    def _watch(self, job: Job) -> None:
        self._stalled = asyncio.get_running_loop().call_later(_LONGEST_QUEUEING_SECONDS, self._check_progress, job)

    def _check_progress(self, watched: Job) -> None:
        self._stalled = None
        if any(job is watched for job in self._queue):
            self.hand_back()
        elif self._queue:
            self._watch(self._queue[-1])

    async def _work(self, job: Job) -> None:
        while True:
            started_at = self._clock()
            try:
                lapsed = job.start_by is not None and wall_clock() > job.start_by
                result = Result(Outcome.UNSTARTED) if lapsed else await self.target.attempt(job)
            except TemplateFailed as error:
                result = Result(Outcome.HOPELESS, f"a template failed, so nothing was sent: {error}")
            except Exception as error:
                log.exception("An attempt at %s broke.", job.destination)
                result = Result(Outcome.UNKNOWN, f"oncehook broke during the attempt: {type(error).__name__}: {error}")
            result.started_at, result.duration = started_at, self._clock() - started_at
            self._report(job.tag, bounded(result, self._scrubber))
            if result.outcome in _SETBACKS:
                self.hand_back()
            if not self._queue or self._busy > self._concurrency:
                break
            job = self._queue.popleft()
        self._busy -= 1
        await self._close_retired()

    async def _close_retired(self) -> None:
        while self._retired and not self._busy:
            await self._retired.pop().close()

    async def close(self) -> None:
        for target in (*self._retired, self.target):
            await target.close()
