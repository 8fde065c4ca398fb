"""Finding events: a page within a time limit, every match, or each new one as it comes."""

import asyncio
import functools
import json
import math
import re
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from urllib.parse import quote, quote_plus

from msgspec.structs import replace

from oncehook.admin.find.records import Mask, NotFound, parse_time
from oncehook.config import Settings
from oncehook.model import Millis, Problem, Standing, State, storable
from oncehook.notation.tables import suggest
from oncehook.store import Store, queries, search
from oncehook.store.batch import Session, key_digest
from oncehook.store.queries import Content, Selection, Summary
from oncehook.store.search import Extent

STATES: dict[str, State | Standing] = {each.value: each for each in (*State, *Standing)}
LONGEST_TEXT = 200
_BATCH = 1000
_FIRST_WIDTH = 512
_SECONDS_A_STRETCH = 0.012
_BEFORE_A_MATCH, _AFTER_A_MATCH = 20, 100
_TAIL_SECONDS = 0.5
_TAIL_OVERLAP = 6  # looks, since two nodes may commit their ids out of order


def select(
    ids: Sequence[int] = (),
    state: str | None = None,
    since: str | None = None,
    until: str | None = None,
    zone: tzinfo | None = None,
    **names: str | None,
) -> Selection:
    """A selection from what a person typed."""
    if state is not None and (state := state.strip().lower()) not in STATES:
        raise Problem(f'There is no state "{state}". {suggest(state, STATES)}')
    if text := names.get("text"):
        if not 0 < len(text.strip()) <= LONGEST_TEXT:
            raise Problem(f"Search for 1 to {LONGEST_TEXT} characters.")
        names["text"] = text.strip()
    if odd := [each for each in ids if not 0 < each < 2**63]:
        raise NotFound(f"There is no event {odd[0]}.")
    # An unset shell variable must not widen a choice to every event.
    if empty := [name for name, value in names.items() if value == ""]:
        raise Problem(f"The {empty[0]} to look for is empty.")
    return Selection(
        ids=tuple(ids),
        state=STATES[state] if state else None,
        since=None if since is None else parse_time(since, zone),
        until=None if until is None else parse_time(until, zone),
        **{name: storable(value) for name, value in names.items() if value is not None},
    )


@dataclass
class Page:
    events: list[Summary] = field(default_factory=list)
    excerpts: dict[int, str] = field(default_factory=dict)  # where the text was found
    before: int | None = None  # where to go on; None once everything has been looked at
    looked_back_to: Millis | None = None  # set if time ran out before the page was full


