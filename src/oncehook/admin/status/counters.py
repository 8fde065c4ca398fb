"""What this process has done since it started, counted as it commits. Metrics, charts and alerts read it."""

from bisect import bisect_left
from collections import Counter, defaultdict
from weakref import WeakKeyDictionary

from oncehook.gateway import Gateway
from oncehook.model import Millis, Outcome, State
from oncehook.store.batch import Batch, Novelty, Written

BUCKETS: tuple[Millis, ...] = (5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000, 300_000)
_NO_ATTEMPT = (Outcome.UNSTARTED, Outcome.EXPIRED)


class Counters:
    def __init__(self) -> None:
        self.arrivals: Counter[tuple[str, Novelty]] = Counter()
        # One row for each destination, outcome and next state: a count for each bucket, then the sum of durations.
        self.attempts: dict[tuple[str, Outcome, State], list[int]] = {}
        self.waited: defaultdict[str, Millis] = defaultdict(int)  # from arrival to delivery, in all, by destination
        self.pruned: Counter[str] = Counter()
        self.alerts: Counter[str] = Counter()
        self.config_problem: str | None = None  # why the config file is not the one in force

    def observe(self, batch: Batch, written: Written) -> None:
        if batch.arrivals:
            self.arrivals.update(
                zip([each.source for each in batch.arrivals], [each.novelty for each in written.admissions])  # noqa: B905
            )
        attempts, waited, delivered = self.attempts, self.waited, State.DELIVERED
        for finish in batch.finishes:
            result = finish.result
            try:
                row = attempts[finish.job.destination, result.outcome, finish.state]
            except KeyError:
                if result.outcome in _NO_ATTEMPT:
                    continue
                row = attempts[finish.job.destination, result.outcome, finish.state] = [0] * (len(BUCKETS) + 2)
            row[bisect_left(BUCKETS, result.duration)] += 1
            row[-1] += result.duration
            if finish.state is delivered:
                waited[finish.job.destination] += batch.now - finish.job.received_at

    def heard_from(self, source: str) -> int:
        return sum(self.arrivals[source, novelty] for novelty in Novelty)


_kept: WeakKeyDictionary[Gateway, Counters] = WeakKeyDictionary()


def counters_of(gateway: Gateway) -> Counters:
    """Counting starts with the first call."""
    if gateway not in _kept:
        counters = _kept[gateway] = Counters()
        gateway.committer.observers.append(counters.observe)
    return _kept[gateway]
