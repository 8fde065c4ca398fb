"""The admin API."""

import contextlib
import time
from typing import Annotated, Literal

from fastapi import APIRouter, Header, Path, Query, Security
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPBearer

from oncehook.admin.find.records import Record, action_records, event_record
from oncehook.admin.recover.moves import Move
from oncehook.admin.recover.running import new_run_id
from oncehook.admin.sending import real_destinations
from oncehook.admin.status.overview import Period, overview
from oncehook.admin.web import answers, asking
from oncehook.admin.web.desk import AtDesk
from oncehook.model import Problem
from oncehook.store import queries

TAIL_SECONDS = 5  # short, since a gateway that is stopping waits for open requests

router = APIRouter(
    prefix="/api",
    dependencies=[Security(HTTPBearer(auto_error=False, description="The admin token."))],  # the guard checks it
    responses={"4XX": {"model": answers.Error, "description": "What is wrong with the request."}},
)
Id = Annotated[int, Path(ge=1, le=2**62)]
Once = Annotated[str | None, Header(description="A request with a key that was used before gets that run again.")]


@router.get("/overview", response_model=answers.Overview)
async def get_overview(desk: AtDesk, period: Period = Period.DAY) -> Record:
    """What needs a person, traffic over time, and every source, destination and node."""
    return await overview(desk.gateway, period)


@router.get("/events", response_model=answers.Events)
async def list_events(desk: AtDesk, asked: Annotated[asking.Listing, Query()]) -> Record:
    """Events, newest first. A page may be short, or empty, while `before` is still set."""
    return await desk.events(asked.selection(), asked.limit, asked.before, asked.seconds)


@router.get("/events/tail", response_model=answers.Tail)
async def tail_events(desk: AtDesk, asked: Annotated[asking.Tailing, Query()]) -> Record:
    """New events, oldest first. It waits up to five seconds for one."""
    after = (await desk.gateway.store.read(queries.last_ids))[0] if asked.after is None else asked.after
    deadline = time.monotonic() + TAIL_SECONDS
    async with contextlib.aclosing(desk.finder.tail(asked.selection(), after)) as looks:
        while not (fresh := await anext(looks)) and time.monotonic() < deadline:
            pass
    return {"events": [event_record(each) for each in fresh], "after": fresh[-1].id if fresh else after}


@router.get("/events/export", response_class=StreamingResponse)
async def export_events(desk: AtDesk, asked: Annotated[asking.Exporting, Query()]) -> StreamingResponse:
    """Every match with its body, as JSON Lines or CSV."""
    return desk.export(asked.selection(), asked.format)


@router.get("/events/{id}", response_model=answers.Story)
async def get_event(desk: AtDesk, id: Id) -> Record:
    """An event's story: receipts, body, deliveries, attempts, steps and actions."""
    return await desk.story(id)


@router.post("/events/{action}/preview", response_model=answers.Preview)
async def preview_action(desk: AtDesk, action: Move, choice: asking.Choice) -> Record:
    """Count what an action would change. Nothing is changed."""
    return (await desk.recovery.plan(action, choice.selection(), choice.options())).record()


@router.post("/events/{action}", response_model=answers.Run)
async def take_action(desk: AtDesk, action: Move, choice: asking.Choice, idempotency_key: Once = None) -> Record:
    """Retry, replay, cancel, done, release, dismiss or erase. A run that takes over a second goes on by itself."""
    plan = await desk.recovery.plan(action, choice.selection(), choice.options())
    return await desk.carry_out(idempotency_key or new_run_id(), plan)


@router.post("/events/{id}/steps/done", response_model=answers.Story)
async def finish_step(desk: AtDesk, id: Id, done: asking.StepDone) -> Record:
    """Say that a step which was cut off did happen, and go on after it."""
    await desk.recovery.finish_step(id, done.step, done.result, done.destination)
    return await desk.story(id)


@router.get("/runs/{id}", response_model=answers.Run)
async def get_run(desk: AtDesk, id: str) -> Record:
    """How far an action has come."""
    return await desk.runs.record(id)


@router.get("/actions", response_model=list[answers.Action])
async def list_actions(desk: AtDesk, asked: Annotated[asking.Paging, Query()]) -> list[Record]:
    """What people have done, newest first. For more, pass the last id as `before`."""
    return await desk.gateway.store.read(lambda session: action_records(session, asked.limit, asked.before))


@router.get("/rejected", response_model=answers.Rejections)
async def list_rejected(desk: AtDesk, asked: Annotated[asking.RejectedListing, Query()]) -> Record:
    """Rejected requests, newest first."""
    return await desk.rejections(asked.source, asked.limit, asked.before)


@router.get("/rejected/{id}", response_model=answers.Diagnosis)
async def get_rejected(desk: AtDesk, id: Id) -> Record:
    """A rejected request, and the change that would let it pass."""
    return await desk.rejection(id)


@router.post("/rejected/reverify/preview", response_model=answers.Reverifiable)
async def preview_reverify(desk: AtDesk, choice: asking.RejectedChoice) -> Record:
    """Which rejected requests pass under the present config. Nothing is changed."""
    return await desk.reverifiable(choice.ids, choice.source, choice.up_to)


@router.post("/rejected/reverify", response_model=answers.Run)
async def reverify(desk: AtDesk, choice: asking.RejectedChoice, idempotency_key: Once = None) -> Record:
    """Admit and deliver those that pass."""
    passing = await desk.reverifiable(choice.ids, choice.source, choice.up_to)
    return await desk.reverify(idempotency_key or new_run_id(), passing["ids"])


@router.get("/sources", response_model=list[answers.Source])
async def list_sources(desk: AtDesk, period: Period = Period.DAY) -> list[Record]:
    """Each source with the URL to give its sender."""
    return list((await overview(desk.gateway, period))["sources"])


@router.post("/sources/{name}/test", response_model=list[answers.Reply])
async def send_test_event(desk: AtDesk, name: str, test: asking.TestEvent | None = None) -> list[Record]:
    """Send one signed, made-up event twice, and give both answers."""
    if (real := real_destinations(desk.gateway.config.settings, name)) and not (test and test.confirm):
        raise Problem(f'A test event could reach {", ".join(real)}. To go ahead, send {{"confirm": true}}.')
    return await desk.send_test(name)


@router.get("/destinations", response_model=list[answers.Destination])
async def list_destinations(desk: AtDesk, period: Period = Period.DAY) -> list[Record]:
    """Each destination's health, backlog and latency."""
    return list((await overview(desk.gateway, period))["destinations"])


@router.post("/destinations/{name}/{action}", response_model=answers.Changed)
async def pause_or_resume(desk: AtDesk, name: str, action: Literal["pause", "resume"]) -> Record:
    """While a destination is paused, its events are still accepted, and wait."""
    return {"changed": await desk.recovery.set_paused(name, action == "pause")}
