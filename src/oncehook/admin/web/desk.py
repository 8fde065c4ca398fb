"""What the API and the pages both call: the operations, bound to this gateway and to whoever asks."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request
from fastapi.responses import StreamingResponse

from oncehook.admin import sending
from oncehook.admin.find import exporting
from oncehook.admin.find.finder import Finder
from oncehook.admin.find.masking import mask_for
from oncehook.admin.find.records import Record, as_text, event_record, iso, rejection_record, story_record
from oncehook.admin.recover import rejections
from oncehook.admin.recover.planning import Plan
from oncehook.admin.recover.recovery import Recovery
from oncehook.admin.recover.running import Runs
from oncehook.gateway import Gateway
from oncehook.model import storable
from oncehook.store import rejected
from oncehook.store.queries import Selection

LIST_SECONDS = 0.035
TEXT_SECONDS = 1.0
LONGEST_SEARCH_SECONDS = 10
_MEDIA_TYPES = {exporting.Format.JSONL: "application/x-ndjson", exporting.Format.CSV: "text/csv"}


@dataclass(frozen=True)
class Desk:
    gateway: Gateway
    runs: Runs
    actor: str

    @property
    def finder(self) -> Finder:
        gateway = self.gateway
        return Finder(gateway.store, lambda: gateway.config.settings, mask_for(gateway.config))

    @property
    def recovery(self) -> Recovery:
        return Recovery(self.finder, self.actor, self.gateway.clock)

    async def events(self, selection: Selection, limit: int, before: int | None, seconds: float | None) -> Record:
        usual = TEXT_SECONDS if selection.text else LIST_SECONDS
        page = await self.finder.page(selection, limit, before, usual if seconds is None else seconds)
        return {
            "events": [event_record(each) | {"excerpt": page.excerpts.get(each.id) or None} for each in page.events],
            "before": page.before,
            "looked_back_to": page.looked_back_to and iso(page.looked_back_to),
        }

    async def story(self, event_id: int) -> Record:
        mask = self.finder.mask
        return await self.gateway.store.read(lambda session: story_record(session, event_id, mask))

    def export(self, selection: Selection, kind: exporting.Format) -> StreamingResponse:
        headers = {"content-disposition": f'attachment; filename="events.{kind}"'}
        return StreamingResponse(exporting.export(self.finder, selection, kind), 200, headers, _MEDIA_TYPES[kind])

    async def carry_out(self, run_id: str, plan: Plan) -> Record:
        return await self.runs.start(run_id, plan.move, len(plan.ids), self.recovery.carry_out(plan))

    async def rejections(self, source: str | None, limit: int, before: int | None) -> Record:
        source = source and storable(source)
        found = await self.gateway.store.read(lambda s: rejected.find(s, limit=limit + 1, source=source, before=before))
        more = found[limit - 1].id if len(found) > limit else None
        return {"requests": [rejection_record(each) for each in found[:limit]], "before": more}

    async def rejection(self, rejection_id: int) -> Record:
        store, config = self.gateway.store, self.gateway.config
        rejection = await rejections.require_rejection(store, rejection_id)
        findings, scrub = await rejections.diagnose(store, config, rejection), config.scrubber.text
        return rejection_record(rejection, self.finder.mask) | {
            "passes": any(each.cause == rejections.PASSES for each in findings),
            "findings": [{"cause": scrub(each.cause), "fix": scrub(each.fix)} for each in findings],
        }

    async def reverifiable(self, ids: Sequence[int], source: str | None, up_to: int | None) -> Record:
        source = source and storable(source)
        passing, failing = await rejections.sort_out(self.recovery, self.gateway.config, ids, source)
        passing = [each for each in passing if up_to is None or each <= up_to]
        return {"ids": passing, "still_rejected": len(failing), "up_to": max(passing, default=0)}

    async def reverify(self, run_id: str, ids: Sequence[int]) -> Record:
        async def admit() -> AsyncIterator[int]:
            async for each in rejections.reverify(self.recovery, self.gateway.config, ids, admit=True):
                yield bool(each.admissions)

        return await self.runs.start(run_id, "reverify", len(ids), admit())

    async def send_test(self, source: str) -> list[Record]:
        """One made-up event, twice, so that the second answer shows the duplicate being caught."""
        replies = await sending.send_signed(self.gateway.config, source, None, {}, times=2, at_once=False)
        await self.recovery.note("send a test event", source)
        return [{"status": each.status, "body": as_text(each.body)} for each in replies]


async def _desk(request: Request) -> Desk:
    shared, actor = request.app.state, getattr(request.state, "actor", "")
    return Desk(shared.gateway, shared.runs, actor)


AtDesk = Annotated[Desk, Depends(_desk)]
