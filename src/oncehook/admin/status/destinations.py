"""Each destination's undelivered work."""

from oncehook.admin.find.records import Record
from oncehook.config import Settings
from oncehook.model import State
from oncehook.store import health, queries
from oncehook.store.batch import Session

COUNTS = ("pending", "blocked", "running", "failed", "held")


async def destination_records(session: Session, settings: Settings) -> list[Record]:
    """One that has left the config is listed for as long as work waits for it."""
    paused = await queries.paused(session)
    counts = {name: dict.fromkeys(COUNTS, 0) for name in settings.destinations}
    for name, state, blocked, count in await health.backlog(session):
        waiting = blocked and state is State.PENDING
        counts.setdefault(name, dict.fromkeys(COUNTS, 0))["blocked" if waiting else state] += count
    records = []
    for name, numbers in counts.items():
        destination = settings.destinations.get(name)
        status = "removed" if destination is None else "paused" if name in paused else "active"
        records.append({"name": name, "kind": destination and destination.kind, "status": status, **numbers})
    return records
