"""What a move would act on, worked out so that a person can see it first."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from oncehook.admin.find.finder import Finder
from oncehook.admin.find.records import NotFound, Record
from oncehook.admin.recover.moves import RULES, Move
from oncehook.admin.words import either
from oncehook.config import Settings
from oncehook.model import Problem, Standing, State
from oncehook.notation.tables import suggest
from oncehook.store import actions, erasing, queries
from oncehook.store.actions import Cutoff, Group, Scope
from oncehook.store.queries import Selection


@dataclass(frozen=True)
class Options:
    original_settings: bool = False  # a retry uses those of the first attempt
    to: str | None = None  # a replay goes there, whatever the event's own destinations were
    delivery: int | None = None  # just this one of an event's deliveries
    as_of: str | None = None  # from a plan that was shown: leave out what has come or changed since


@dataclass
class Plan:
    move: Move
    options: Options
    states: Sequence[State | Standing]
    cutoff: Cutoff
    ids: list[int] = field(default_factory=list)  # of deliveries if `of_deliveries`, otherwise of events
    groups: Counter[tuple[str, State | None]] = field(default_factory=Counter)  # by destination and state
    left_out: str | None = None

    @property
    def of_deliveries(self) -> bool:
        return self.move in (Move.RETRY, Move.CANCEL, Move.DONE, Move.REPLAY) and not self.options.to

    def record(self) -> Record:
        return {
            "action": self.move,
            "count": len(self.ids),
            "groups": [{"destination": d, "state": state, "count": n} for (d, state), n in sorted(self.groups.items())],
            "left_out": self.left_out,
            "as_of": f"{self.cutoff.event}-{self.cutoff.delivery}-{self.cutoff.changed_at or 0}",
        }


async def make_plan(finder: Finder, move: Move, selection: Selection, options: Options) -> Plan:
    rule = RULES[move]
    if selection == Selection():
        raise Problem(f"Name events by id, or choose some, as in: oncehook events {move} --since 1h")
    if options.to == "":
        raise Problem("The destination to replay to is empty.")
    if options.to and move is not Move.REPLAY:
        raise Problem("Only a replay can go to another destination.")
    if options.original_settings and move is not Move.RETRY:
        raise Problem("Only a retry can use the original settings.")
    if selection.state and not rule.takes(selection.state) and not options.to:
        raise Problem(f"`{move}` is for {rule.those((*rule.usual, *rule.on_request))}, not {selection.state}.")
    cutoff = _parse_cutoff(options.as_of) if options.as_of else Cutoff(*await finder.store.read(queries.last_ids))
    plan = Plan(move, options, [selection.state] if selection.state else rule.usual, cutoff)
    if plan.of_deliveries:
        await _choose_deliveries(finder, plan, selection)
    else:
        await _choose_events(finder, plan, selection)
    if not plan.ids and (settings := finder.settings()):  # or a mistyped name would look like nothing left to do
        if selection.destination:
            require_destination(settings, selection.destination)
        if selection.source and selection.source not in settings.sources:
            raise NotFound(f'There is no source "{selection.source}". {suggest(selection.source, settings.sources)}')
    plan.ids.sort()
    return plan


def _parse_cutoff(text: str) -> Cutoff:
    parts = text.split("-")
    if len(parts) != 3 or not all(part.isascii() and part.isdigit() and len(part) < 19 for part in parts):
        raise Problem("as_of must be passed on as the preview gave it.")
    return Cutoff(*map(int, parts))


async def _choose_deliveries(finder: Finder, plan: Plan, selection: Selection) -> None:
    states, replaying = [State(each) for each in plan.states], plan.move is Move.REPLAY
    scope = Scope(plan.move in (Move.RETRY, Move.REPLAY), replaying, plan.options.delivery)

    async def matching(selection: Selection, states: Sequence[State]) -> list[Group]:
        return await finder.store.read(lambda s: actions.matching_deliveries(s, selection, states, plan.cutoff, scope))

    groups: list[Group] = []
    if replaying:
        async for ids in finder.every(selection):
            groups += await matching(Selection(ids=ids, destination=selection.destination), states)
    elif selection.text:
        for state in states:  # one at a time, so that only undelivered bodies are read
            async for ids in finder.every(replace(selection, state=state)):
                groups += await matching(Selection(ids=ids, destination=selection.destination), [state])
    else:
        groups = await matching(selection, states)
    if replaying and (gone := {each.destination for each in groups} - set(settings_of(finder).destinations)):
        groups = [each for each in groups if each.destination not in gone]
        plan.left_out = f"Left out, as no longer in the config: {', '.join(sorted(gone))}."
    for group in groups:
        plan.ids += group.ids
        plan.groups[group.destination, group.state] += len(group.ids)
    changes = [each.changed_at for each in groups if each.state is not State.PENDING]
    plan.cutoff = replace(plan.cutoff, changed_at=max(changes, default=0))


async def _choose_events(finder: Finder, plan: Plan, selection: Selection) -> None:
    if plan.move in (Move.RELEASE, Move.DISMISS):
        selection = replace(selection, state=plan.states[0])
    if to := plan.options.to:
        require_destination(settings_of(finder), to)
    waiting = 0
    async for ids in finder.every(selection, before=plan.cutoff.event + 1):
        if to:
            possible = functools.partial(actions.replayable, event_ids=ids, destination=to, cutoff=plan.cutoff)
            ids = await finder.store.read(possible)
            plan.groups[to, None] += len(ids)
        elif plan.move is Move.RELEASE:
            sources = settings_of(finder).sources
            found = await finder.summaries(ids)
            ids = [each.id for each in found if each.source in sources and not each.erased_at]
            if len(ids) < len(found):
                plan.left_out = "Left out: those that are erased, or whose source is no longer in the config."
        elif plan.move is Move.ERASE:
            unerased = await finder.store.read(functools.partial(erasing.survey, event_ids=ids))
            ids = [event_id for event_id, settled in unerased if settled]
            if waiting := waiting + len(unerased) - len(ids):
                plan.left_out = f"Left out: {waiting:,} undelivered or in an open conflict. Cancel or dismiss first."
        plan.ids += ids


async def why_nothing(finder: Finder, plan: Plan, selection: Selection) -> str:
    """For a plan that is empty although it names events."""
    states = []
    for each in await finder.summaries(selection.ids[:20]):
        reporting = any(delivery.awaits_report for delivery in each.deliveries)
        remark = " and erased" if each.erased_at else ", with a workflow that is to report back" if reporting else ""
        states.append(f"event {each.id} is {each.state}{remark}")
    rule, text = RULES[plan.move], "; ".join(states) or "there is no such event"
    if plan.states and not plan.options.to:
        text += f", and this acts on {rule.those(plan.states)}"
    if rule.on_request and not selection.state:
        text += f". Give the state to act on {either(rule.on_request)} ones"
    return f"Nothing was changed: {text}. {plan.left_out or ''}".strip()


def settings_of(finder: Finder) -> Settings:
    settings = finder.settings()
    if settings is None:
        raise Problem("This needs a config without mistakes. See them with: oncehook check")
    return settings


def require_destination(settings: Settings, name: str) -> None:
    if name not in settings.destinations:
        raise NotFound(f'There is no destination "{name}". {suggest(name, settings.destinations)}')
