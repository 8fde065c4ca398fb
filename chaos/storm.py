"""A gateway with default settings, under load, while it is killed and its disk and its destination fail."""

import asyncio
import contextlib
import os
import random
import resource
import signal
import subprocess
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import apsw
import uvloop

from benchmarks.rig import SOURCE, scratch
from chaos.ledger import Ledger
from chaos.parties import Destination, Senders
from tests.support.gateway import Gateway

CONNECTIONS = 64
PATIENCE = 120  # seconds without progress
ROOM_ON_A_FULL_DISK = 64 * 1024


@dataclass(frozen=True)
class Plan:
    requests: int  # that are answered with 200
    kills: int
    of_each_other_fault: int
    outage_seconds: float
    most_seconds: int


FULL = Plan(1_000_000, 100, 5, 2, 1800)
SHORT = Plan(10_000, 2, 1, 0.3, 300)


class Storm:
    def __init__(self, gateway, plan, seed):
        self.gateway, self.plan = gateway, plan
        self.senders, self.destination = Senders(gateway.port, random.Random(seed)), Destination()
        self.dealt = Counter()
        self.faults = []
        self._chance = random.Random(seed)
        self._syncs_fail = gateway.folder / "syncs-fail"
        shim = gateway.folder / "failing_sync.so"
        subprocess.run(["cc", "-shared", "-fPIC", "-o", shim, Path(__file__).with_name("failing_sync.c")], check=True)
        gateway.env |= {"LD_PRELOAD": str(shim), "SYNCS_FAIL_WHILE": str(self._syncs_fail)}
        gateway.configure(f'{SOURCE}\n[destinations.sink]\nurl = "http://127.0.0.1:{self.destination.port}/"')

    async def run(self):
        await self.destination.open()
        await asyncio.to_thread(self.gateway.start)
        async with asyncio.timeout(self.plan.most_seconds):
            async with asyncio.TaskGroup() as tasks:
                for _ in range(CONNECTIONS):
                    tasks.create_task(self.senders.send_on_one_connection())
                outages = tasks.create_task(self._deal_outages())
                await self._deal_faults()
                await outages
                await self._until_acknowledged(self.plan.requests)
                self.senders.sending = False
            await asyncio.to_thread(self.gateway.settled, self.plan.most_seconds)
        if code := await asyncio.to_thread(self.gateway.stop):
            self.faults.append(f"the gateway exited with {code}")
        self.destination.close()

    async def _deal_faults(self):
        others = [self.kill_the_worker, self.fill_the_disk, self.fail_syncs, self.kill_while_syncs_fail]
        async for fault in self._spread([self.kill] * self.plan.kills + others * self.plan.of_each_other_fault):
            await fault()
            self.dealt[fault.__name__.replace("_", " ")] += 1

    async def _deal_outages(self):
        async for outage in self._spread(list(Destination.OUTAGES) * self.plan.of_each_other_fault):
            await self.destination.suffer(outage, self.plan.outage_seconds)
            self.dealt[f"destination {outage}"] += 1

    async def _spread(self, faults):
        """In a random order, evenly over the load."""
        self._chance.shuffle(faults)
        for number, fault in enumerate(faults, 1):
            share = self.plan.requests * number // (len(faults) + 1)
            await self._until_acknowledged(max(share, self.senders.statuses[200] + CONNECTIONS))
            yield fault

    async def kill(self):
        self.gateway.kill()
        self._syncs_fail.unlink(missing_ok=True)
        await asyncio.to_thread(self.gateway.start)

    async def kill_the_worker(self):
        for pid in await asyncio.to_thread(self.gateway.children):
            os.kill(pid, signal.SIGKILL)

    async def fill_the_disk(self):
        pid = self.gateway.process.pid
        soft, hard = resource.prlimit(pid, resource.RLIMIT_FSIZE)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (ROOM_ON_A_FULL_DISK, hard))
        await self._until_refused()
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (soft, hard))

    async def fail_syncs(self):
        await self._start_failing_syncs()
        self._syncs_fail.unlink()
        if self._gave_up():
            self.dealt["restart after a failed sync of the database"] += 1
            await self.kill()

    def _gave_up(self):
        """As it must if the failure strikes halfway through a checkpoint."""
        return self.gateway.process.poll() == 1 and "The disk failed to write" in self.gateway.log[-3000:]

    async def kill_while_syncs_fail(self):
        """The restart may then find a commit in the log that its writer took for failed."""
        await self._start_failing_syncs()
        await self.kill()

    async def _start_failing_syncs(self):
        self._syncs_fail.touch()
        sent_before = self.senders.sent

        def unsynced():
            return self.senders.last_confirmed > sent_before

        await self._until_refused(unless=lambda: unsynced() or self._gave_up())
        if unsynced():
            self.faults.append("a request got a 200 while no sync could succeed")

    async def _until_refused(self, unless=lambda: False):
        enough = self.senders.statuses[503] + 10 * CONNECTIONS
        await self._until(lambda: self.senders.statuses[503] >= enough or unless(), "senders get no 503")

    async def _until_acknowledged(self, count):
        while (so_far := self.senders.statuses[200]) < count:
            await self._until(lambda: self.senders.statuses[200] > so_far, "intake does not resume")

    async def _until(self, holds, otherwise):
        deadline = time.monotonic() + PATIENCE
        while not holds():
            assert time.monotonic() < deadline, f"{otherwise}\n{self.gateway.log[-3000:]}"
            await asyncio.sleep(0.02)

    def ledger(self):
        """The store is read with plain SQL, so that the gateway's own code does not vouch for itself."""
        with contextlib.closing(apsw.Connection(str(self.gateway.folder / self.gateway.store))) as store:
            if (verdict := store.pragma("integrity_check")) != "ok":
                self.faults.append(f"the store is damaged: {verdict}")
            sql = "SELECT CAST(key AS INTEGER), state FROM events e LEFT JOIN deliveries ON event_id = e.id"
            stored = store.execute(sql).fetchall()
        if odd := self.senders.statuses.keys() - {200, 503}:
            self.faults.append(f"senders were answered {sorted(odd)}")
        if self.destination.garbled:
            self.faults.append(f"{self.destination.garbled} bodies were changed on the way")
        return Ledger(self.senders.acknowledged, self.senders.accepted, self.destination.worked, stored)


def weather(plan, seed):
    """The storm, once it is over, and its ledger."""
    with scratch() as folder:
        storm = Storm(Gateway(folder), plan, seed)
        try:
            uvloop.run(storm.run())
        finally:
            storm.gateway.kill()
        return storm, storm.ledger()


def run(short=False, seed=1):
    began = time.monotonic()
    storm, ledger = weather(SHORT if short else FULL, seed)
    requests = [(f"answered {status}", count) for status, count in sorted(storm.senders.statuses.items())]
    sections = {
        "Faults dealt": sorted(storm.dealt.items()),
        "Requests": [*requests, ("cut off", storm.senders.unanswered)],
        "Events": ledger.entries(),
    }
    for title, lines in sections.items():
        print(title, *(f"  {name:<42}{figure:>10,}" for name, figure, *_ in lines), sep="\n")
    print(f"Seed {seed}, {time.monotonic() - began:.0f} s")
    return storm.faults + ledger.faults()
