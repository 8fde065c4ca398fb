"""One destination's share of the dispatcher: how much to claim, and when."""

from collections.abc import Callable

from oncehook.config import Destination
from oncehook.delivery.breaker import Breaker, Health
from oncehook.delivery.settling import GOT_THROUGH
from oncehook.model import Job, Millis, Result
from oncehook.pacing import Pacer
from oncehook.store.batch import Claim

MOST_BYTES_IN_FLIGHT = 32 * 1024**2
# A claim takes a commit, so a quick destination would idle between claims. It gets as many extra jobs as it can
# finish in that time. A slow one gets none, since a crash leaves every claimed job in doubt.
LOOKAHEAD = 8
MOST_CLAIMED_AHEAD = 256
_MOST_BYTES_AHEAD = 8 * 1024**2
_QUICKNESS_LASTS = 250
_NEWEST_WEIGHT = 1 / 16


class Lane:
    def __init__(self, name: str, destination: Destination) -> None:
        self.name = name
        self.destination = destination
        self.breaker = Breaker()
        self.due_at: Millis | None = 0  # when the store next has work; None if it has none
        self.running = 0
        self.checking = False  # a probe without a delivery is under way
        self._pacer = self._new_pacer()
        self._bytes = 0
        self._usual_duration, self._usual_size = 0.0, 1.0
        self._done_in_a_row = self._done_at = 0

    def configure(self, destination: Destination) -> None:
        same_rate = destination.rate == self.destination.rate
        self.destination = destination
        if not same_rate:
            self._pacer = self._new_pacer()
        self.breaker.probe_at = 0  # the change may be the mend
        self.breaker.probe_answered()

    def _new_pacer(self) -> Pacer | None:
        rate = self.destination.rate
        return Pacer(rate.count, rate.span) if rate else None

    def share_rate(self, share_of: Callable[[int], int]) -> None:
        if self._pacer and self.destination.rate:
            self._pacer.count = share_of(self.destination.rate.count)

    def expect(self, due_at: Millis | None) -> None:
        if due_at is not None and (self.due_at is None or due_at < self.due_at):
            self.due_at = due_at

    def ready_at(self, now: Millis) -> Millis | None:
        """When it can next claim or probe. None means not before an attempt or a probe ends."""
        if self.due_at is None or self.checking or self._room(now) <= 0:
            return None
        ready_at = self.due_at
        if self.breaker.health is not Health.UP:
            ready_at = max(ready_at, self.breaker.probe_at)
        return max(ready_at, self._pacer.opens_at(now)) if self._pacer else ready_at

    def is_caught_up(self, now: Millis) -> bool:
        """Whether new events can start as they are recorded, with nothing in the store to go first."""
        if self.destination.order_by or self.destination.delay or self.destination.expire_after:
            return False
        return self.breaker.health is Health.UP and (self.due_at is None or self.due_at > now)

    def claim(self, now: Millis, *, caught_up: bool = False) -> Claim:
        self.due_at = None  # the claim's answer tells anew
        size = MOST_BYTES_IN_FLIGHT - self._bytes
        if self.breaker.health is not Health.UP:
            return Claim(self.name, 1, size, untried_first=self.breaker.probes % 2 == 1)
        count = min(self._room(now), self._pacer.room(now)) if self._pacer else self._room(now)
        return Claim(self.name, count, size, caught_up=caught_up)

    def started(self, jobs: list[Job], now: Millis) -> None:
        self.running += len(jobs)
        self._bytes += sum([len(job.body) for job in jobs])
        if self._pacer:
            self._pacer.use(len(jobs), now)
        if self.breaker.health is not Health.UP:
            self.breaker.probing(now)

    def ended(self, job: Job, result: Result, now: Millis) -> None:
        self.running -= 1
        self._bytes -= len(job.body)
        if result.outcome not in GOT_THROUGH or now - self._done_at > _QUICKNESS_LASTS:
            self._done_in_a_row, self._usual_duration = 0, result.duration
        else:
            self._done_in_a_row += 1
            self._usual_duration += (result.duration - self._usual_duration) * _NEWEST_WEIGHT
        self._usual_size += (len(job.body) + 1 - self._usual_size) * _NEWEST_WEIGHT
        self._done_at = now

    def _room(self, now: Millis) -> int:
        if self._bytes >= MOST_BYTES_IN_FLIGHT:
            return 0
        width = self.destination.concurrency
        if self.breaker.health is not Health.UP:
            return width - self.running
        return int(min(self.breaker.allowance, width + (0 if self._pacer else self._ahead(now)))) - self.running

    def _ahead(self, now: Millis) -> int:
        if self._usual_duration >= LOOKAHEAD or now - self._done_at > _QUICKNESS_LASTS:
            return 0
        can_finish = self.destination.concurrency * LOOKAHEAD / (self._usual_duration or 0.1)
        return int(min(can_finish, self._done_in_a_row, MOST_CLAIMED_AHEAD, _MOST_BYTES_AHEAD / self._usual_size))
