"""The server's side of the worker process: it starts it, feeds it, and replaces it if it dies."""

import asyncio
import logging
import pickle
from collections.abc import Callable, Sequence

from oncehook.delivery import worker
from oncehook.delivery.channel import Child
from oncehook.delivery.destinations.base import Assignment
from oncehook.model import Job, Millis, Outcome, Problem, Result, Tag

log = logging.getLogger(__name__)
_RESTART_SECONDS = 0.2


class WorkerLink:
    def __init__(
        self,
        on_results: Callable[[Sequence[tuple[Tag, Result]]], None],
        on_probed: Callable[[str, bool], None],
    ) -> None:
        self._on_results, self._on_probed = on_results, on_probed
        self._assignments: dict[str, Assignment] = {}
        self._child: Child[worker.Report] | None = None
        self._ready = asyncio.Event()
        self._waiting: list[worker.Run] = []
        self._sent: set[Tag] = set()
        self._probing: set[str] = set()
        self._keeper: asyncio.Task[None] | None = None

    def configure(self, assignments: dict[str, Assignment]) -> None:
        self._assignments.update(assignments)
        self._send(worker.Configure(pickle.dumps(assignments)))

    async def start(self) -> None:
        self._keeper = asyncio.create_task(self._keep_alive())
        try:
            await asyncio.wait_for(self._ready.wait(), 60)
        except TimeoutError:
            raise Problem("The delivery worker does not start. Its error is above.") from None

    def run(self, destination: str, jobs: list[Job]) -> None:
        if self._ready.is_set():
            self._sent.update([job.tag for job in jobs])
            self._send(worker.Run(destination, jobs))
        else:
            self._waiting.append(worker.Run(destination, jobs))

    def probe(self, destination: str) -> None:
        if self._ready.is_set():
            self._probing.add(destination)
            self._send(worker.Probe(destination))
        else:
            self._on_probed(destination, False)

    def prune(self, destination: str, before: Millis) -> None:
        self._send(worker.Prune(destination, before))

    def retire(self, destination: str) -> None:
        self._send(worker.Retire(destination))

    def hand_back(self) -> None:
        self._send(worker.HandBack())
        waiting, self._waiting = self._waiting, []
        self._on_results([(job.tag, Result(Outcome.UNSTARTED)) for run in waiting for job in run.jobs])

    async def end_attempts(self) -> None:
        """Kill the worker. Another takes its place."""
        if self._child and self._sent:
            await self._child.end()

    async def close(self) -> None:
        if self._keeper:
            self._keeper.cancel()
        if self._child:
            await self._child.end()

    def _send(self, order: worker.Order) -> None:
        if self._child:
            self._child.send(order)

    def _receive(self, report: worker.Report) -> None:
        match report:
            case worker.Results(results):
                self._sent.difference_update([tag for tag, _ in results])
                self._on_results(results)
            case worker.Probed(destination, up):
                self._probing.discard(destination)
                self._on_probed(destination, up)
            case worker.Ready():
                self._ready.set()
                waiting, self._waiting = self._waiting, []
                for run in waiting:
                    self.run(run.destination, run.jobs)

    async def _keep_alive(self) -> None:
        while True:
            child: Child[worker.Report] = Child(worker.Report, self._receive)
            try:
                await child.start(worker.__name__)
            except OSError as error:
                log.error("Cannot start the delivery worker: %s", error)
                await asyncio.sleep(1)
                continue
            self._child = child
            self._send(worker.Configure(pickle.dumps(self._assignments)))
            await child.closed
            self._ready.clear()
            self._child = None
            ending = await child.end()
            log.error("The delivery worker %s. Starting another.", ending)
            lost, self._sent = self._sent, set()
            explanation = f"the delivery worker {ending} during this attempt"
            self._on_results([(tag, Result(Outcome.UNKNOWN, explanation)) for tag in lost])
            while self._probing:
                self._on_probed(self._probing.pop(), False)
            await asyncio.sleep(_RESTART_SECONDS)
