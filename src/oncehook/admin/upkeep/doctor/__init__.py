"""The check before launch. It changes nothing, here or at a destination."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

from msgspec.structs import replace

from oncehook.admin.upkeep.alerts.notifying import unusable
from oncehook.admin.upkeep.doctor import settings, surroundings, traffic
from oncehook.admin.upkeep.doctor.findings import Finding, Severity
from oncehook.config import Config, ConfigError, load
from oncehook.delivery.destinations.handler_pool import import_mistakes
from oncehook.model import Problem
from oncehook.notation.tables import Mistake
from oncehook.store import NoStoreYet, open_store

__all__ = ["Finding", "Severity", "examine"]

N8nCheck = Callable[[Config], Awaitable[Iterable[tuple[str, str, str]]]]


async def examine(path: Path, n8n_check: N8nCheck) -> list[Finding]:
    """The gravest first. A config with mistakes is not examined further."""
    try:
        config = load(path)
    except ConfigError as error:
        return list(dict.fromkeys(Finding.of(each, "config") for each in error.mistakes))
    except Mistake as mistake:
        return [Finding.of(mistake, "config")]
    handlers, alert_urls, unreachable, stored, in_n8n = await asyncio.gather(
        import_mistakes(config),
        unusable(config.settings.alerts.to),
        surroundings.unreachable(config.settings),
        _store(config),
        n8n_check(config),
    )
    found = [
        *(Finding.of(each, "config") for each in (*handlers, *alert_urls)),
        *unreachable,
        *(Finding(Severity.PROBLEM, "n8n", *each) for each in in_n8n),
        *settings.findings(config.settings),
        *stored,
        *surroundings.open_to_others(path.parent / ".env", "secrets"),
    ]
    scrubbed = [replace(each, what=config.scrubber.text(each.what)) for each in found]
    return sorted(scrubbed, key=lambda each: list(Severity).index(each.severity))


async def _store(config: Config) -> list[Finding]:
    location, found = config.settings.server.store.database(), []
    if isinstance(location, Path):
        found = [*surroundings.disk(location), *surroundings.open_to_others(location, "what senders sent")]
    try:
        store = await open_store(location, serving=False)
        try:
            return [*found, *await traffic.findings(store, config.settings)]
        finally:
            await store.close()
    except NoStoreYet:
        what, fix = "there is no store yet, so no traffic was examined", "Run this again once real events have come."
        return [*found, Finding(Severity.NOTE, "store", "server.store", what, fix)]
    except Problem as problem:
        what, fix = f"no traffic could be examined: {str(problem).rstrip('.')}", "See to that, then run this again."
        return [*found, Finding(Severity.PROBLEM, "store", "server.store", what, fix)]
