"""`oncehook events ...`"""

import contextlib
import math
import sys
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from oncehook.cli import recovering
from oncehook.cli.choosing import EventId, choosing
from oncehook.cli.common import DEFAULT_CONFIG, AsJson, ConfigPath, Limit, finder_on, with_store
from oncehook.cli.output import local_time, print_json, print_table
from oncehook.model import printable

if TYPE_CHECKING:
    from oncehook.store import Store
    from oncehook.store.queries import Selection, Summary

app = typer.Typer(help="Find events, and put their deliveries right.", no_args_is_help=True)
app.add_typer(recovering.app)

Before = Annotated[int | None, typer.Option(metavar="ID", min=1, help="Start below this id.")]
_PAGE = 2000


@app.command("list")
@choosing
def list_events(
    selection: "Selection",
    limit: Limit = 50,
    before: Before = None,
    seconds: Annotated[float, typer.Option(min=0, help="How many seconds to search for --text.")] = 10,
    as_json: AsJson = False,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """List events, newest first."""
    import time

    from oncehook.admin.find.records import event_record
    from oncehook.store.queries import Selection

    async def run(store: "Store") -> None:
        finder, deadline = finder_on(store, config), time.monotonic() + (seconds if selection.text else math.inf)
        rows, left, start = [], limit, before
        while True:
            page = await finder.page(selection, min(left, _PAGE), start, deadline - time.monotonic())
            for summary in page.events:
                if as_json:
                    print_json(event_record(summary))
                else:
                    rows.append(_row(summary))
            left, start = left - len(page.events), page.before
            if not left or not start or page.looked_back_to:
                break
        if rows:
            print_table(("ID", "RECEIVED", "SOURCE", "TYPE", "KEY", "STATE", "NOTE"), rows)
        if left and page.looked_back_to:
            reach = f"Searched back to {local_time(page.looked_back_to)} only."
            print(f"{reach} To go on, add --before {start}, or raise --seconds.", file=sys.stderr)
        elif not rows and not as_json:
            print("No events match." if selection != Selection() or before else "No events yet. Try: oncehook send")

    with_store(config, run)


def _row(summary: "Summary") -> tuple[object, ...]:
    from oncehook.admin.find.records import note_on

    received = local_time(summary.received_at)
    return summary.id, received, summary.source, summary.type, summary.key, summary.state, note_on(summary)


@app.command()
def show(event_id: EventId, as_json: AsJson = False, config: ConfigPath = DEFAULT_CONFIG) -> None:
    """Show an event's story: receipts, body, deliveries, attempts and steps."""
    from oncehook.admin.find.masking import mask_from_file
    from oncehook.admin.find.records import story_record
    from oncehook.cli.story import print_story

    mask = mask_from_file(config)
    record = with_store(config, lambda store: store.read(lambda session: story_record(session, event_id, mask)))
    if as_json:
        print_json(record)
    else:
        print_story(record, config)


@app.command()
@choosing
def tail(selection: "Selection", as_json: AsJson = False, config: ConfigPath = DEFAULT_CONFIG) -> None:
    """Print events as they arrive, until Ctrl-C."""
    from oncehook.admin.find.records import event_record
    from oncehook.store import queries

    async def run(store: "Store") -> None:
        newest, _ = await store.read(queries.last_ids)
        print("Waiting for events. Stop with Ctrl-C.", file=sys.stderr)
        async for fresh in finder_on(store, config).tail(selection, newest):
            for summary in fresh:
                if as_json:
                    print_json(event_record(summary))
                else:
                    print("  ".join(printable(str(cell)[:200]) for cell in _row(summary) if cell))
            sys.stdout.flush()

    with contextlib.suppress(KeyboardInterrupt):
        with_store(config, run)


@app.command()
@choosing
def export(
    selection: "Selection",
    form: Annotated[
        Literal["jsonl", "csv"], typer.Option("--format", case_sensitive=False, help="JSON Lines, or CSV.")
    ] = "jsonl",
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Write events with their bodies to standard output, newest first."""
    from oncehook.admin.find import exporting

    async def run(store: "Store") -> None:
        async for piece in exporting.export(finder_on(store, config), selection, exporting.Format(form)):
            if sys.stdout.isatty():
                print(*map(printable, piece.decode().removeprefix("\ufeff").splitlines()), sep="\n")
            else:
                sys.stdout.buffer.write(piece)

    with_store(config, run)


@app.command()
def actions(limit: Limit = 50, as_json: AsJson = False, config: ConfigPath = DEFAULT_CONFIG) -> None:
    """List what people have done, newest first."""
    from oncehook.admin.find.records import action_records

    records = with_store(config, lambda store: store.read(lambda session: action_records(session, limit)))
    if as_json:
        for record in records:
            print_json(record)
    else:
        rows = [(local_time(e["at"]), e["actor"], e["action"], e["event"], e["detail"]) for e in records]
        print_table(("AT", "ACTOR", "ACTION", "EVENT", "DETAIL"), rows)
