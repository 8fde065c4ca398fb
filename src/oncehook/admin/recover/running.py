"""Actions that run on after their request has been answered, once however often they are asked for."""

import asyncio
import contextlib
import functools
import logging
import re
import secrets
from collections.abc import AsyncIterator

from oncehook.admin.find.records import NotFound, Record, iso
from oncehook.model import Clock, Problem
from oncehook.store import Store, StoreUnavailable, runs
from oncehook.store.runs import Run

log = logging.getLogger(__name__)

_USUAL_SECONDS = 1  # most are over by then, and are answered as finished
_REPORT_EVERY = 500
_SILENT_WHEN_DEAD = 60_000
_ID = re.compile(r"[\w-][\w.:-]{0,99}", re.ASCII)
_STOPPED = "The gateway stopped during this run. Start it again for the rest."


def new_run_id() -> str:
    return secrets.token_hex(12)


class Runs:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._store, self._clock = store, clock
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def start(self, id: str, action: str, total: int, work: AsyncIterator[int]) -> Record:
        """`work` yields how much each of its pieces changed. It is not touched if the id has been used before."""
        if not _ID.fullmatch(id):
            raise Problem("An Idempotency-Key has up to 100 Latin letters, digits, hyphens, dots and colons.")
        run = Run(id, action, total, self._clock(), self._clock())
        if await self._store.change(functools.partial(runs.begin, run=run)):
            task = self._tasks[id] = asyncio.create_task(self._work(run, work))
            task.add_done_callback(lambda _: self._tasks.pop(id))
        if id in self._tasks:
            await asyncio.wait([self._tasks[id]], timeout=_USUAL_SECONDS)
        record = await self.record(id)
        if record["action"] != action:
            raise Problem(f"This Idempotency-Key was used before, for `{record['action']}`. Choose a new one.")
        return record

    async def record(self, id: str) -> Record:
        run = await self._store.read(lambda session: runs.find(session, id)) if _ID.fullmatch(id) else None
        if run is None:
            raise NotFound("There is no such run. Runs are kept for a week.")
        dead = not run.finished and id not in self._tasks and self._clock() - run.updated_at > _SILENT_WHEN_DEAD
        return {
            "id": run.id,
            "action": run.action,
            "total": run.total,
            "changed": run.changed,
            "started_at": iso(run.started_at),
            "finished": bool(run.finished or dead),
            "problem": _STOPPED if dead else run.problem,
        }

    async def _work(self, run: Run, work: AsyncIterator[int]) -> None:
        try:
            async for changed in work:
                run.changed += changed
                if self._clock() - run.updated_at >= _REPORT_EVERY:
                    await self._report(run)
        except Problem as problem:
            run.problem = str(problem)
        except asyncio.CancelledError:
            run.problem = _STOPPED
            raise
        except Exception:
            log.exception("The action `%s` broke off.", run.action)
            run.problem = "This run broke off. The gateway's log says why."
        finally:
            run.finished = True
            await self._report(run)

    async def _report(self, run: Run) -> None:
        run.updated_at = self._clock()
        with contextlib.suppress(StoreUnavailable):
            await self._store.change(functools.partial(runs.update, run=run))

    async def aclose(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)
