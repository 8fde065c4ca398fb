"""Putting a changed config in force, between two requests."""

import asyncio
import dataclasses
import logging
import signal
import time
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from oncehook.admin.status.counters import counters_of
from oncehook.config import Config, ConfigError, load
from oncehook.delivery.destinations.handler_pool import import_mistakes
from oncehook.gateway import Gateway
from oncehook.model import Problem

log = logging.getLogger(__name__)

NEED_A_RESTART = ("listen", "admin_listen", "role")
_LOOK_SECONDS = 0.5

Stamp = tuple[int, int, int] | None


class Reloader:
    def __init__(self, gateway: Gateway, on_reload: Callable[[], None]) -> None:
        self._gateway, self._counters, self._on_reload = gateway, counters_of(gateway), on_reload
        self._path = gateway.config.path
        self._files = (self._path, self._path.absolute().parent / ".env")
        self._asked = False

    async def follow(self, read_after: int) -> None:
        """Reload on SIGHUP, and when a file has changed and then kept still, since editors write in several steps."""
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self._ask)
        loaded = last = self._stamps()
        # A file may have been edited while the gateway was starting.
        self._asked = any(stamp and read_after < stamp[0] <= time.time_ns() for stamp in last)
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            before, last = last, self._stamps()
            if last == before and (self._asked or last != loaded):
                self._asked, loaded = False, last
                await self._reload(last)

    def _ask(self) -> None:
        self._asked = True

    def _stamps(self) -> list[Stamp]:
        return [_stamp(file) for file in self._files]

    async def _reload(self, stamps: list[Stamp]) -> None:
        old = self._gateway.config
        try:
            new = await asyncio.to_thread(load, self._path)
            if self._stamps() != stamps:  # it may have been read half written
                self._ask()
                return
            await _check(old, new)
            new, put_off = _with_fixed_settings(old, new)
            self._apply(old, new)
        except Exception as error:
            self._counters.config_problem = old.scrubber.text(str(error))
            log.error("The changed config was refused, and the earlier one stays in force.")
            for line in str(error).splitlines() if isinstance(error, Problem) else ():
                log.error("%s", line)
            if not isinstance(error, Problem):
                log.exception("It could not be loaded.")
            return
        log.info("Reloaded %s.", self._path)
        self._counters.config_problem = None
        if put_off:
            self._counters.config_problem = (
                f"Restart oncehook for the change to {' and '.join(put_off)} to take effect."
            )
            log.warning("%s", self._counters.config_problem)
        self._on_reload()

    def _apply(self, old: Config, new: Config) -> None:
        try:
            self._gateway.configure(new)
        except Exception:
            self._gateway.configure(old)
            raise


async def _check(old: Config, new: Config) -> None:
    if new.settings.server.store.database() != old.settings.server.store.database():
        # The rest of such a config is meant for the other store, so none of it is applied to this one.
        raise Problem("Restart oncehook for the change to server.store to take effect.")
    if _handlers(new) - _handlers(old) and (mistakes := await import_mistakes(new)):
        raise ConfigError(new.path, mistakes)


def _handlers(config: Config) -> set[tuple[str, str]]:
    names = (destination.handler for destination in config.settings.destinations.values())
    return {(name.module, name.function) for name in names if name}


def _with_fixed_settings(old: Config, new: Config) -> tuple[Config, list[str]]:
    """The new config with the old value of each setting that needs a restart, and the names of those that differ."""
    running, wanted = old.settings.server, new.settings.server
    kept = {name: value for name in NEED_A_RESTART if (value := getattr(running, name)) != getattr(wanted, name)}
    settings = replace(new.settings, server=replace(wanted, **kept))
    return dataclasses.replace(new, settings=settings), [f"server.{name}" for name in kept]


def _stamp(file: Path) -> Stamp:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_ctime_ns, status.st_size, status.st_ino
