"""What is wrong just now, in words. They hold names, ids and counts only: nothing that a sender wrote leaves."""

import socket
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import urlencode

from oncehook.admin.access import page_url
from oncehook.admin.upkeep.alerts.ledger import Trouble
from oncehook.admin.words import counted
from oncehook.config import Config, Destination
from oncehook.delivery.breaker import Breaker, Health
from oncehook.model import Millis, State
from oncehook.notation.units import DAY, HOUR, MINUTE, SECOND
from oncehook.store import health, queries
from oncehook.store.batch import Session

_EVENTS_LINKED = 3


@dataclass(frozen=True)
class Survey:
    """The store's part of the picture."""

    piles: list[health.Pile]
    latest: dict[tuple[str, State], list[tuple[int, int | None]]]
    conflicts: list[health.Conflicts]
    rejections: dict[str, int]
    paused: Mapping[str, Millis]


async def survey(session: Session, rejections_since: Millis) -> Survey:
    piles = await health.piles(session)
    latest: dict[tuple[str, State], list[tuple[int, int | None]]] = {
        (pile.destination, pile.state): await health.latest_in(session, pile, _EVENTS_LINKED)
        for pile in piles
        if pile.state in (State.FAILED, State.HELD)
    }
    conflicts, paused = await health.open_conflicts(session), await queries.paused(session)
    return Survey(piles, latest, conflicts, await health.rejections_since(session, rejections_since), paused)


@dataclass(frozen=True)
class Lookout:
    config: Config
    now: Millis

    def in_store(self, found: Survey, breakers: Mapping[str, Breaker], heard: Mapping[str, Millis]) -> list[Trouble]:
        waiting: dict[str, list[health.Pile]] = {}
        troubles = []
        for pile in found.piles:
            if pile.state in (State.FAILED, State.HELD):
                troubles.append(self._stopped(pile, found.latest[pile.destination, pile.state]))
            else:
                waiting.setdefault(pile.destination, []).append(pile)
        for name, piles in waiting.items():
            troubles += self._waiting(name, piles, breakers.get(name), name in found.paused)
        troubles += map(self._conflicts, found.conflicts)
        return [*troubles, *self._rejections(found.rejections), *self._quiet(heard)]

    def _stopped(self, pile: health.Pile, latest: Sequence[tuple[int, int | None]]) -> Trouble:
        name, state, count = pile.destination, pile.state, pile.count
        if state is State.FAILED:
            headline, details = f"{_deliveries(count)} to {name} failed", []
        else:
            headline = f"{_deliveries(count)} to {name} {'is' if count == 1 else 'are'} held"
            details = ["The work may or may not have happened. Check, then retry it or say that it happened."]
        for event_id, status in latest:
            details.append(f"Event {event_id}{f', answered {status}' if status else ''}: {self._event(event_id)}")
        if count > len(latest):
            details.append(f"All of them: {self._events(state=state, destination=name)}")
        return Trouble(state, name, headline, details, f"no delivery to {name} is {state}", count, pile.last_change)

    def _waiting(self, name: str, piles: list[health.Pile], breaker: Breaker | None, paused: bool) -> Iterator[Trouble]:
        """A destination counts as down only while work waits for it, since only work can show that it is back."""
        settings = self.config.settings
        count, oldest = sum(each.count for each in piles), min(piles, key=lambda each: each.since)
        backlog = f"{_deliveries(count)} {'waits' if count == 1 else 'wait'}"
        link = f"The oldest is event {oldest.oldest_event}: {self._event(oldest.oldest_event)}"
        if breaker and breaker.down_since:
            lasted = self.now - breaker.down_since
            how = "gives no answer" if breaker.health is Health.SILENT else "cannot be reached, or refuses work"
            details = [f"It {how}. {backlog}, and will go on once it is back.", link]
            headline, all_clear = f"{name} has been down for {_span(lasted)}", f"{name} holds up no work any more"
            yield Trouble("down", name, headline, details, all_clear, ripe=lasted >= settings.alerts.down_for)
        destination = settings.destinations.get(name)
        waited = self.now - oldest.since
        if waited >= settings.alerts.waiting_for + _intended_wait(destination):
            why = "It is no longer in the config. " if not destination else "It is paused. " if paused else ""
            headline = f"A delivery to {name} has waited for {_span(waited)}"
            yield Trouble("waiting", name, headline, [f"{why}{backlog} in all.", link], f"{name} has caught up")

    def _conflicts(self, found: health.Conflicts) -> Trouble:
        source, count, newest = found.source, found.count, found.newest
        details = [
            "A known key came with another body, which was not delivered. Compare them, then release or dismiss it.",
            f"Event {newest}: {self._event(newest)}",
        ]
        if count > 1:
            details.append(f"All of them: {self._events(state='conflict', source=source)}")
        headline = f"{source} has {counted(count, 'open conflict')}"
        return Trouble("conflict", source, headline, details, f"{source} has no open conflict", count, newest)

    def _rejections(self, counts: Mapping[str, int]) -> Iterator[Trouble]:
        burst = self.config.settings.alerts.rejections
        for source, count in counts.items():
            headline = f"{source} rejected at least {count:,} requests in {_span(burst.span)}"
            link = self._page(f"/rejected?source={source}")
            details = [f"If they are the sender's, its events are not getting in. See why: {link}"]
            all_clear = f"{source} has stopped rejecting requests"
            # Once told of, it stays open until they thin out well below the mark.
            if count * 2 >= burst.count:
                yield Trouble("rejections", source, headline, details, all_clear, ripe=count >= burst.count)

    def _quiet(self, heard: Mapping[str, Millis]) -> Iterator[Trouble]:
        for source, limit in self.config.settings.alerts.quiet.items():
            if (silence := self.now - heard[source]) >= limit:
                details = [f"Check that the sender still has its webhook switched on: {self._events(source=source)}"]
                headline = f"{source} has sent nothing for {_span(silence)}"
                yield Trouble("quiet", source, headline, details, f"{source} sends again")

    def store_trouble(self, reason: str) -> Trouble:
        host = socket.gethostname()
        details = [f"{self.config.scrubber.text(reason).rstrip('.')}.", "Senders get 503 until that is mended."]
        return Trouble("store", host, f"The store cannot write on {host}", details, f"the store writes again on {host}")

    def config_trouble(self) -> Trouble:
        details = [f"The earlier settings still apply. The log says why, and so may: {self.config.command('check')}"]
        return Trouble("config", "", "A change to the config is not in force", details, "the config is in force")

    def _event(self, event_id: int) -> str:
        return self._page(f"/events/{event_id}")

    def _events(self, **filters: str) -> str:
        return self._page(f"/events?{urlencode(filters)}")

    def _page(self, path: str) -> str:
        return page_url(self.config.settings.server, path)


def _intended_wait(destination: Destination | None) -> Millis:
    if destination is None:
        return 0
    return destination.delay + (destination.confirm_within if destination.confirm == "callback" else 0)


def _deliveries(count: int) -> str:
    return counted(count, "delivery", "deliveries")


def _span(millis: Millis) -> str:
    units = ((DAY, "days"), (HOUR, "hours"), (MINUTE, "minutes"), (SECOND, "seconds"))
    return next((f"{millis // size} {name}" for size, name in units if millis >= 2 * size), "a moment")
