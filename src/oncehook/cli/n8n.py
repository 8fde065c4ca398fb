"""`oncehook n8n`"""

import sys
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from oncehook.cli.common import DEFAULT_CONFIG, AsJson, ConfigPath, counted
from oncehook.cli.output import print_json, say
from oncehook.model import Problem, printable

if TYPE_CHECKING:
    from oncehook.n8n.graph import Workflow

app = typer.Typer(help="Generate, adopt and audit n8n workflows.", no_args_is_help=True)

Output = Annotated[Path | None, typer.Option("--output", "-o", help="The workflow file to write.")]


@app.command()
def workflow(
    destination: Annotated[str, typer.Argument(help="A destination whose URL is an n8n webhook.")],
    step: Annotated[list[str] | None, typer.Option(help="Include a durable step of this name. Repeatable.")] = None,
    output: Output = None,
    publish: Annotated[bool | None, typer.Option(help="By default, it is published if N8N_API_KEY is set.")] = None,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Write a workflow that takes a destination's events. With an API key, publish it too."""
    from oncehook.config import load_settings
    from oncehook.n8n import files, generate, parts
    from oncehook.n8n.graph import Workflow

    settings = load_settings(config)
    made = generate.workflow_for(settings, destination, step or ())
    if output:
        files.write_new({output: files.as_text(made)})
        _tell(f"Wrote {output}.")
    if publish or (publish is None and _api_key(config)):
        if _publish(Workflow(made), config):
            _tell(f'Put your work in place of "{generate.YOUR_NODES}". Until then, events are delivered to no effect.')
        return
    if not output:
        sys.stdout.write(files.as_text(made))
    header = parts.secret_header(settings.destinations[destination])
    if header is None:
        _tell(f"n8n needs a token from oncehook. Under [destinations.{destination}], add: {parts.TOKEN_LINE}")
    _tell(
        "Import it in n8n, and give its Webhook node a Header Auth credential with the name and value of the "
        f"destination's {header or 'Authorization'} header."
    )


@app.command("step")
def step_nodes(
    name: Annotated[str, typer.Argument(help="What the step does, such as invoice.")],
    webhook: Annotated[str, typer.Option(help="The name of the workflow's Webhook node.")] = "Webhook",
    callback: Annotated[bool, typer.Option("--callback", help='For a destination with confirm = "callback".')] = False,
    key: Annotated[
        str | None, typer.Option(help="Where no webhook starts the workflow: an expression that names the item.")
    ] = None,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Print nodes to paste around a side effect, so that a retry does not repeat it."""
    from oncehook.config import load_server
    from oncehook.n8n import files, generate, steps

    if key is None:
        line, needs = steps.Line.of_delivery(webhook, callback), "The destination needs steps = true."
    elif "{{" not in key:
        raise Problem("This key is the same for every item, so the step would run once ever. Try '{{ $json.id }}'.")
    else:
        line = steps.Line.with_token(load_server(config).workflow_url, key)
        needs = 'The three HTTP nodes need a Header Auth credential: Authorization, "Bearer " and server.steps_token.'
    sys.stdout.write(files.as_text(generate.step_nodes(name, line)))
    _tell(f'Paste this into n8n. Items enter "{name}: each item", and leave by its "done" output. {needs}')


@app.command("import")
def import_workflow(
    file: Annotated[Path, typer.Argument(help="A workflow that was downloaded from n8n.")],
    n8n_url: Annotated[str, typer.Option(help="Where oncehook reaches n8n.")] = "http://127.0.0.1:5678",
    output: Output = None,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Write a config for a live workflow, and a copy of the workflow that fits behind oncehook."""
    import secrets

    from oncehook.config import load_server
    from oncehook.config.loading import command_line, environment, save_variable
    from oncehook.config.values import check_url
    from oncehook.n8n import files, parts
    from oncehook.n8n.adopting import adopt

    check_url(n8n_url := n8n_url.strip())
    public_url = load_server(config).public_url if config.exists() else None
    adoption = adopt(files.read_workflow(file), n8n_url, public_url or "https://YOUR-HOST")
    copy = output or config.with_name(f"{file.stem}.oncehook.json")
    # A running gateway's config is not touched: the new tables are of no use until their secrets are in place.
    separate = config.exists() and config.read_bytes() != adoption.config.encode(errors="replace")
    tables = config.with_name(f"{file.stem}.oncehook.toml") if separate else config
    files.write_new({tables: adoption.config, copy: files.as_text(adoption.workflow)})
    if parts.TOKEN_VARIABLE not in environment(config.parent):
        save_variable(config.parent, parts.TOKEN_VARIABLE, secrets.token_urlsafe(32))
    say(f"Wrote {tables} and {copy}.")
    if adoption.removed:
        say(printable(f"Taken out of the copy, since oncehook does their work: {', '.join(adoption.removed)}."))
    say("\nLeft for you:")
    merging = [f"Add the tables in {tables} to {config}."] if separate else []
    publishing = f"Publish the copy: {command_line(f'n8n publish {copy}', config)}, or import it in the editor."
    for line in (*merging, *adoption.to_do, publishing):
        say(printable(f"- {line}"))


@app.command("publish")
def publish_workflow(
    file: Annotated[Path, typer.Argument(help="A workflow that `import` or `workflow` wrote.")],
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Create a workflow and its credential in n8n, and publish it. Needs N8N_API_KEY."""
    from oncehook.n8n import files

    _publish(files.read_workflow(file), config)


@app.command()
def audit(
    places: Annotated[list[str], typer.Argument(help="Workflow files, folders, or n8n's URL (needs N8N_API_KEY).")],
    as_json: AsJson = False,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Find where workflows let strangers in, repeat work or lose events. Exits 1 on findings, 2 on bad input."""
    import dataclasses

    from oncehook.n8n.audit import audit as findings_in
    from oncehook.n8n.survey import workflows_at

    read = total = unreadable = 0
    for place in places:
        for where, found in workflows_at(place, _api_key(config) if "://" in place else None):
            if isinstance(found, Problem):
                _tell(str(found))
                unreadable += 1
                continue
            findings = findings_in(found)
            read, total = read + 1, total + len(findings)
            if findings and not as_json:
                say(printable(f"{found.name} ({where})"))
            for finding in findings:
                if as_json:
                    print_json({"place": where, "workflow": found.name, **dataclasses.asdict(finding)})
                else:
                    say(printable(f'"{finding.node}": {finding.rule}'), 2)
                    say("\n".join(textwrap.fill(text, 100) for text in (finding.harm, f"Fix: {finding.fix}")) + "\n", 4)
    if read and not as_json:
        say(f"{counted(total, 'finding') if total else 'No findings'} in {counted(read, 'workflow')}.")
    raise typer.Exit(2 if unreadable else 1 if total else 0)


def _api_key(config: Path) -> str:
    from oncehook.config.loading import environment
    from oncehook.n8n.api import KEY_VARIABLE

    return environment(config.parent).get(KEY_VARIABLE, "").strip()


def _publish(made: "Workflow", config: Path) -> bool:
    """Returns whether anything changed."""
    import asyncio

    from oncehook.config import load_settings
    from oncehook.n8n.publish import publish

    if not (key := _api_key(config)):
        raise Problem("Publishing needs N8N_API_KEY, exported or in .env. Make a key in n8n under Settings, n8n API.")
    # Not the whole config: a sender often issues its secret only once the endpoint is up.
    changed, told = asyncio.run(publish(load_settings(config), made, key))
    _tell(told)
    return changed


def _tell(text: str) -> None:
    """Standard output is for the workflow or the findings."""
    print(printable(text), file=sys.stderr)
