"""Putting things right: carrying out moves, finishing steps, conflicts and pauses."""

import asyncio
import functools
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from oncehook.admin.courtesy import Courtesy
from oncehook.admin.find.finder import Finder
from oncehook.admin.find.records import require_story
from oncehook.admin.recover.moves import RULES, Move
from oncehook.admin.recover.planning import Options, Plan, make_plan, require_destination, settings_of
from oncehook.delivery.routing import Router
from oncehook.model import Clock, Event, Problem, Standing, State
from oncehook.notation.bodies import NOT_JSON, parse_body, parse_json
from oncehook.store import Store, actions, erasing, steps
from oncehook.store.actions import Deed
from oncehook.store.batch import Route, Session, key_digest
from oncehook.store.queries import Content, Selection, Story, Summary

_ROWS_AT_ONCE, _BODIES_AT_ONCE = 500, 200


@dataclass(frozen=True)
class Recovery:
    finder: Finder
    actor: str
    clock: Clock

    @property
    def store(self) -> Store:
        return self.finder.store

    def deed(self, action: str) -> Deed:
        return Deed(action, self.actor, self.clock())

    async def plan(self, move: Move, selection: Selection, options: Options | None = None) -> Plan:
        return await make_plan(self.finder, move, selection, options or Options())

    async def carry_out(self, plan: Plan) -> AsyncIterator[int]:
        """Works in small transactions, oldest first, and yields how many things each one changed."""
        work = {
            Move.REPLAY: self._replay,
            Move.RELEASE: self._settle,
            Move.DISMISS: self._settle,
            Move.ERASE: self._erase,
        }.get(plan.move, self._move)
        courtesy, size = Courtesy(self.store), _BODIES_AT_ONCE if plan.move is Move.ERASE else _ROWS_AT_ONCE
        for start in range(0, len(plan.ids), size):
            yield await work(plan, plan.ids[start : start + size])
            await courtesy.rest()
        if plan.move is Move.ERASE and plan.ids:
            await self._empty_log()

    async def _erase(self, plan: Plan, ids: Sequence[int]) -> int:
        return await self.store.change(functools.partial(erasing.erase, event_ids=ids, deed=self.deed(plan.move)))

    async def _empty_log(self) -> None:
        from oncehook.store.sqlite import SqliteStore, file

        if isinstance(self.store, SqliteStore):
            await asyncio.to_thread(file.empty_log, self.store.path)

    async def _move(self, plan: Plan, ids: Sequence[int]) -> int:
        to, original = RULES[plan.move].to, plan.options.original_settings
        deed = self.deed("retry with the original settings" if original else plan.move)
        states = [State(each) for each in plan.states]
        assert to
        return await self.store.change(
            lambda session: actions.move(session, ids, states, to, deed, plan.cutoff, original_settings=original)
        )

    async def _replay(self, plan: Plan, ids: Sequence[int]) -> int:
        if to := plan.options.to:
            wanted = [(event_id, to) for event_id in ids]
        else:
            wanted = await self.store.read(lambda session: actions.owners(session, ids))
        destinations = settings_of(self.finder).destinations
        ordered = {name: each.order_by for name, each in destinations.items() if each.order_by}
        order_keys = {}
        async for summary, content in self.finder.contents([id for id, name in wanted if name in ordered]):
            event = _event(summary, content)
            for name, order_by in ordered.items():
                if value := order_by.render(event.parsed, event.headers, event.query):
                    order_keys[summary.id, name] = key_digest("", value)
        owed = [(id, Route(name, order_key=order_keys.get((id, name)))) for id, name in wanted]
        deed = self.deed(plan.move)
        return await self.store.change(lambda session: actions.replay(session, owed, plan.cutoff, deed))

    async def _settle(self, plan: Plan, ids: Sequence[int]) -> int:
        routes: dict[int, Sequence[Route]] = dict.fromkeys(ids, ())
        if plan.move is Move.RELEASE:
            routes = {
                summary.id: self._routes(summary, content) async for summary, content in self.finder.contents(ids)
            }
        to, deed = Standing.RELEASED if plan.move is Move.RELEASE else Standing.DISMISSED, self.deed(plan.move)

        async def settle(session: Session) -> int:
            return sum([await actions.settle_conflict(session, id, to, routes[id], deed) for id in sorted(routes)])

        return await self.store.change(settle)

    def _routes(self, summary: Summary, content: Content) -> Sequence[Route]:
        """Where a stored event would go if it arrived now."""
        settings = settings_of(self.finder)
        if summary.source not in settings.sources:
            raise Problem(f'The source "{summary.source}" is no longer in the config, so nothing says where this goes.')
        return Router(settings, summary.source).routes(_event(summary, content), summary.received_at)

    async def finish_step(self, event_id: int, name: str, result: str, destination: str | None) -> None:
        """Say that a step which was cut off did happen, and go on after it."""
        if parse_json(result) is NOT_JSON:
            raise Problem("A step's result must be JSON, such as 42, '\"INV-7\"' or '{\"id\": 7}'.")
        deed = self.deed(f"done step {name}")

        async def finish(session: Session) -> None:
            story = await require_story(session, event_id)
            in_doubt = {step.delivery_id for step in story.steps if step.name == name and step.result is None}
            waiting = [
                each
                for each in story.summary.deliveries
                if each.id in in_doubt
                and each.state in RULES[Move.RETRY].usual
                and destination in (None, each.destination)
            ]
            if len(waiting) != 1:
                hint = "Name one with --destination." if waiting else "See its steps with `events show`."
                raise Problem(f"Event {event_id} has {len(waiting)} deliveries held up by a step {name!r}. {hint}")
            owner = bytes.fromhex(waiting[0].idempotency_key)
            await steps.finish(session, owner, name, result.encode(), deed.at)
            # Another step may be in doubt too, and must go on holding it.
            if not any(s.delivery_id == waiting[0].id and s.name != name and s.result is None for s in story.steps):
                await actions.move(session, [waiting[0].id], [waiting[0].state], State.PENDING, deed)
            else:
                await actions.record(session, deed, [(event_id, waiting[0].destination)])

        await self.store.change(finish)

    async def note(self, action: str, detail: str) -> None:
        """Record something that was done outside the store."""
        deed = self.deed(action)
        await self.store.change(lambda session: actions.record(session, deed, [(None, detail)]))

    async def conflict(self, event_id: int) -> Story:
        """Raises Problem if the event never was one."""
        story = await self.store.read(functools.partial(require_story, event_id=event_id))
        if story.summary.conflicts_with is None:
            others = f" Its conflicts are: {', '.join(map(str, story.conflicts))}." if story.conflicts else ""
            raise Problem(f"Event {event_id} is not a conflict.{others}")
        return story

    async def set_paused(self, destination: str, paused: bool) -> bool:
        """False if it was so already."""
        require_destination(settings_of(self.finder), destination)
        deed = self.deed("pause" if paused else "resume")
        return await self.store.change(lambda session: actions.set_paused(session, destination, paused, deed))


def _event(summary: Summary, content: Content) -> Event:
    parsed = parse_body(content.body, content.headers)
    return Event(summary.key, summary.type, content.body, content.headers, content.query, summary.keying, b"", parsed)
