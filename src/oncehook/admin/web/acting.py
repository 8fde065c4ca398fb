"""The dashboard's actions. Each is shown first, and its form carries a run's id, so that a double click acts once."""

from collections.abc import AsyncIterator
from typing import Literal

from fastapi import APIRouter
from fastapi.responses import Response

from oncehook.admin.find.records import iso
from oncehook.admin.recover.moves import Move
from oncehook.admin.recover.planning import why_nothing
from oncehook.admin.sending import real_destinations
from oncehook.admin.web import asking
from oncehook.admin.web.api import Id
from oncehook.admin.web.desk import AtDesk
from oncehook.admin.web.rendering import InView
from oncehook.model import Problem

router = APIRouter()


@router.get("/export")
async def export(desk: AtDesk, view: InView) -> Response:
    asked = asking.Exporting(**view.query())
    return desk.export(asked.selection(view.zone), asked.format)


@router.get("/act/{move}")
async def ask(desk: AtDesk, view: InView, move: Move) -> Response:
    given = view.query()
    choice = asking.Choice(**given)
    selection = choice.selection(view.zone)
    plan = await desk.recovery.plan(move, selection, choice.options())
    return await view.render(
        "confirm",
        plan=plan.record(),
        given=given,
        choice=choice,
        # "2h" would mean a later time when the form comes back.
        pinned={name: iso(at) for name in ("since", "until") if (at := getattr(selection, name)) is not None},
        event=await desk.story(choice.ids[0]) if len(choice.ids) == 1 else None,
        why_nothing=await why_nothing(desk.finder, plan, selection) if choice.ids and not plan.ids else None,
    )


@router.post("/act/{move}")
async def act(desk: AtDesk, view: InView, move: Move) -> Response:
    form = await view.form()
    run_id = form.pop("run", "")
    choice = asking.Choice(**form)
    run = await desk.carry_out(run_id, await desk.recovery.plan(move, choice.selection(view.zone), choice.options()))
    if len(choice.ids) == 1 and run["finished"]:
        return view.redirect(f"/events/{choice.ids[0]}", run=run_id)
    return view.redirect(f"/runs/{run_id}")


@router.get("/runs/{id}")
async def progress(desk: AtDesk, view: InView, id: str) -> Response:
    return await view.render("run", run=await desk.runs.record(id))


@router.post("/events/{id}/step")
async def finish_step(desk: AtDesk, view: InView, id: Id) -> Response:
    form = await view.form()
    run_id = form.pop("run", "")
    done = asking.StepDone(**form)

    async def finish() -> AsyncIterator[int]:
        await desk.recovery.finish_step(id, done.step, done.result, done.destination)
        yield 1

    await desk.runs.start(run_id, "step", 1, finish())
    return view.redirect(f"/events/{id}", run=run_id)


@router.get("/reverify")
async def ask_to_reverify(desk: AtDesk, view: InView) -> Response:
    given = view.query()
    choice = asking.RejectedChoice(**given)
    passing = await desk.reverifiable(choice.ids, choice.source, None)
    return await view.render("reverify", **passing, given=given)


@router.post("/reverify")
async def reverify(desk: AtDesk, view: InView) -> Response:
    form = await view.form()
    run_id = form.pop("run", "")
    choice = asking.RejectedChoice(**form)
    await desk.reverify(run_id, (await desk.reverifiable(choice.ids, choice.source, choice.up_to))["ids"])
    return view.redirect(f"/runs/{run_id}")


@router.post("/destinations/{name}/{action}")
async def pause_or_resume(desk: AtDesk, view: InView, name: str, action: Literal["pause", "resume"]) -> Response:
    await desk.recovery.set_paused(name, action == "pause")
    return view.redirect("/destinations")


@router.post("/sources/{name}/test")
async def send_test(desk: AtDesk, view: InView, name: str) -> Response:
    run_id, real = (await view.form()).get("run"), real_destinations(desk.gateway.config.settings, name)
    if not run_id:
        return await view.render("test", name=name, real=real)

    async def send() -> AsyncIterator[int]:
        replies = await desk.send_test(name)
        if refused := [each for each in replies if each["status"] >= 300]:
            raise Problem(f"The test event was answered with {refused[0]['status']}. See why under Rejected.")
        yield len(replies)

    await desk.runs.start(run_id, "test", 2, send())
    return view.redirect("/events", source=name, run=run_id, live=1)
