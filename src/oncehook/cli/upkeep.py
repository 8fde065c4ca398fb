"""`oncehook doctor`, `backup`, `restore`, `schema`, `keys import` and `alerts test`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from oncehook.cli.common import DEFAULT_CONFIG, AsJson, ConfigPath, Yes, confirm, counted, recovery_on, with_store
from oncehook.cli.output import local_time, print_json, say
from oncehook.model import Problem, wall_clock

app = typer.Typer()
keys = typer.Typer(help="The keys by which duplicates are known.", no_args_is_help=True)
alerts = typer.Typer(help="The alerts that tell a person what needs one.", no_args_is_help=True)
app.add_typer(keys, name="keys")
app.add_typer(alerts, name="alerts")


@app.command()
def doctor(as_json: AsJson = False, config: ConfigPath = DEFAULT_CONFIG) -> None:
    """Check a setup before launch, and give each finding's fix. Exits with 1 on a problem or a warning."""
    import asyncio

    import msgspec

    from oncehook.admin.upkeep.doctor import Severity, examine
    from oncehook.n8n.doctor import findings as n8n_findings

    found = asyncio.run(examine(config, n8n_findings))
    for each in found:
        if as_json:
            print_json(msgspec.to_builtins(each))
        else:
            say(f"{each.severity.upper()} {each.place or config}: {each.what.rstrip('.')}.")
            say(f"Fix: {each.fix}", indent=2)
            say()
    counts = {severity: sum(each.severity is severity for each in found) for severity in Severity}
    ready = not counts[Severity.PROBLEM] and not counts[Severity.WARNING]
    if not as_json:
        print(("Ready: " if ready else "") + ", ".join(counted(n, severity) for severity, n in counts.items()) + ".")
    raise typer.Exit(0 if ready else 1)


@app.command()
def backup(
    to: Annotated[str | None, typer.Argument(help="A new file, or a folder/. Default: the store's folder.")] = None,
    as_json: AsJson = False,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Copy the store to one file, while the gateway runs or not."""
    from datetime import UTC, datetime

    from oncehook.config import ConfigError, load_settings
    from oncehook.store.sqlite.backup import back_up

    store = _store_file(config, "Back it up with: pg_dump --format=custom --file=oncehook.dump DATABASE_URL")
    target = Path(to) if to else store.parent
    if to and to.endswith("/"):
        try:
            target.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise Problem(f"Cannot make the folder {to}: {error.strerror}.") from None
    if target.is_dir():
        target /= f"{store.stem}-{datetime.now(UTC):%Y%m%d-%H%M%S}.backup"
    if target.exists():
        raise Problem(f"{target} exists, and a backup replaces nothing. Name a new file, or a folder.")
    try:
        safe_to_repeat = [name for name, each in load_settings(config).destinations.items() if each.safe_after_restore]
    except ConfigError:  # a config that is being mended must not stop the nightly backup
        safe_to_repeat = []
    held = back_up(store, target, safe_to_repeat)
    size = target.stat().st_size
    if as_json:
        print_json({"path": str(target), "bytes": size, "held": held})
        return
    say(f"Backed up to {target} ({size / 1024**2:,.1f} MB).")
    if held:
        say(
            f"The backup holds {counted(held, 'pending delivery', 'pending deliveries')}, so a restore repeats no work."
        )


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(help="A file that `oncehook backup` wrote.")],
    yes: Yes = False,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Put a backup in the store's place. Stop the gateway first. The present store is kept under another name."""
    from oncehook.config.loading import command_line
    from oncehook.store.sqlite import backup

    store = _store_file(config, "Restore it with: pg_restore --no-owner --dbname=EMPTY_DATABASE_URL oncehook.dump")
    if store.exists():
        confirm(f"Replace {store} with {file}? Events that came after the backup will be unknown to it.", yes)
    aside = backup.restore(file, store)
    say(f"Restored {store}." + (f" The store that was there is now {aside}." if aside else ""))
    say(f"Start the gateway, then see what waits for you: {command_line('events list --state held', config)}")


def _store_file(config: Path, for_postgres: str) -> Path:
    from oncehook.config import load_server

    location = load_server(config).store.database()
    if isinstance(location, str):
        raise Problem(f"This store is in PostgreSQL, which has its own tools. {for_postgres}")
    return location


@app.command()
def schema() -> None:
    """Print the config file's JSON Schema, with which an editor completes and checks it."""
    from oncehook.admin.upkeep.schema import as_text

    print(as_text(), end="")


@keys.command("import")
def import_keys(
    file: Annotated[Path, typer.Argument(help="A CSV file, or one id a line. A dash reads standard input.")],
    source: Annotated[str | None, typer.Option(help="Whose ids these are, if there are several sources.")] = None,
    column: Annotated[str | None, typer.Option(help="The ids' heading, or their column's number from 1.")] = None,
    exact: Annotated[
        bool, typer.Option("--exact", help="Take ids that look as if a spreadsheet changed them.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the ids that were read, and import none.")] = False,
    as_json: AsJson = False,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Take over ids that were handled elsewhere, so that their events count as duplicates."""
    import contextlib

    from oncehook.admin.upkeep import id_files, importing
    from oncehook.config import load_settings

    settings = load_settings(config)
    if source is None and len(settings.sources) > 1:
        raise Problem(f"Say whose ids these are with --source. Choose from: {', '.join(settings.sources)}.")
    name = source or next(iter(settings.sources))
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if str(file) == "-" else file.open("rb") as stream:
            content = stream.read(id_files.LARGEST_FILE + 1)
    except OSError as error:
        raise Problem(f"Cannot read {file}: {error.strerror}.") from None
    ids = id_files.read_ids(content, column, exact=exact)
    importing.check_fit(ids, settings, name)
    if dry_run:
        for key, line in ids.lines.items():
            print_json({"key": key, "line": line}) if as_json else say(key)
        return
    new = with_store(
        config, lambda store: importing.adopt(store, ids, settings, name, recovery_on(store).deed("import keys"))
    )
    known = len(ids.lines) - new
    if as_json:
        print_json({"source": name, "imported": new, "known": known, "rows_without_id": ids.without_id})
        return
    say(f"Imported {counted(new, 'id')} for {name}" + (f"; {known:,} more were known already." if known else "."))
    if ids.without_id:
        say(f"Left out {counted(ids.without_id, 'row')} without an id.")
    until = local_time(wall_clock() + settings.key_lifetime(name))
    say(f"Until {until}, an event is a duplicate if {importing.key_form(settings, name)} equals one of them.")


@alerts.command("test")
def test_alerts(config: ConfigPath = DEFAULT_CONFIG) -> None:
    """Send a test message to each service in alerts.to."""
    import asyncio

    from oncehook.admin.access import page_url
    from oncehook.admin.upkeep.alerts.notifying import notify
    from oncehook.config import load

    settings = load(config).settings
    if not (urls := settings.alerts.to):
        raise Problem('There is nobody to tell. Add an [alerts] table with to = { env = "ALERT_URL" }.')
    body = f"Alerts will reach you here, with links to {page_url(settings.server, '/')}"
    faults = asyncio.run(notify(urls, "oncehook: a test", body, good_news=True))
    say(f"{len(urls) - len(faults)} of {counted(len(urls), 'service')} took the message.")
    if faults:
        raise Problem("\n".join(map(str, faults)))