@dataclass(frozen=True)
class Finder:
    """Settings are fetched only for a look-up by key, and the mask only for text."""

    store: Store
    settings: Callable[[], Settings | None] = lambda: None
    mask: Mask = lambda source, data: data

    async def page(
        self, selection: Selection, limit: int, before: int | None = None, seconds: float = math.inf
    ) -> Page:
        page, deadline = Page(), time.monotonic() + seconds
        ids: list[int] = []
        async for found, floor in self._walk(selection, before, min(limit + 1, _BATCH)):
            ids += found
            page.excerpts |= found
            page.before = floor + 1 if floor else None
            if len(ids) > limit:
                ids, page.before = ids[:limit], ids[limit - 1]
                break
            if page.before and time.monotonic() > deadline:
                page.looked_back_to = await self.store.read(functools.partial(search.time_at, event_id=page.before))
                break
        page.events = await self.summaries(ids)
        return page

    async def every(self, selection: Selection, before: int | None = None) -> AsyncIterator[list[int]]:
        """The ids of all matches, newest first, some at a time."""
        async for found, _ in self._walk(selection, before, _BATCH):
            if found:
                yield list(found)

    async def tail(self, selection: Selection, after: int | None = None) -> AsyncGenerator[list[Summary], None]:
        """At each look, the matches that are new, oldest first. It never ends."""
        if after is None:
            after, _ = await self.store.read(queries.last_ids)
        marks, seen = deque([after], _TAIL_OVERLAP), set[int]()
        while True:
            newest, _ = await self.store.read(queries.last_ids)
            ids = [id async for found, _ in self._walk(selection, None, _BATCH, marks[0]) for id in found]
            fresh = sorted(set(ids) - seen)
            for start in range(0, len(fresh) or 1, _BATCH):
                yield (await self.summaries(fresh[start : start + _BATCH]))[::-1]
            seen = set(ids)
            marks.append(max(newest, after))
            await asyncio.sleep(_TAIL_SECONDS)

    async def summaries(self, ids: Sequence[int]) -> list[Summary]:
        return await self.store.read(lambda s: queries.summaries(s, ids)) if ids else []

    async def contents(self, ids: Sequence[int]) -> AsyncIterator[tuple[Summary, Content]]:
        """Newest first, with few bodies in memory at once. Events that have been pruned meanwhile are left out."""
        summaries = {each.id: each for each in await self.summaries(ids)}
        left = list(summaries)
        while left and (
            some := await self.store.read(functools.partial(queries.contents, event_ids=left, most_bytes=1024**2))
        ):
            for id, content in some.items():
                yield summaries[id], content
            last = min(some)
            left = [id for id in left if id < last]

    async def holders(self, key: str) -> list[int]:
        """The events that have a key in any source, and their conflicts. Only those that outlived it take a search."""
        if (settings := self.settings()) is None:
            return []
        digests = [key_digest(scope, key) for name in settings.sources for scope in {name, settings.scope_of(name)}]
        # A shorter lifetime than the bodies' would make this a search of everything; `_walk` bounds that in time.
        lifetime = max(settings.server.keep_bodies, min(map(settings.key_lifetime, settings.sources), default=0))
        before = self.store.clock() - lifetime

        async def look(session: Session) -> set[int]:
            return {*await search.holders(session, digests), *await search.former_holders(session, key, before)}

        return sorted(await self.store.read(look), reverse=True)

    def _keys_are_indexed(self, source: str | None) -> bool:
        """Whether a key lasts as long as a delivered event, which a window or `key = "none"` undoes."""
        settings = self.settings()
        if settings is None or (source and source not in settings.sources):
            return False
        return all(
            each.key != "none" and settings.key_lifetime(name) >= settings.server.keep_bodies
            for name, each in settings.sources.items()
            if source in (None, name)
        )

    async def _walk(
        self, selection: Selection, before: int | None, most: int, above: int = 0
    ) -> AsyncIterator[tuple[dict[int, str], int]]:
        """Yields matches with their excerpts, and the newest id not yet looked at; 0 at the end."""
        if selection.key is not None and not selection.ids and not above and self._keys_are_indexed(selection.source):
            selection = replace(selection, ids=await self.holders(selection.key))  # none: it may be of an old source
        whole = await self.store.read(lambda session: search.extent(session, selection))
        bottom, top = max(whole.floor, above), min(whole.top, (before or 2**63) - 1)
        spellings = _spellings(selection.text) if selection.text else []
        width = top - bottom if whole.few else _FIRST_WIDTH
        while top > bottom:
            stretch = Extent(max(bottom, top - width), top, whole.few)
            ids, floor, seconds = await self.store.read(functools.partial(_look, selection, spellings, stretch, most))
            if ids is None:
                width = max(1, (top - stretch.floor) // 2)
                continue
            if not whole.few:
                width = max(_FIRST_WIDTH // 8, int(width * min(4, _SECONDS_A_STRETCH / max(seconds, 1e-6))))
            top = floor if floor > bottom else 0
            if not selection.text:
                yield dict.fromkeys(ids, ""), top
                continue
            async for summary, content in self.contents(ids):
                excerpt = _excerpt(selection.text, spellings, summary.key, self.mask(summary.source, content.body))
                yield {} if excerpt is None else {summary.id: excerpt}, summary.id - 1
            yield {}, top


async def _look(
    selection: Selection, spellings: Sequence[bytes], stretch: Extent, most: int, session: Session
) -> tuple[list[int] | None, int, float]:
    """The matches in a stretch, where to go on, and how long it took."""
    started = time.monotonic()
    ids = await search.scan(session, selection, spellings, stretch, most)
    floor, seconds, state = stretch.floor, time.monotonic() - started, selection.state
    if ids and len(ids) == most:
        floor = ids[-1] - 1
    elif ids == [] and not stretch.few and isinstance(state, State) and state is not State.DELIVERED:
        floor = await search.next_in_state(session, state, selection.destination, floor)
    return ids, floor, seconds


def _spellings(text: str) -> list[bytes]:
    """Text as it stands plainly, in JSON and in a form. Databases ignore only the case of ASCII letters."""
    found = set()
    for each in {text, text.lower(), text.upper(), text.capitalize(), text.title()}:
        in_json = {json.dumps(each, ensure_ascii=escaped)[1:-1] for escaped in (True, False)}
        found |= {each, *in_json, *(one.replace("/", "\\/") for one in in_json), quote(each, safe=""), quote_plus(each)}
    return sorted({each.encode().lower() for each in found})


def _excerpt(text: str, spellings: Sequence[bytes], key: str, body: bytes) -> str | None:
    if match := re.search(b"|".join(map(re.escape, spellings)), body.lower()):
        piece = body[max(0, match.start() - _BEFORE_A_MATCH) : match.end() + _AFTER_A_MATCH]
        return " ".join(piece.decode(errors="ignore").split())
    return "" if text.lower() in key.lower() else None
