"""A Python handler as a destination. Each attempt has a process to itself, so a time-out or exit ends no other."""

import asyncio
import functools
from collections.abc import Callable

from oncehook.config import Config
from oncehook.config.destination import HandlerName
from oncehook.delivery.channel import Child
from oncehook.delivery.destinations import handler_process as wire
from oncehook.delivery.destinations.base import Assignment, Target
from oncehook.handler import cut_off
from oncehook.model import Clock, Job, Outcome, Result
from oncehook.notation.tables import Mistake
from oncehook.notation.units import Duration
from oncehook.store import steps
from oncehook.store.committer import Committer

_LOAD_SECONDS = 60
_IDLE_SECONDS = 60


class CannotLoad(Exception):
    pass


class HandlerProcess:
    def __init__(self) -> None:
        self.on_step: Callable[[wire.BeginStep | wire.EndStep], None] = lambda report: None
        self.child: Child[wire.Report] = Child(wire.Report, self._receive)
        self._answer: asyncio.Future[wire.Report | None] = asyncio.get_running_loop().create_future()
        self.child.closed.add_done_callback(lambda _: self._settle(None))

    async def load(self, name: HandlerName) -> None:
        """Start the process and import the handler. Raises CannotLoad."""
        try:
            await self.child.start(wire.__name__)
        except OSError as error:
            raise CannotLoad(f"no process can be started: {error}") from None
        loaded = await self.ask(wire.Load(str(name.folder), name.module, name.function, name.variables), _LOAD_SECONDS)
        if isinstance(loaded, wire.Loaded) and not loaded.error:
            return
        died = self.child.closed.done()
        ending = await self.child.end()
        if isinstance(loaded, wire.Loaded):
            raise CannotLoad(loaded.error)
        raise CannotLoad(f"while importing, it {ending}" if died else f"importing it takes over {_LOAD_SECONDS} s")

    async def ask(self, order: wire.Order, seconds: float) -> wire.Report | None:
        """None if the process died or the time ran out."""
        loop = asyncio.get_running_loop()
        self._answer = loop.create_future()
        if self.child.closed.done():
            return None
        timer = loop.call_later(seconds, self._settle, None)
        self.child.send(order)
        try:
            return await self._answer
        finally:
            timer.cancel()

    def _receive(self, report: wire.Report) -> None:
        if isinstance(report, wire.BeginStep | wire.EndStep):
            self.on_step(report)
        else:
            self._settle(report)

    def _settle(self, report: wire.Report | None) -> None:
        if not self._answer.done():
            self._answer.set_result(report)


class HandlerPool(Target):
    def __init__(self, assignment: Assignment, committer: Committer, clock: Clock) -> None:
        assert assignment.destination.handler
        self._name = assignment.destination.handler
        self._timeout: Duration = assignment.destination.timeout
        self._answers_for = assignment.answers_for
        self._committer, self._clock = committer, clock
        self._idle: list[HandlerProcess] = []
        self._all: set[HandlerProcess] = set()
        self._fewest_idle = 0
        self._trimmer: asyncio.Task[None] | None = None

    async def attempt(self, job: Job) -> Result:
        try:
            process = await self._take()
        except CannotLoad as error:
            return Result(Outcome.UNREACHABLE, f"the handler cannot be loaded: {error}")
        in_doubt: set[str] = set()
        process.on_step = functools.partial(self._record_step, process, job, in_doubt)
        ended = await process.ask(wire.Run(job), self._timeout.seconds)
        if isinstance(ended, wire.Ended):
            self._idle.append(process)
            if job.source not in self._answers_for:
                ended.result.reply = None
            return ended.result
        died = process.child.closed.done()
        ending = await self._end(process)
        cause = f"the handler's process {ending}" if died else f"the handler was stopped after {self._timeout}"
        if in_doubt:
            return Result(Outcome.CUT_OFF, f"{cause}: {cut_off(min(in_doubt))}")
        return Result(Outcome.UNKNOWN, cause)

    def _record_step(
        self, process: HandlerProcess, job: Job, in_doubt: set[str], report: wire.BeginStep | wire.EndStep
    ) -> None:
        owner, name, now = job.idempotency_key, report.name, self._clock()
        if isinstance(report, wire.EndStep):
            # Nobody waits for this write: all that follows is committed with it or after it.
            in_doubt.discard(name)
            if (result := report.result) is None:
                self._committer.perform(lambda session: steps.release(session, owner, name))
            else:
                self._committer.perform(lambda session: steps.finish(session, owner, name, result, now))
            return

        def answer(written: asyncio.Future[steps.Begun]) -> None:
            fresh, result, _ = written.result()
            if result is None and not report.safe_to_repeat:
                in_doubt.add(name)
            process.child.send(wire.StepState(not (fresh or report.safe_to_repeat) and result is None, result))

        self._committer.perform(lambda session: steps.begin(session, owner, name, now)).add_done_callback(answer)

    async def _take(self) -> HandlerProcess:
        while self._idle:
            process = self._idle.pop()
            self._fewest_idle = min(self._fewest_idle, len(self._idle))
            if not process.child.closed.done():
                return process
            await self._end(process)
        process = HandlerProcess()
        await process.load(self._name)
        self._all.add(process)
        self._trimmer = self._trimmer or asyncio.create_task(self._trim())
        return process

    async def _trim(self) -> None:
        """End the processes that a burst left behind. One stays, ready for the next event."""
        while True:
            self._fewest_idle = len(self._idle)
            await asyncio.sleep(_IDLE_SECONDS)
            spare = max(0, min(self._fewest_idle, len(self._all) - 1))
            unused, self._idle = self._idle[:spare], self._idle[spare:]
            for process in unused:
                await self._end(process)

    async def _end(self, process: HandlerProcess) -> str:
        self._all.discard(process)
        return await process.child.end()

    async def close(self) -> None:
        if self._trimmer:
            self._trimmer.cancel()
            self._trimmer = None
        await asyncio.gather(*map(self._end, list(self._all)))


async def import_mistakes(config: Config) -> list[Mistake]:
    """Import each handler, in a process of its own."""
    mistakes = []
    for name, destination in config.settings.destinations.items():
        if destination.handler:
            process = HandlerProcess()
            try:
                await process.load(destination.handler)
                await process.child.end()
            except CannotLoad as error:
                what = f"this cannot be loaded: {config.scrubber.text(str(error))}"
                mistakes.append(Mistake(what, place=f"destinations.{name}.handler"))
    return mistakes
