"""The recurring work of a gateway, and when each part of it is due."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable

from oncehook.admin.status.counters import counters_of
from oncehook.admin.upkeep import retention
from oncehook.admin.upkeep.alerts.watch import Watch
from oncehook.admin.upkeep.heartbeat import Heartbeat
from oncehook.admin.upkeep.reloading import Reloader
from oncehook.config import Settings
from oncehook.gateway import Gateway
from oncehook.model import Millis
from oncehook.notation.units import SECOND
from oncehook.store import StoreUnavailable

log = logging.getLogger(__name__)


class Chores:
    def __init__(self, gateway: Gateway, config_read_after: int) -> None:
        self._gateway, self._counters = gateway, counters_of(gateway)
        self._reloaded = asyncio.Event()
        work = [
            Reloader(gateway, self._reschedule).follow(config_read_after),
            self._repeat(self._prune_events, lambda settings: retention.period(settings.server.keep_bodies)),
            self._repeat(self._prune_keys, lambda settings: retention.period(settings.server.keep_keys)),
            self._repeat(Watch(gateway).check, lambda settings: settings.alerts.check_every),
            self._repeat(Heartbeat(gateway).beat, lambda settings: settings.alerts.heartbeat_every),
        ]
        self._tasks = [asyncio.create_task(each) for each in work]

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _repeat(self, chore: Callable[[], Awaitable[None]], period: Callable[[Settings], Millis]) -> None:
        """At the start, after each period, and after each reload."""
        while True:
            reloaded = self._reloaded
            try:
                await chore()
            except StoreUnavailable as error:
                log.warning("Upkeep is put off. %s", error)
            except Exception:
                log.exception("Upkeep failed, and will be tried again.")
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(period(self._gateway.config.settings) / SECOND):
                    await reloaded.wait()

    def _reschedule(self) -> None:
        self._reloaded.set()
        self._reloaded = asyncio.Event()

    async def _prune_events(self) -> None:
        self._note("events", await self._round(lambda: self._gateway.config.settings.server.keep_bodies).prune_events())

    async def _prune_keys(self) -> None:
        self._note("keys", await self._round(lambda: self._gateway.config.settings.server.keep_keys).prune_keys())

    def _round(self, keep: Callable[[], Millis]) -> retention.Round:
        return retention.Round(self._gateway.store, self._gateway.clock, keep)

    def _note(self, kind: str, count: int) -> None:
        self._counters.pruned[kind] += count
        if count:
            log.info("Pruned old %s: %d.", kind, count)
