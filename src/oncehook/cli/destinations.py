"""`oncehook destinations ...`"""

from pathlib import Path
from typing import Annotated

import typer

from oncehook.cli.common import DEFAULT_CONFIG, AsJson, ConfigPath, recovery_on, with_store
from oncehook.cli.output import print_json, print_table

app = typer.Typer(help="See what waits for each destination; pause and resume it.", no_args_is_help=True)
Name = Annotated[str, typer.Argument(help="The destination's name.")]


@app.command("list")
def list_destinations(as_json: AsJson = False, config: ConfigPath = DEFAULT_CONFIG) -> None:
    """List destinations with their undelivered work."""
    from oncehook.admin.status.destinations import COUNTS, destination_records
    from oncehook.config import load_settings

    settings = load_settings(config)
    records = with_store(config, lambda store: store.read(lambda session: destination_records(session, settings)))
    if as_json:
        for record in records:
            print_json(record)
    else:
        columns = ("name", "kind", "status", *COUNTS)
        print_table([column.upper() for column in columns], [[each[name] for name in columns] for each in records])


@app.command()
def pause(name: Name, config: ConfigPath = DEFAULT_CONFIG) -> None:
    """Start no more attempts. Events are still accepted, and wait."""
    print(f"{name} {'is paused' if _set_paused(name, True, config) else 'was paused already'}.")


@app.command()
def resume(name: Name, config: ConfigPath = DEFAULT_CONFIG) -> None:
    """Deliver again, beginning with what has waited."""
    print(f"{name} {'is resumed' if _set_paused(name, False, config) else 'was not paused'}.")


def _set_paused(name: str, paused: bool, config: Path) -> bool:
    return with_store(config, lambda store: recovery_on(store, config).set_paused(name, paused))
