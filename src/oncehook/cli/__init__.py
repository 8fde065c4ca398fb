"""The `oncehook` command. Each command imports what it needs when it runs, so that all of them start quickly."""

import contextlib
import io
import os
import sys

import typer

from oncehook.cli import dashboard, destinations, events, gateway, n8n, presets, rejected, send, starter, store, upkeep
from oncehook.model import Problem

app = typer.Typer(
    help="Verify webhooks, record each event once, and deliver it until the work is done.",
    no_args_is_help=True,
    add_completion=False,
    context_settings={"max_content_width": 120},
    pretty_exceptions_enable=False,  # they can print local variables, and so secrets
    rich_markup_mode=None,
)
for command in (starter.init, gateway.serve, gateway.check, send.send):
    app.command()(command)
for group in (dashboard, upkeep):
    app.add_typer(group.app)
for group in (events, rejected, destinations, presets, n8n, store):
    app.add_typer(group.app, name=group.__name__.rpartition(".")[2])


@app.callback(invoke_without_command=True)
def _options(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    if version:
        from importlib.metadata import version as version_of

        print(version_of("oncehook"))
        raise typer.Exit


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a sender's text need not fit the terminal's encoding
    code = _run()
    if "pyreqwest" in sys.modules:
        # Its thread cannot be stopped, and aborts the process if it wakes while the interpreter shuts down.
        with contextlib.suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(code)
    sys.exit(code)


def _run() -> int:
    try:
        app()
    except SystemExit as ending:
        return int(ending.code or 0)
    except Problem as problem:
        print(problem, file=sys.stderr)
        return 1
    except BrokenPipeError:  # piped into `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
