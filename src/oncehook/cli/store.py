"""`oncehook store`: moving from SQLite to PostgreSQL."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from oncehook.cli.common import DEFAULT_CONFIG, AsJson, ConfigPath
from oncehook.cli.output import print_json, print_table, say
from oncehook.model import Problem

app = typer.Typer(help="Move the store to PostgreSQL.", no_args_is_help=True)


@app.command()
def copy(
    file: Annotated[Path, typer.Argument(help="The SQLite store, such as oncehook.db. It is only read.")],
    as_json: AsJson = False,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Copy an SQLite store, whole, into the empty PostgreSQL database that server.store names."""
    import asyncio

    from oncehook.config import load_server
    from oncehook.config.loading import command_line
    from oncehook.store import require_postgres

    url = load_server(config).store.database()
    if not isinstance(url, str):
        raise Problem(f'server.store in {config} says where to copy to. Set it to "postgresql://..." first.')
    require_postgres()
    from oncehook.store.postgres.copying import copy_store

    counts = asyncio.run(copy_store(file, url, _Progress().show))
    if as_json:
        for table, rows in counts.items():
            print_json({"table": table, "rows": rows})
        return
    print_table(("TABLE", "ROWS"), [(table, f"{rows:,}") for table, rows in counts.items()])
    say(f"Every row was read back, and is the same as in the file. Start the gateway: {command_line('serve', config)}")
    say(f"Do not serve from {file} again: its pending deliveries would be made twice.")


class _Progress:
    """One line that is written over on a terminal; elsewhere a line for each tenth."""

    def __init__(self) -> None:
        self._shown = ("", 0)

    def show(self, stage: str, done: int, total: int) -> None:
        live = sys.stderr.isatty()
        mark = (stage, done * (1000 if live else 10) // total)
        if mark != self._shown:
            self._shown = mark
            end = "\r" if live and done < total else "\n"
            print(f"{stage}: {done:,} of {total:,} rows ({done * 100 // total}%)", end=end, file=sys.stderr, flush=True)
