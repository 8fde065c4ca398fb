import asyncio
import functools

from oncehook.admin.recover.running import Runs
from oncehook.model import Problem, wall_clock
from oncehook.store import open_store, runs
from tests.dashboard.conftest import Api
from tests.support.gateway import source


async def test_a_run_shows_its_progress_and_how_it_ended(gateway):
    api = Api(gateway.start(source(to=[])))
    store = await open_store(gateway.folder / gateway.store, serving=False)
    elsewhere = Runs(store, wall_clock)  # as on another node

    async def endless():
        while True:
            yield 1
            await asyncio.sleep(0.01)

    async def broken():
        yield 2
        raise Problem("The disk is full.")

    def page(id):
        return api.request("GET", f"/runs/{id}").body.decode()

    assert not (await elsewhere.start("long", "retry", 10**6, endless()))["finished"]
    while not api.get("/runs/long")["changed"]:
        await asyncio.sleep(0.05)
    assert "of 1,000,000" in page("long")
    assert "<progress" in page("long")
    await elsewhere.aclose()
    assert "The gateway stopped during this run" in page("long")

    await elsewhere.start("short", "cancel", 5, broken())
    assert "The disk is full." in page("short")
    assert "2 of 5 were done" in page("short")

    await store.change(functools.partial(runs.begin, run=runs.Run("crashed", "retry", 9, 1, 1)))
    assert api.get("/runs/crashed")["finished"]
    assert "The gateway stopped during this run" in page("crashed")
    await store.close()
