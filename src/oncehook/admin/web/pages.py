"""The dashboard's pages that only show."""

import re
from typing import Any

from fastapi import APIRouter
from fastapi.responses import Response

from oncehook.admin.access import page_url
from oncehook.admin.find.finder import LONGEST_TEXT
from oncehook.admin.find.records import Record, action_records
from oncehook.admin.sending import real_destinations
from oncehook.admin.status.overview import Period, overview
from oncehook.admin.web import asking
from oncehook.admin.web.api import Id
from oncehook.admin.web.desk import AtDesk, Desk
from oncehook.admin.web.rendering import InView
from oncehook.model import Problem, storable
from oncehook.store import queries

router = APIRouter()
_MOST_HOLDERS = 200


@router.get("/")
async def first_page(desk: AtDesk, view: InView, period: Period = Period.DAY) -> Response:
    newest, _ = await desk.gateway.store.read(queries.last_ids)
    return await view.render("overview", **await overview(desk.gateway, period), periods=Period, unused=not newest)


@router.get("/events")
async def events(desk: AtDesk, view: InView) -> Response:
    given = view.query()
    live, sought, run = given.pop("live", None), given.pop("q", "").strip(), given.pop("run", None)
    if sought:
        given |= await _interpret(desk, sought)
    found: Record = {"events": [], "before": None, "looked_back_to": None}
    problem, asked = None, asking.Listing(**given)
    try:
        found = await desk.events(asked.selection(view.zone), asked.limit, asked.before, asked.seconds)
    except Problem as error:  # shown beside the form, so that it can be put right
        problem = str(error)
    return await view.render(
        "events",
        400 if problem else 200,
        **found,
        chosen={name: value for name, value in given.items() if name in asking.Filter.model_fields},
        continued=asked.before,
        sought=sought or given.get("text", ""),
        numbered=await _numbered(desk, sought),
        live=bool(live),
        problem=problem,
        run=run and await desk.runs.record(run),
    )


async def _interpret(desk: Desk, sought: str) -> dict[str, Any]:
    """The search box takes a key or any text."""
    if holders := await desk.finder.holders(storable(sought)):
        return {"ids": holders[:_MOST_HOLDERS]}
    return {"key" if len(sought) > LONGEST_TEXT else "text": sought}


async def _numbered(desk: Desk, sought: str) -> int | None:
    """The event with this id. It is only offered, since "#1042" is as likely to be an order's number."""
    match = re.fullmatch(r"#?([0-9]{1,18})", sought)
    return int(match[1]) if match and await desk.finder.summaries([int(match[1])]) else None


@router.get("/events/{id}")
async def event(desk: AtDesk, view: InView, id: Id, run: str | None = None) -> Response:
    return await view.render("event", event=await desk.story(id), run=run and await desk.runs.record(run))


@router.get("/rejected")
async def rejected(desk: AtDesk, view: InView) -> Response:
    asked = asking.RejectedListing(**view.query())
    found = await desk.rejections(asked.source, asked.limit, asked.before)
    return await view.render("rejected", **found, source=asked.source)


@router.get("/rejected/{id}")
async def rejection(desk: AtDesk, view: InView, id: Id) -> Response:
    return await view.render("rejection", request=await desk.rejection(id))


@router.get("/sources")
async def sources(desk: AtDesk, view: InView) -> Response:
    settings = desk.gateway.config.settings
    real = {name: real_destinations(settings, name) for name in settings.sources}
    return await view.render("sources", **await overview(desk.gateway, Period.DAY), real=real)


@router.get("/destinations")
async def destinations(desk: AtDesk, view: InView) -> Response:
    return await view.render("destinations", **await overview(desk.gateway, Period.DAY))


@router.get("/activity")
async def activity(desk: AtDesk, view: InView) -> Response:
    asked = asking.Paging(**view.query())
    actions = await desk.gateway.store.read(lambda session: action_records(session, asked.limit, asked.before))
    return await view.render("activity", actions=actions, more=len(actions) == asked.limit)


@router.get("/reference")
async def reference(view: InView) -> Response:
    address = page_url(view.gateway.config.settings.server, "/api/events")
    return await view.render("reference", paths=view.request.app.openapi()["paths"], address=address)
