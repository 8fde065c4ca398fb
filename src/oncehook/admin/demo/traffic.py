"""A day of the shop's past, written straight into the store, and its present, sent over HTTP."""

import asyncio
import contextlib
import itertools
import math
import random
from functools import partial

from oncehook.admin.demo.shop import ANSWERS, Message, order
from oncehook.admin.sending import send_signed
from oncehook.admin.status.charting import Increments
from oncehook.admin.status.counters import Counters
from oncehook.config import Config
from oncehook.ingest.endpoint import Endpoint
from oncehook.model import Job, Millis, Outcome, Problem, Rejected, Request, Result, State
from oncehook.notation.units import DAY, HOUR, MB, MINUTE, SECOND
from oncehook.store import Store, rejected, steps, tallies
from oncehook.store.batch import Batch, Claim, Finish, Session
from oncehook.verify import sign_for

_FIRST_ORDER, _FIRST_LIVE_ORDER = 1001, 2001
# The past's mishaps, by how many orders ago they were: the destination, and how the attempt ended.
_MISHAPS = {
    9: ("n8n", Outcome.FAILED, 500, "answered 500"),
    31: ("invoices", Outcome.CUT_OFF, None, "step 'send e-mail' was cut off, and may have run"),
    74: ("n8n", Outcome.FAILED, 500, "answered 500"),
    75: ("n8n", Outcome.FAILED, 500, "answered 500"),
    140: ("n8n", Outcome.UNKNOWN, 504, "answered 504"),
}
_CONFLICTING = 17
_ENDS = {Outcome.DONE: State.DELIVERED, Outcome.FAILED: State.FAILED}


class Past:
    def __init__(self, config: Config, store: Store) -> None:
        self._config, self._store, self._counters = config, store, Counters()
        self._increments = Increments(self._counters, {})
        self._endpoints = {name: Endpoint(config, name) for name in config.settings.sources}
        self._dice = random.Random(1)

    async def write(self, now: Millis) -> None:
        moments = [now - DAY]
        while moments[-1] < now - 2 * MINUTE:
            busy = 1.3 + math.sin((moments[-1] - now) / DAY * math.tau + 2.6)  # a day has its quiet hours
            moments.append(moments[-1] + 20 * SECOND + int(min(self._dice.expovariate(busy / HOUR * 20), 9 * MINUTE)))
        moments.pop()  # it may lie in the future
        for n, at in enumerate(moments):
            age, messages = len(moments) - n, list(order(_FIRST_ORDER + n))
            copies = [each for each in messages if self._dice.random() < 0.12]
            copies += list(order(_FIRST_ORDER + n, surcharge=490))[:1] if age == _CONFLICTING else []
            await self._deliver(await self._receive(messages, at), age, at)
            await self._receive(copies, at + 5 * SECOND)
            rest = Batch([partial(tallies.add, counts=self._increments.take(), now=at)])
            if self._dice.random() < 0.04:
                rest.operations.append(partial(self._reject, message=self._dice.choice(messages), at=at))
            await self._store.write(rest)

    def _signed(self, message: Message, at: Millis) -> Request:
        settings = self._config.settings
        source, url = settings.sources[message.source], settings.url_of(message.source)
        request = sign_for(source, message.body, url=url, now=at / 1000, headers=message.headers)
        request.address = f"203.0.113.{self._dice.randint(10, 40)}"
        return request

    async def _receive(self, messages: list[Message], at: Millis) -> list[Job]:
        batch = Batch(claims=[Claim(name, 10, MB) for name in self._config.settings.destinations], now=at)
        for message in messages:
            endpoint, request = self._endpoints[message.source], self._signed(message, at)
            events = endpoint.verifier.admit(request, at / 1000).events
            batch.arrivals += [endpoint.arrival(event, request, at) for event in events]
        return await self._commit(batch) if messages else []

    async def _deliver(self, jobs: list[Job], age: int, at: Millis) -> None:
        mishap = _MISHAPS.get(age)
        for job in jobs:
            handler = job.destination == "invoices"
            result = Result(Outcome.DONE, status=None if handler else 200)
            if mishap and (job.destination, job.source) == (mishap[0], "payments"):
                result = Result(mishap[1], mishap[3], mishap[2])
            result.answer, result.started_at = ANSWERS.get(result.status or 0, b""), at + 2
            result.duration = self._dice.randint(*((60, 280) if job.destination == "n8n" else (20, 90)))
            batch = Batch(now=at + result.duration + 4)
            batch.finishes.append(Finish(job, result, _ENDS.get(result.outcome, State.HELD), batch.now, 0))
            if handler:
                batch.operations.append(partial(_steps, job=job, whole=result.outcome is Outcome.DONE, at=at))
            await self._commit(batch)

    async def _commit(self, batch: Batch) -> list[Job]:
        written = await self._store.write(batch)
        self._counters.observe(batch, written)
        return [job for claimed in written.claimed for job in claimed.jobs]

    async def _reject(self, session: Session, message: Message, at: Millis) -> None:
        endpoint, request = self._endpoints[message.source], self._signed(message, at - 2 * HOUR)
        if message.source != "payments":  # the others sign no time, so here the body is changed on the way
            request.body += b"\n"
        try:
            endpoint.verifier.admit(request, at / 1000)
        except Rejected as error:
            request.url = endpoint.local_target(request.url)
            await rejected.add(
                session, [rejected.Rejection(at, message.source, error.status, str(error), True, request)]
            )
            await tallies.add(session, {("rejected", message.source): 1}, at)


async def _steps(session: Session, job: Job, whole: bool, at: Millis) -> None:
    await steps.finish(session, job.idempotency_key, "create invoice", b'"INV-%d"' % job.event_id, at + 3)
    await steps.begin(session, job.idempotency_key, "send e-mail", at + 9)
    if whole:
        await steps.finish(session, job.idempotency_key, "send e-mail", b"null", at + 60)


async def keep_sending(config: Config) -> None:
    for number in itertools.count(_FIRST_LIVE_ORDER):
        for message in order(number):
            await asyncio.sleep(random.uniform(1, 5))
            times = 2 if random.random() < 0.15 else 1
            with contextlib.suppress(Problem):  # the gateway is stopping
                await send_signed(config, message.source, message.body, message.headers, times=times, at_once=True)
