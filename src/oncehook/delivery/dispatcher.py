"""Claims due deliveries as part of each commit, hands them out, and turns results into new states."""

import asyncio
import functools
import logging
from collections.abc import Collection, Sequence

from oncehook.background import Background
from oncehook.config import Config, Destination
from oncehook.delivery.breaker import Health
from oncehook.delivery.crew import Crew
from oncehook.delivery.lane import Lane
from oncehook.delivery.settling import hand_back, settle, settle_apart, settle_orphan, settle_overdue
from oncehook.delivery.tickets import Ticket
from oncehook.model import Clock, Job, Millis, Outcome, Problem, Result, State, Tag
from oncehook.store import Store, StoreUnavailable, deliveries, reports
from oncehook.store.batch import Batch, Finish, Session, Written
from oncehook.store.committer import Committer

log = logging.getLogger(__name__)
_LONGEST_SLEEP = 10_000  # so that a change of the system's clock is noticed
_ROUND_SECONDS = 60
_UNTIL_ROOM = 100  # which other lanes make
_PRUNE_MARKERS_SECONDS = 3600
# Past either of these, a destination still gets one attempt at a time.
MOST_JOBS_IN_ALL = 2000
MOST_BYTES_IN_ALL = 64 * 1024**2


class Dispatcher:
    def __init__(self, store: Store, committer: Committer, clock: Clock) -> None:
        self.lanes: dict[str, Lane] = {}
        self._store, self._committer, self._clock = store, committer, clock
        self._expecting: set[Lane] = set()  # lanes to look at; the others wait for an alarm or a result
        self._running: dict[Tag, tuple[Lane, Job]] = {}
        self._earlier_settings: dict[Tag, Destination] = {}  # of the running jobs that have a revision
        self._crew = Crew(store, committer, clock, self._take_results, self._take_probe)
        self._background = Background()
        self._alarms: dict[str, tuple[Millis, asyncio.TimerHandle]] = {}
        self._bytes = 0  # of the running jobs' bodies
        self._claiming = False

    def configure(self, config: Config) -> None:
        """Deliveries to a destination that is gone stay in the store, unclaimed."""
        settings = config.settings
        self._marker_lifetime = settings.server.keep_bodies
        self.lanes = {name: self.lanes.get(name) or Lane(name, each) for name, each in settings.destinations.items()}
        for name, lane in self.lanes.items():
            lane.configure(settings.destinations[name])
        self._crew.configure(config)
        self._expecting.intersection_update(self.lanes.values())
        self._look_again(None)

    async def start(self) -> None:
        await self._crew.start()
        self._claiming = True
        self._committer.planner = self
        for chore in (self._adopt_orphans, self._follow_changes, self._go_round, self._mind_lease, self._prune_markers):
            self._background.start(chore())
        self._look_again(None)

    @property
    def in_flight(self) -> int:
        return len(self._running)

    def stop_claiming(self) -> None:
        self._claiming = False
        self._store.stop_delivering()
        self._crew.hand_back()

    async def finish_in_flight(self) -> None:
        while self._running:
            await asyncio.sleep(0.01)

    async def close(self) -> None:
        self._claiming = False
        self._background.cancel()
        await self._crew.close()

    async def report(self, ticket: Ticket, result: Result) -> bool:
        """End an attempt as a workflow says. Returns once that is on disk, or False if it changes nothing."""
        result.started_at = now = self._clock()

        async def record(session: Session) -> Finish | None:
            job = await reports.take_over(session, *ticket, result.outcome, self._store.new_claim())
            if job is None:
                return None
            finish = settle_apart(job, result, self._destination(job), now)
            await deliveries.finish(session, [finish])
            return finish

        def announce(committed: asyncio.Future[Finish | None]) -> None:
            if not committed.exception() and (finish := committed.result()):
                self._follow_up([finish])
                self._committer.wake()
                self._committer.tell(Batch(finishes=[finish], now=now), Written([], [], []))

        # It is written even if the workflow has stopped waiting.
        committed = self._committer.perform(record)
        committed.add_done_callback(announce)
        return await asyncio.shield(committed) is not None

    def plan(self, batch: Batch) -> None:
        if not self._claiming:
            return
        now = batch.now
        self._follow_up(batch.finishes)
        names = {route.destination for arrival in batch.arrivals for route in arrival.routes}
        arriving = [self.lanes[name] for name in names if name in self.lanes]
        caught_up = {lane: lane.due_at for lane in arriving if lane.is_caught_up(now)}
        for name in names:
            self._expect(name, now)  # the claim's answer gives the true time
        ready = self._ready(now)
        self._expecting.clear()  # now, since a probe may be answered at once
        spare_jobs, spare_bytes = MOST_JOBS_IN_ALL - len(self._running), MOST_BYTES_IN_ALL - self._bytes
        for lane in ready:
            if lane.breaker.health is Health.SILENT:
                self._probe(lane, now)
            elif min(spare_jobs, spare_bytes) > 0 or not lane.running:
                claim = lane.claim(now, caught_up=lane in caught_up)
                claim.count = max(1, min(claim.count, spare_jobs // len(ready)))
                claim.size = max(1, min(claim.size, spare_bytes // len(ready)))
                batch.claims.append(claim)
                lane.expect(caught_up.get(lane))  # which such a claim does not look at
            else:
                self._set_alarm(lane.name, now + _UNTIL_ROOM, now)

    def _follow_up(self, finishes: Sequence[Finish]) -> None:
        """An ending makes room in its lane, and may bring a retry or unblock the next of its order key."""
        for name in {each.job.destination for each in finishes}:
            self._expect(name, None)
        for each in finishes:
            if each.job.order_key is not None:
                self._expect(each.job.destination, 0)
            elif each.state is State.PENDING:
                self._expect(each.job.destination, each.due_at)

    def written(self, batch: Batch, written: Written | None) -> None:
        if written is None:
            for claim in batch.claims:
                self._expect(claim.destination, 0)
            return
        now = self._clock()  # a rate counts from when attempts start, however long the commit took
        for claim, claimed in zip(batch.claims, written.claimed, strict=True):
            self._expect(claim.destination, claimed.next_due)
            if claimed.jobs:
                self._hand_out(claim.destination, claimed.jobs, now)
        self._expecting = set(self._ready(now))
        if self._expecting and self._claiming:
            self._committer.wake()

    def _expect(self, name: str, due_at: Millis | None) -> None:
        if lane := self.lanes.get(name):
            lane.expect(due_at)
            self._expecting.add(lane)

    def _look_again(self, names: Collection[str] | None) -> None:
        for lane in self.lanes.values() if names is None else ():
            lane.share_rate(self._store.share_of)
        for name in self.lanes if names is None else names:
            self._expect(name, 0)
        self._committer.wake()

    def _ready(self, now: Millis) -> list[Lane]:
        """Those that are not ready yet get an alarm, so that lanes that only wait cost a commit nothing."""
        ready = []
        for lane in self._expecting:
            if (at := lane.ready_at(now)) is None:
                continue
            if at <= now:
                ready.append(lane)
            else:
                self._set_alarm(lane.name, min(at, (now // _LONGEST_SLEEP + 1) * _LONGEST_SLEEP), now)
        return ready

    def _set_alarm(self, name: str, at: Millis, now: Millis) -> None:
        if name in self._alarms:
            set_for, alarm = self._alarms[name]
            if set_for <= at:
                return
            alarm.cancel()
        self._alarms[name] = at, asyncio.get_running_loop().call_later((at - now) / 1000, self._ring, name)

    def _ring(self, name: str) -> None:
        del self._alarms[name]
        self._reconsider(name)

    def _reconsider(self, name: str) -> None:
        self._expect(name, None)
        self._committer.wake()

    def _hand_out(self, name: str, jobs: list[Job], now: Millis) -> None:
        lane = self.lanes.get(name)
        if lane is None or not self._claiming:
            self._committer.finish([hand_back(job, now) for job in jobs])
            return
        usual: list[Job] = []
        earlier: list[Job] = []
        overdue = []
        for job in jobs:
            if (job.awaits_report or job.expires_at) and (finish := settle_overdue(job, lane.destination, now)):
                overdue.append(finish)
            else:
                self._running[job.tag] = lane, job
                self._bytes += len(job.body)
                (usual if job.revision is None else earlier).append(job)
        if overdue:
            self._committer.finish(overdue)
        if usual or earlier:
            lane.started(usual + earlier, now)
            self._crew.run(name, usual)
        for job in earlier:
            self._background.start(self._run_with_earlier_settings(job))

    async def _run_with_earlier_settings(self, job: Job) -> None:
        assert job.revision is not None
        try:
            post, self._earlier_settings[job.tag] = await self._crew.post_for_revision(job.destination, job.revision)
        except Problem as problem:
            explanation = f"its original settings can no longer be used: {' '.join(str(problem).split())}"
            self._take_results([(job.tag, Result(Outcome.HOPELESS, explanation))])
        else:
            self._crew.run(post, [job])

    def _take_results(self, results: Sequence[tuple[Tag, Result]]) -> None:
        now = self._clock()
        finishes = []
        for tag, result in results:
            lane, job = self._running.pop(tag)
            lane.ended(job, result, now)
            self._bytes -= len(job.body)
            result.started_at = result.started_at or now
            if job.revision is not None:
                finishes.append(settle_apart(job, result, self._earlier_settings.pop(tag, lane.destination), now))
                continue
            was_down = lane.breaker.down_since
            finishes.append(settle(job, result, lane.destination, lane.breaker, now))
            if was_down != lane.breaker.down_since:
                _tell_health(lane)
        self._committer.finish(finishes)

    def _probe(self, lane: Lane, now: Millis) -> None:
        lane.checking = True
        lane.breaker.probing(now)
        self._crew.probe(lane.name)

    def _take_probe(self, name: str, up: bool) -> None:
        if lane := self.lanes.get(name):
            lane.checking = False
            if up:
                lane.breaker.probe_answered()
            self._reconsider(name)

    def _destination(self, job: Job) -> Destination | None:
        lane = self.lanes.get(job.destination)
        return lane.destination if lane else None

    async def _adopt_orphans(self) -> None:
        async for jobs in self._store.orphans():
            now = self._clock()
            self._committer.finish([settle_orphan(job, self._destination(job), now) for job in jobs])

    async def _follow_changes(self) -> None:
        async for names in self._store.changes():
            self._look_again(names)

    async def _go_round(self) -> None:
        """Lanes wake on what they are told. Should one miss something, its deliveries must not wait for ever."""
        while True:
            await asyncio.sleep(_ROUND_SECONDS)
            self._look_again(None)

    async def _mind_lease(self) -> None:
        """Attempts that other nodes have taken over must not go on here."""
        while True:
            await self._store.lease_lost()
            await self._crew.end_attempts()

    async def _prune_markers(self) -> None:
        """A marker stays while a retry could need it, and as long as bodies do, which covers a restored backup."""
        while True:
            for lane in [lane for lane in self.lanes.values() if lane.destination.exactly_once]:
                try:
                    needed = await self._store.read(
                        functools.partial(deliveries.oldest_retryable, destination=lane.name)
                    )
                except StoreUnavailable:
                    continue
                oldest_kept = self._clock() - self._marker_lifetime
                self._crew.prune(lane.name, min(needed or oldest_kept, oldest_kept))
            await asyncio.sleep(_PRUNE_MARKERS_SECONDS)


def _tell_health(lane: Lane) -> None:
    if lane.breaker.down_since:
        log.warning("%s is down (%s). Its deliveries wait and go on by themselves.", lane.name, lane.breaker.reason)
    else:
        log.warning("%s is up again.", lane.name)
