"""Who makes the attempts: the worker process, or for a handler, processes of its own."""

import asyncio
import functools
from collections.abc import Callable, Sequence

from oncehook.config import Config, Destination
from oncehook.config import revisions as snapshots
from oncehook.delivery.destinations.base import Assignment
from oncehook.delivery.destinations.handler_pool import HandlerPool
from oncehook.delivery.runner import Runner
from oncehook.delivery.worker_link import WorkerLink
from oncehook.model import Clock, Job, Millis, Result, Tag
from oncehook.notation.secrets import Scrubber
from oncehook.store import Store, revisions
from oncehook.store.committer import Committer


class Crew:
    """Work is addressed to a post: a destination's name, or what `post_for_revision` gives."""

    def __init__(
        self,
        store: Store,
        committer: Committer,
        clock: Clock,
        on_results: Callable[[Sequence[tuple[Tag, Result]]], None],
        on_probed: Callable[[str, bool], None],
    ) -> None:
        self._store, self._committer, self._clock = store, committer, clock
        self._on_results, self._on_probed = on_results, on_probed
        self._worker = WorkerLink(on_results, on_probed)
        self._handlers: dict[str, Runner] = {}
        self._posts: dict[str, Destination] = {}
        self._restoring = asyncio.Lock()

    def configure(self, config: Config) -> None:
        self._config = config
        for post, destination in self._posts.items():
            successor = config.settings.destinations.get(post)
            if successor is None or bool(successor.handler) != bool(destination.handler):
                self._retire(post)
        self._posts = {}
        self._staff({name: (name, each) for name, each in config.settings.destinations.items()}, config.scrubber)
        texts = {name: snapshots.snapshot(config, name) for name in config.settings.destinations}
        self._committer.perform(functools.partial(revisions.note, settings=texts, now=self._clock()))

    async def post_for_revision(self, name: str, revision: int) -> tuple[str, Destination]:
        """Raises Problem if those settings can no longer be used."""
        post = f"{name}@{revision}"
        async with self._restoring:
            if post not in self._posts:
                text = await self._store.read(lambda session: revisions.settings_of(session, revision))
                destination, scrubber = await asyncio.to_thread(snapshots.restore, self._config, name, text)
                self._staff({post: (name, destination)}, scrubber)
        return post, self._posts[post]

    def _staff(self, posts: dict[str, tuple[str, Destination]], scrubber: Scrubber) -> None:
        settings, for_worker = self._config.settings, {}
        waiting = [(each.reply.destination, name) for name, each in settings.sources.items() if each.reply]
        for post, (name, destination) in posts.items():
            self._posts[post] = destination
            assignment = Assignment(
                name, destination, scrubber, frozenset(source for wanted, source in waiting if wanted == name),
                self._store.id, self._store.digest_key, settings.server.workflow_url,
            )  # fmt: skip
            if destination.handler:
                runner = self._handlers.setdefault(post, Runner(self._report, self._clock))
                runner.configure(
                    HandlerPool(assignment, self._committer, self._clock), destination.concurrency, scrubber
                )
            else:
                for_worker[post] = assignment
        self._worker.configure(for_worker)

    def _retire(self, post: str) -> None:
        if self._posts[post].handler:
            self._handlers[post].retire()
        else:
            self._worker.retire(post)

    def _report(self, tag: Tag, result: Result) -> None:
        self._on_results([(tag, result)])

    async def start(self) -> None:
        await self._worker.start()

    def run(self, post: str, jobs: list[Job]) -> None:
        if self._posts[post].handler:
            self._handlers[post].run(jobs)
        else:
            self._worker.run(post, jobs)

    def probe(self, post: str) -> None:
        if self._posts[post].handler:  # its process is replaced after every unknown outcome
            self._on_probed(post, True)
        else:
            self._worker.probe(post)

    def prune(self, post: str, before: Millis) -> None:
        self._worker.prune(post, before)

    def hand_back(self) -> None:
        self._worker.hand_back()
        for runner in self._handlers.values():
            runner.hand_back()

    async def end_attempts(self) -> None:
        """Kill whatever is running. Other processes take the next jobs."""
        self.hand_back()
        await asyncio.gather(self._worker.end_attempts(), *[runner.close() for runner in self._handlers.values()])

    async def close(self) -> None:
        await self._worker.close()
        for runner in self._handlers.values():
            await runner.close()
