"""Has a child process check the requests that could take long to unmask, so that no forgery holds up the event loop.

A thread would not do, since parsing holds the interpreter's lock.
"""

import asyncio
import pickle
from collections import Counter, defaultdict
from typing import Any

from msgspec.structs import replace

from oncehook.delivery.channel import Child
from oncehook.ingest import screener
from oncehook.model import Rejected, Request
from oncehook.notation.units import KB, MB
from oncehook.verify import Verifier

MOST_WAITING = 256 * MB
MOST_WAITING_AT_SOURCE = 128 * MB
SECONDS_TO_CHECK = 30
IDLE_SECONDS = 60
_PIECE = 256 * KB  # a body is copied as it is sent, so it goes a piece at a time


class Screen:
    """One request at a time, with sources taking turns. The process lives only while there is work for it."""

    def __init__(self) -> None:
        self._waiting: Counter[str] = Counter()  # bytes, by source
        self._source_turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._turn = asyncio.Lock()
        self._child: Child[screener.Answer] | None = None
        self._answer: asyncio.Future[screener.Answer]
        self._retirement: asyncio.Task[None] | None = None

    async def check(self, source: str, verifier: Verifier, request: Request, now: float) -> None:
        """Returns if the request passes its checks, and raises Rejected if not."""
        size, waiting = len(request.body) + len(request.url), self._waiting
        if waiting[source] and (waiting[source] > MOST_WAITING_AT_SOURCE or waiting.total() > MOST_WAITING):
            raise _unchecked("too many large requests are waiting to be checked")
        waiting[source] += size
        try:
            async with self._source_turns[source], self._turn:
                answer = await self._ask(verifier, request, now)
        finally:
            waiting[source] -= size
        if answer.status:
            raise Rejected(answer.reason, message=answer.message, status=answer.status)

    async def _ask(self, verifier: Verifier, request: Request, now: float) -> screener.Answer:
        if self._retirement:
            self._retirement.cancel()
        answer: asyncio.Future[screener.Answer] = asyncio.get_running_loop().create_future()
        self._answer = answer
        try:
            child = await self._living_child()
            for start in range(0, len(request.body), _PIECE):
                child.send(request.body[start : start + _PIECE])
                await asyncio.sleep(0)
            child.send(screener.Question(pickle.dumps(verifier.sender), replace(request, body=b""), now))
            ends: list[asyncio.Future[Any]] = [answer, child.closed]
            await asyncio.wait(ends, timeout=SECONDS_TO_CHECK, return_when=asyncio.FIRST_COMPLETED)
        except OSError as error:
            raise _unchecked(f"the process that checks large requests cannot start: {error.strerror}") from None
        finally:
            # Also when the caller has gone away: a late answer must never be taken for the next request's.
            ending = None if answer.done() else await self._end()
        if not answer.done():
            raise _unchecked(f"the process that checks large requests gave no answer and {ending}")
        self._retirement = asyncio.create_task(self._retire())
        return answer.result()

    async def _living_child(self) -> Child[screener.Answer]:
        if self._child and self._child.closed.done():
            await self._end()
        if not self._child:
            child: Child[screener.Answer] = Child(screener.Answer, lambda answer: self._answer.set_result(answer))
            await child.start(screener.__name__)
            self._child = child
        return self._child

    async def _retire(self) -> None:
        await asyncio.sleep(IDLE_SECONDS)
        await self._end()

    async def _end(self) -> str | None:
        child, self._child = self._child, None
        return await child.end() if child else None


def _unchecked(reason: str) -> Rejected:
    return Rejected(reason, message="try again later", status=503)
