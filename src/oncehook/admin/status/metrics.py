"""Prometheus metrics. Counters are this process's own; the gauges of waiting work are the whole store's."""

import asyncio
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from oncehook.admin.status.counters import BUCKETS, Counters, counters_of
from oncehook.gateway import Gateway
from oncehook.model import Outcome, State
from oncehook.store import StoreUnavailable, health, queries
from oncehook.store.batch import Novelty, Session

if TYPE_CHECKING:
    from prometheus_client import Metric

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_STORE_SECONDS = 5
_OPEN = (State.PENDING, State.RUNNING, State.FAILED, State.HELD)
_USUAL_OUTCOMES = (Outcome.DONE, Outcome.UNREACHABLE, Outcome.REFUSED, Outcome.FAILED, Outcome.UNKNOWN)


async def render(gateway: Gateway) -> bytes:
    """In the text format. It still answers while the store does not, without the store's gauges."""
    from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

    try:
        stored = await asyncio.wait_for(gateway.store.read(lambda session: _stored(session, gateway)), _STORE_SECONDS)
    except (StoreUnavailable, TimeoutError):
        stored = []
    counters, store_up = counters_of(gateway), bool(stored) and not gateway.committer.trouble
    families = [*_counted(gateway, counters), *stored, *_present(gateway, counters, store_up)]

    class Snapshot:
        def collect(self) -> list["Metric"]:
            return families

    registry = CollectorRegistry()
    registry.register(Snapshot())
    ProcessCollector(registry=registry)
    return generate_latest(registry)


def _family(name: str, meaning: str, labels: str, values: Mapping[Any, float]) -> "Metric":
    """A counter if its name ends in _total, or else a gauge. Each key of `values` is one label or a tuple of them."""
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"oncehook_{name}", meaning, labels=labels.split())
    for key, value in values.items():
        family.add_metric([str(each) for each in (key if isinstance(key, tuple) else (key,))], value)
    return family


def _counted(gateway: Gateway, counters: Counters) -> Iterator["Metric"]:
    # Series start at zero, or Prometheus would miss their first increase.
    sources, destinations = gateway.config.settings.sources, gateway.config.settings.destinations
    arrivals = dict.fromkeys(itertools.product(sources, Novelty), 0) | counters.arrivals
    yield _family("events_total", "Verified events, by what became of them.", "source result", arrivals)
    counts = gateway.intake.rejections.counts
    rejected = dict.fromkeys(sources, 0) | {source or "": count for source, count in counts.items()}
    yield _family("rejected_total", "Rejected requests. The source is empty for an unknown path.", "source", rejected)
    outcomes = Counter(dict.fromkeys(itertools.product(destinations, _USUAL_OUTCOMES), 0))
    for (destination, outcome, _), row in counters.attempts.items():
        outcomes[destination, outcome] += sum(row[:-1])
    yield _family("attempts_total", "Attempts, by their outcome.", "destination outcome", outcomes)
    yield _durations(counters)
    pruned = {"events": 0, "keys": 0, **counters.pruned}
    yield _family("pruned_total", "What retention has removed.", "kind", pruned)
    alerts = {"sent": 0, "failed": 0, **counters.alerts}
    yield _family("alerts_total", "Alerts handed to a service, or not.", "result", alerts)


def _durations(counters: Counters) -> "Metric":
    from prometheus_client.core import HistogramMetricFamily

    rows = defaultdict(list)
    for (destination, _, _), row in counters.attempts.items():
        rows[destination].append(row)
    family = HistogramMetricFamily("oncehook_attempt_seconds", "How long attempts took.", labels=["destination"])
    bounds = [*(str(each / 1000) for each in BUCKETS), "+Inf"]
    for destination, its_rows in rows.items():
        *counts, total = map(sum, zip(*its_rows, strict=True))
        family.add_metric([destination], list(zip(bounds, itertools.accumulate(counts), strict=True)), total / 1000)
    return family


async def _stored(session: Session, gateway: Gateway) -> list["Metric"]:
    settings, now = gateway.config.settings, gateway.clock()
    deliveries = dict.fromkeys(itertools.product(settings.destinations, _OPEN), 0)
    ages = dict.fromkeys(settings.destinations, 0.0)
    for pile in await health.piles(session):
        deliveries[pile.destination, pile.state] = pile.count
        if pile.state in (State.PENDING, State.RUNNING):
            ages[pile.destination] = max(ages.get(pile.destination, 0), (now - pile.since) / 1000)
    conflicts = dict.fromkeys(settings.sources, 0)
    conflicts |= {each.source: each.count for each in await health.open_conflicts(session)}
    pauses = await queries.paused(session)
    paused = {name: name in pauses for name in settings.destinations}
    return [
        _family("deliveries", "Open deliveries.", "destination state", deliveries),
        _family("oldest_waiting_seconds", "The age of the oldest pending or running delivery.", "destination", ages),
        _family("open_conflicts", "Conflicts that wait for a person.", "source", conflicts),
        _family("destination_paused", "1 while a destination is paused.", "destination", paused),
    ]


def _present(gateway: Gateway, counters: Counters, store_up: bool) -> Iterator["Metric"]:
    up = {name: not lane.breaker.down_since for name, lane in gateway.dispatcher.lanes.items()}
    yield _family("destination_up", "0 while this node finds a destination down.", "destination", up)
    yield _family("store_up", "0 while the store cannot be read or written.", "", {(): store_up})
    yield _family("config_current", "0 while the config file is not in force.", "", {(): not counters.config_problem})
