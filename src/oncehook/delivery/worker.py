"""The process that makes attempts, so that the server's own is free for senders. Started by worker_link."""

import asyncio
import gc
import os
import pickle
import traceback

import uvloop
from msgspec import Struct

from oncehook.background import Background
from oncehook.delivery.channel import Channel, join_server
from oncehook.delivery.destinations.base import Assignment, Target
from oncehook.delivery.runner import Runner
from oncehook.model import Job, Millis, Outcome, Result, Tag, wall_clock


class Message(Struct, tag=True, array_like=True):
    pass


class Configure(Message):
    assignments: bytes  # a pickled dict of Assignment


class Run(Message):
    destination: str
    jobs: list[Job]


class Probe(Message):
    destination: str


class Prune(Message):
    destination: str
    before: Millis


class Retire(Message):
    destination: str


class HandBack(Message):
    pass


class Ready(Message):
    pass


class Results(Message):
    results: list[tuple[Tag, Result]]


class Probed(Message):
    destination: str
    up: bool


Order = Configure | Run | Probe | Prune | Retire | HandBack
Report = Ready | Results | Probed


class _LazyTarget(Target):
    """Opens on first use, so that idle destinations cost nothing and a broken one troubles no other."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._target: Target | None = None

    def _opened(self) -> Target:
        if self._target is None:
            self._target = open_target(self._assignment)
            self.attempt = self._target.attempt  # type: ignore[method-assign]
        return self._target

    async def attempt(self, job: Job) -> Result:
        try:
            target = self._opened()
        except Exception as error:
            return Result(Outcome.UNREACHABLE, f"the destination cannot be set up: {error}")
        return await target.attempt(job)

    async def probe(self) -> bool:
        return await self._opened().probe()

    async def prune(self, before: Millis) -> None:
        await self._opened().prune(before)

    async def close(self) -> None:
        if target := self._target:
            self._target = None
            vars(self).pop("attempt")
            await target.close()


def open_target(assignment: Assignment) -> Target:
    """Each kind's libraries load only if it is used."""
    destination = assignment.destination
    if destination.url:
        from oncehook.delivery.destinations.url import UrlTarget

        return UrlTarget(assignment, wall_clock)
    if destination.redis:
        from oncehook.delivery.destinations.redis_stream import RedisTarget

        return RedisTarget(assignment)
    assert destination.database
    if isinstance(database := destination.database.database(), str):
        from oncehook.delivery.destinations.sql_postgres import PostgresTarget

        return PostgresTarget(assignment, database)
    from oncehook.delivery.destinations.sql_sqlite import SqliteTarget

    return SqliteTarget(assignment, database)


class Worker:
    def __init__(self) -> None:
        self.channel: Channel[Order] = Channel(Order, self._obey)
        self._runners: dict[str, Runner] = {}
        self._results: list[tuple[Tag, Result]] = []
        self._background = Background()

    def _obey(self, order: Order) -> None:
        match order:
            case Run(destination, jobs):
                self._runners[destination].run(jobs)
            case Configure(assignments):
                for name, each in pickle.loads(assignments).items():
                    runner = self._runners.setdefault(name, Runner(self._report, wall_clock))
                    runner.configure(_LazyTarget(each), each.destination.concurrency, each.scrubber)
                self.channel.send(Ready())
            case Probe(destination):
                self._background.start(self._probe(destination))
            case Prune(destination, before):
                self._background.start(self._runners[destination].target.prune(before))
            case Retire(destination):
                self._runners[destination].retire()
            case HandBack():
                for runner in self._runners.values():
                    runner.hand_back()

    async def _probe(self, destination: str) -> None:
        up = False
        try:
            up = await self._runners[destination].target.probe()
        finally:
            self.channel.send(Probed(destination, up))

    def _report(self, tag: Tag, result: Result) -> None:
        if not self._results:
            asyncio.get_running_loop().call_soon(self._flush)
        self._results.append((tag, result))

    def _flush(self) -> None:
        try:
            self.channel.send(Results(self._results))
        except Exception:  # a worker that cannot report must make way for another
            traceback.print_exc()
            os._exit(1)
        self._results = []


async def main() -> None:
    worker = Worker()
    await worker.channel.connect(join_server())
    await worker.channel.closed
    os._exit(0)  # nothing may be sent once the server is gone, since its successor deals with the claims


if __name__ == "__main__":
    gc.freeze()
    uvloop.run(main())
