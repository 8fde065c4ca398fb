"""Options and plumbing that commands share."""

import getpass
import sys
from collections.abc import Awaitable, Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from oncehook.admin.words import counted as counted
from oncehook.model import Problem

if TYPE_CHECKING:
    from oncehook.admin.find.finder import Finder
    from oncehook.admin.find.records import Mask
    from oncehook.admin.recover.recovery import Recovery
    from oncehook.config import Settings
    from oncehook.store import Store

T = TypeVar("T")

DEFAULT_CONFIG = Path("oncehook.toml")
ConfigPath = Annotated[Path, typer.Option("--config", "-c", envvar="ONCEHOOK_CONFIG", help="The config file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, one object a line.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
Limit = Annotated[int, typer.Option("--limit", "-n", min=1, max=10**9, help="At most this many, newest first.")]


def with_store(config: Path, work: Callable[["Store"], Awaitable[T]]) -> T:
    import asyncio

    from oncehook.config import load_server
    from oncehook.store import open_store

    async def run() -> T:
        store = await open_store(load_server(config).store.database(), serving=False)
        try:
            return await work(store)
        finally:
            await store.close()

    return asyncio.run(run())


def finder_on(store: "Store", config: Path) -> "Finder":
    """It reads the rest of the config only if it needs to, and does without where it can."""
    from oncehook.admin.find.finder import Finder
    from oncehook.config import ConfigError, load_settings

    @cache
    def settings() -> "Settings | None":
        try:
            return load_settings(config)
        except ConfigError:
            return None

    @cache
    def mask() -> "Mask":
        from oncehook.admin.find.masking import mask_from_file

        return mask_from_file(config)

    return Finder(store, settings, lambda source, data: mask()(source, data))


def actor() -> str:
    try:
        return f"{getpass.getuser()} (command line)"
    except (KeyError, OSError):  # a container's user may have no name
        return "command line"


def recovery_on(store: "Store", config: Path = DEFAULT_CONFIG) -> "Recovery":
    from oncehook.admin.recover.recovery import Recovery

    return Recovery(finder_on(store, config), actor(), store.clock)


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise Problem(f"{question} Nothing was changed. Add --yes to go ahead.")
    typer.confirm(question, abort=True)
