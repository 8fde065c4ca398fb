"""The `oncehook events ...` commands that change something."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from oncehook.admin.recover.moves import RULES, Move
from oncehook.admin.words import either
from oncehook.cli.choosing import EventId, ToDestination, choosing
from oncehook.cli.common import DEFAULT_CONFIG, AsJson, ConfigPath, Yes, confirm, recovery_on, with_store
from oncehook.cli.output import print_json, say
from oncehook.model import Outcome, Problem, Standing

if TYPE_CHECKING:
    from oncehook.admin.recover.planning import Plan
    from oncehook.admin.recover.recovery import Recovery
    from oncehook.store import Store
    from oncehook.store.queries import Selection

app = typer.Typer()
_LONG_RUN = 2000
_OF_ONE_CONFLICT = {
    Move.RELEASE: ("was released before", "is released for delivery"),
    Move.DISMISS: ("was dealt with before", "is dismissed"),
}


def _help(move: Move) -> str:
    rule = RULES[move]
    states = f" It takes {rule.those(rule.usual)}" if rule.usual else ""
    others = f"; --state takes {either(rule.on_request)} ones" if rule.on_request else ""
    return f"{rule.meaning}{states}{others}{'.' if states else ''}"


def _act(move: Move, selection: "Selection", yes: bool, as_json: bool, config: Path, **options: Any) -> None:
    from oncehook.admin.recover.planning import Options, why_nothing

    rule, one_conflict = RULES[move], move in _OF_ONE_CONFLICT and len(selection.ids) == 1

    async def run(store: "Store") -> tuple[int, str | None]:
        recovery, chosen = recovery_on(store, config), selection
        if one_conflict:
            chosen = await _as_it_stands(recovery, move, selection)
        plan = await recovery.plan(move, chosen, Options(**options))
        if selection.ids and not plan.ids and (plan.left_out or not one_conflict):
            raise Problem(await why_nothing(recovery.finder, plan, selection))
        # Naming events is a decision in itself, unless it cannot be undone.
        if plan.ids and not yes and (not selection.ids or move in (Move.REPLAY, Move.ERASE)):
            confirm(f"{_breakdown(plan)}{rule.meaning}\n{rule.question.format(rule.count(len(plan.ids)))}", yes)
        return await _with_progress(recovery, plan), plan.left_out

    changed, left_out = with_store(config, run)
    if left_out:
        print(left_out, file=sys.stderr)
    if as_json:
        print_json({"action": move, rule.noun[1]: changed})
    elif one_conflict:
        print(f"Event {selection.ids[0]} {_OF_ONE_CONFLICT[move][changed]}.")
    else:
        print(rule.told.format(rule.count(changed)))


async def _as_it_stands(recovery: "Recovery", move: Move, selection: "Selection") -> "Selection":
    """A conflict that is named by its id can be released even after it was dismissed."""
    from msgspec.structs import replace

    standing = (await recovery.conflict(selection.ids[0])).summary.standing
    return replace(selection, state=standing) if move is Move.RELEASE and standing is Standing.DISMISSED else selection


def _breakdown(plan: "Plan") -> str:
    return "".join(f"{name}: {count:,} {state or 'new'}\n" for (name, state), count in sorted(plan.groups.items()))


async def _with_progress(recovery: "Recovery", plan: "Plan") -> int:
    changed, shown = 0, len(plan.ids) > _LONG_RUN and sys.stderr.isatty()
    async for count in recovery.carry_out(plan):
        changed += count
        if shown:
            print(f"\r{changed:,} of {len(plan.ids):,}", end="", file=sys.stderr, flush=True)
    if shown:
        print(file=sys.stderr)
    return changed


@app.command(help=_help(Move.RETRY))
@choosing
def retry(
    selection: "Selection",
    original_settings: Annotated[
        bool, typer.Option("--original-settings", help="Use the destination's settings of the first attempt.")
    ] = False,
    yes: Yes = False,
    as_json: AsJson = False,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    _act(Move.RETRY, selection, yes, as_json, config, original_settings=original_settings)


@app.command(help=_help(Move.REPLAY))
@choosing
def replay(
    selection: "Selection",
    to: Annotated[str | None, typer.Option(help="Send to this destination, whether or not it went there.")] = None,
    test: Annotated[bool, typer.Option("--test", help="Send to n8n's test URL instead, and record nothing.")] = False,
    yes: Yes = False,
    as_json: AsJson = False,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    if not test:
        _act(Move.REPLAY, selection, yes, as_json, config, to=to)
    elif len(selection.ids) == 1:
        _send_to_editor(selection.ids[0], to or selection.destination, as_json, config)
    else:
        raise Problem("n8n's editor listens for one event. Name it: oncehook events replay ID --test")


def _send_to_editor(event_id: int, destination: str | None, as_json: bool, config: Path) -> None:
    from oncehook.admin.find.records import as_text, require_story
    from oncehook.config import load
    from oncehook.model import Result
    from oncehook.n8n.address import WebhookAddress
    from oncehook.n8n.testing import send_to_test_url

    loaded = load(config)
    settings = loaded.settings

    async def run(store: "Store") -> Result:
        story = await store.read(lambda session: require_story(session, event_id))
        if story.summary.erased_at:
            raise Problem(f"The body of event {event_id} was erased, so it cannot be sent.")
        source = settings.sources.get(story.summary.source)
        workflows = [name for name in (source and source.to) or () if WebhookAddress.of(settings.destinations[name])]
        if not destination and len(workflows) != 1:
            raise Problem(f"Its source leads to {len(workflows)} n8n webhooks. Name one with --to.")
        return await send_to_test_url(loaded, story, destination or workflows[0])

    result = with_store(config, run)
    answer = as_text(result.answer)
    if as_json:
        fields = {"outcome": result.outcome, "status": result.status, "explanation": result.explanation}
        print_json({**fields, "answer": answer})
    else:
        say(f"{result.explanation or f'n8n answered {result.status}'}.\n{answer}".strip())
    if result.outcome is not Outcome.DONE:
        raise typer.Exit(1)


def _add_plain(move: Move) -> None:
    @app.command(move, help=_help(move))
    @choosing
    def command(
        selection: "Selection", yes: Yes = False, as_json: AsJson = False, config: ConfigPath = DEFAULT_CONFIG
    ) -> None:
        _act(move, selection, yes, as_json, config)


for _move in (Move.CANCEL, Move.DONE, Move.RELEASE, Move.DISMISS, Move.ERASE):
    _add_plain(_move)


@app.command("step-done")
def step_done(
    event_id: EventId,
    step: Annotated[str, typer.Argument(help="The step's name.")],
    result: Annotated[str, typer.Option(help="What the step would have returned, as JSON.")] = "null",
    destination: ToDestination = None,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Say that a step which was cut off did happen, and go on after it."""
    with_store(config, lambda store: recovery_on(store, config).finish_step(event_id, step, result, destination))
    print("The step is recorded as done.")
