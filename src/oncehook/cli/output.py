"""Printing for people and for scripts. Text from outside is never taken for markup or control codes."""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime

import typer

from oncehook.model import Millis, printable

_COLOURS = {"failed": "red", "held": "yellow", "conflict": "yellow", "delivered": "green", "paused": "yellow"}


def print_json(record: object) -> None:
    print(json.dumps(record, separators=(",", ":")))


def say(text: str = "", indent: int = 0) -> None:
    for line in text.replace("\r\n", "\n").expandtabs(4).split("\n"):
        print(" " * indent + printable(line))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], widest: int = 60) -> None:
    """Rows are never wrapped, so that each stays one line for grep."""
    from rich.cells import cell_len, set_cell_size

    cells = [[_cell(value, widest) for value in row] for row in (columns, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    for n, row in enumerate(cells):
        padded = [set_cell_size(text, width) for text, width in zip(row[:-1], widths, strict=False)] + [row[-1]]
        if coloured:
            padded = [
                typer.style(text, _COLOURS.get(bare), bold=n == 0) for text, bare in zip(padded, row, strict=True)
            ]
        print("  ".join(padded).rstrip())


def local_time(at: Millis | str) -> str:
    """Of a time from the store, or of one from a record, which is in ISO 8601."""
    moment = datetime.fromisoformat(at) if isinstance(at, str) else datetime.fromtimestamp(at / 1000)
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def _cell(value: object, widest: int) -> str:
    text = "" if value is None else printable(str(value)[: widest + 1])
    return text if len(text) <= widest else f"{text[: widest - 3]}..."
