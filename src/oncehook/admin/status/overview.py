"""Is everything all right? Traffic over time, and the state of each source and destination."""

from enum import StrEnum

from oncehook.admin.find.records import Record, iso
from oncehook.admin.status.counters import counters_of
from oncehook.admin.status.destinations import destination_records
from oncehook.config import Settings
from oncehook.gateway import Gateway
from oncehook.model import Millis
from oncehook.notation.units import DAY, HOUR, MINUTE
from oncehook.store import health, tallies
from oncehook.store.batch import Session

OF_SOURCES = ("accepted", "duplicate", "conflict", "rejected")
OF_DESTINATIONS = ("delivered", "retried", "failed", "held")

Totals = dict[tuple[str, str], tuple[int, Millis]]


class Period(StrEnum):
    HOUR = "1h"
    DAY = "24h"
    WEEK = "7d"
    MONTH = "30d"


_STEPS = {Period.HOUR: (MINUTE, 60), Period.DAY: (HOUR, 24), Period.WEEK: (4 * HOUR, 42), Period.MONTH: (DAY, 30)}


async def overview(gateway: Gateway, period: Period) -> Record:
    settings, (step, count) = gateway.config.settings, _STEPS[period]
    now, grain = gateway.clock(), min(step, HOUR)
    since = now - now % grain + grain - step * count

    async def read(session: Session) -> tuple[list[Record], int, Totals, dict[tuple[str, int], int]]:
        waiting = await destination_records(session, settings), await health.count_conflicts(session)
        return *waiting, await tallies.totals(session, since, step), await tallies.series(session, since, step)

    destinations, conflicts, totals, amounts = await gateway.store.read(read)
    series = {each: [amounts.get((each, n), 0) for n in range(count)] for each in (*OF_SOURCES, *OF_DESTINATIONS)}
    destinations = [each | _health(gateway, each["name"]) | _work(totals, each["name"]) for each in destinations]
    return {
        "period": period,
        "failed": sum(each["failed"] for each in destinations),
        "held": sum(each["held"] for each in destinations),
        "conflicts": conflicts,
        "store_problem": gateway.committer.trouble and gateway.config.scrubber.text(gateway.committer.trouble),
        "config_problem": counters_of(gateway).config_problem,
        "times": [iso(since + n * step) for n in range(count)],
        "series": series,
        "sources": [_source(settings, name, totals) for name in settings.sources],
        "destinations": destinations,
        "nodes": [
            {"name": each.name, "role": each.role, "started_at": iso(each.started_at), "seen_at": iso(each.seen_at)}
            for each in await gateway.store.nodes()
        ],
    }


def _health(gateway: Gateway, name: str) -> Record:
    """As this node sees it."""
    lane = gateway.dispatcher.lanes.get(name)
    down_since = lane.breaker.down_since if lane else None
    return {"down_since": down_since and iso(down_since), "down_because": lane.breaker.reason if lane else None}


def _amount(totals: Totals, measure: str, name: str) -> int:
    return totals.get((measure, name), (0, 0))[0]


def _work(totals: Totals, name: str) -> Record:
    delivered = _amount(totals, "delivered", name)
    means = {
        each: _amount(totals, each, name) // delivered if delivered else None for each in ("attempt_ms", "wait_ms")
    }
    return {"delivered": delivered, "mean_attempt_ms": means["attempt_ms"], "mean_wait_ms": means["wait_ms"]}


def _source(settings: Settings, name: str, totals: Totals) -> Record:
    source = settings.sources[name]
    last_at = {each: totals[each, name][1] for each in OF_SOURCES if (each, name) in totals}
    rejected_at = last_at.pop("rejected", None)
    verified_at = max(last_at.values(), default=None)
    return {
        "name": name,
        "url": settings.url_of(name),
        "sender": source.about.title or None,
        "to": source.to or [],
        **{each: _amount(totals, each, name) for each in OF_SOURCES},
        "last_verified_at": verified_at and iso(verified_at),
        "last_rejected_at": rejected_at and iso(rejected_at),
    }
