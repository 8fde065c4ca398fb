"""Looking for trouble, and telling of it once however many nodes look."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial

from msgspec import json

from oncehook.admin.status.counters import counters_of
from oncehook.admin.upkeep.alerts import notifying
from oncehook.admin.upkeep.alerts.ledger import CALM_CHECKS, Ledger, Notice, Trouble
from oncehook.admin.upkeep.alerts.troubles import Lookout, survey
from oncehook.config.alerts import Alerts
from oncehook.gateway import Gateway
from oncehook.model import Millis
from oncehook.notation.units import SECOND
from oncehook.store import StoreUnavailable, health, memos
from oncehook.store.batch import Session, T

log = logging.getLogger(__name__)

_MEMO = "alerts"
_STORE_SECONDS = 30
_SENDING_LEASE = 2 * notifying.SENDING_SECONDS * SECOND
_MOST_CHECKS_BETWEEN_TRIES = 30


class Watch:
    """The ledger is in the store. A trouble counts as told only once a service has taken the message."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._counters = gateway, counters_of(gateway)
        self._own = Ledger()  # for a store that cannot write, which each node must tell of by itself
        self._checked_urls: list[str] = []
        self._arrivals: dict[str, int] = {}
        self._heard: dict[str, Millis] = {}
        self._sound_checks = self._failed_tries = 0
        self._unrecorded: Notice | None = None

    async def check(self) -> None:
        alerts = self._gateway.config.settings.alerts
        if not alerts.to:
            return
        await self._check_urls(alerts)
        reason = self._gateway.committer.trouble
        try:
            await self._check_shared(alerts)
            self._sound_checks += 1
        except (StoreUnavailable, TimeoutError) as error:
            reason = reason or str(error) or f"The store did not answer within {_STORE_SECONDS} s"
            self._sound_checks = 0
        await self._check_store(alerts, reason)

    async def _check_urls(self, alerts: Alerts) -> None:
        """Now is a better time to learn of a wrong URL than when it is needed."""
        if self._checked_urls != (urls := [url.reveal() for url in alerts.to]):
            self._checked_urls = urls
            for mistake in await notifying.unusable(alerts.to):
                log.error("%s", mistake)

    async def _check_shared(self, alerts: Alerts) -> None:
        await self._record_sent([])
        clock = self._gateway.clock
        ledger, troubles = await asyncio.wait_for(self._look(), _STORE_SECONDS)
        if not (ledger.open or any(each.ripe for each in troubles) or ledger.heard != self._heard):
            return

        def claim(ledger: Ledger) -> Notice | None:
            now = clock()
            ledger.heard |= {source: max(at, ledger.heard.get(source, 0)) for source, at in self._heard.items()}
            ledger.keep_only(alerts)
            ledger.see(troubles, now)
            # A lease from the far future means that the clock was set back.
            if now < ledger.sending_until <= now + max(_SENDING_LEASE, _MOST_CHECKS_BETWEEN_TRIES * alerts.check_every):
                return None
            # After a start, a destination has to fail anew before it is known to be still down.
            notice = ledger.due(troubles, now, alerts, may_clear=self._sound_checks >= CALM_CHECKS)
            ledger.sending_until = now + _SENDING_LEASE if notice else 0
            return notice

        if notice := await self._amend(claim):
            if await self._send(notice, alerts):
                self._unrecorded = notice
                await self._record_sent(troubles)
            else:
                await self._amend(partial(self._postpone, alerts=alerts))

    async def _record_sent(self, troubles: list[Trouble]) -> None:
        """If this write fails, the next check repeats the write and not the message."""

        def record(ledger: Ledger) -> None:
            assert notice
            now = self._gateway.clock()
            ledger.sent(notice, now)
            ledger.see(troubles, now)
            ledger.sending_until = 0

        if notice := self._unrecorded:
            await self._amend(record)
            self._unrecorded = None

    async def _look(self) -> tuple[Ledger, list[Trouble]]:
        gateway, config = self._gateway, self._gateway.config
        alerts = config.settings.alerts
        ledger = _decode(await gateway.store.read(partial(memos.read, name=_MEMO)))
        await self._note_arrivals(alerts, ledger)
        now = gateway.clock()
        found = await gateway.store.read(partial(survey, rejections_since=now - alerts.rejections.span))
        lookout = Lookout(config, now)
        breakers = {name: lane.breaker for name, lane in gateway.dispatcher.lanes.items()}
        troubles = lookout.in_store(found, breakers, self._heard)
        if self._counters.config_problem:
            troubles.append(lookout.config_trouble())
        return ledger, [each for each in troubles if each.cause not in alerts.ignore]

    async def _note_arrivals(self, alerts: Alerts, ledger: Ledger) -> None:
        heard, now = {}, self._gateway.clock()
        for source in alerts.quiet:
            count, known = self._counters.heard_from(source), ledger.heard.get(source, 0)
            if source not in self._heard:
                last_event = await self._gateway.store.read(partial(health.last_event_at, source=source))
                heard[source] = max(known, last_event or 0) or now
            else:
                heard[source] = max(known, now if count != self._arrivals[source] else self._heard[source])
            self._arrivals[source] = count
        self._heard = heard

    async def _amend(self, amend: Callable[[Ledger], T]) -> T:
        async def operation(session: Session) -> T:
            ledger = _decode(await memos.take(session, _MEMO))
            result = amend(ledger)
            await memos.put(session, _MEMO, json.encode(ledger))
            return result

        return await asyncio.wait_for(self._gateway.store.change(operation), _STORE_SECONDS)

    async def _check_store(self, alerts: Alerts, reason: str | None) -> None:
        now, own = self._gateway.clock(), self._own
        watched = reason and "store" not in alerts.ignore
        troubles = [Lookout(self._gateway.config, now).store_trouble(reason)] if reason and watched else []
        own.keep_only(alerts)
        own.see(troubles, now)
        if own.sending_until <= now and (notice := own.due(troubles, now, alerts, may_clear=True)):
            if await self._send(notice, alerts):
                own.sent(notice, self._gateway.clock())
            else:
                self._postpone(own, alerts)

    async def _send(self, notice: Notice, alerts: Alerts) -> bool:
        faults = await notifying.notify(alerts.to, notice.title, notice.body, good_news=not notice.news)
        taken = len(alerts.to) - len(faults)
        self._counters.alerts.update(sent=taken, failed=len(faults))
        self._failed_tries = 0 if taken else self._failed_tries + 1
        for fault in faults:
            log.error("An alert was not sent%s. %s", "" if taken else ", and will be tried again", fault)
        if taken:
            log.info("Sent an alert: %s", notice.title)
        return bool(taken)

    def _postpone(self, ledger: Ledger, alerts: Alerts) -> None:
        checks = min(2 ** min(self._failed_tries, 10), _MOST_CHECKS_BETWEEN_TRIES)
        ledger.sending_until = self._gateway.clock() + checks * alerts.check_every


def _decode(memo: bytes) -> Ledger:
    return json.decode(memo, type=Ledger) if memo else Ledger()
