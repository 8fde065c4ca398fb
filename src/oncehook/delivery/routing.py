"""Which deliveries an event is owed."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from oncehook.config import Settings
from oncehook.delivery.context import event_context
from oncehook.model import Event, Millis
from oncehook.notation.paths import UNPARSED
from oncehook.notation.templates import TemplateFailed
from oncehook.store.batch import Route, key_digest
from oncehook.verify.skimming import skimmer


class Router:
    """For one source."""

    def __init__(self, settings: Settings, source: str, *, may_skim: bool = False) -> None:
        """`may_skim` says that an event's parsed form is that of its body, which a split one's need not be."""
        self._source = source
        self._destinations = {name: settings.destinations[name] for name in settings.sources[source].to or ()}
        self._routes: Mapping[str, Route] = {
            name: Route(name, int(each.delay), each.expire_after) for name, each in self._destinations.items()
        }
        ordering = [path for each in self._destinations.values() if each.order_by for path in each.order_by.paths]
        self._skim = skimmer(ordering) if may_skim else None
        depends_on_event = any(each.when or each.order_by for each in self._destinations.values())
        self._always = None if depends_on_event else tuple(self._routes.values())

    def routes(self, event: Event, now: Millis) -> Sequence[Route]:
        if self._always is not None:
            return self._always
        routes, fields = [], UNPARSED
        for name, destination in self._destinations.items():
            route = self._routes[name]
            if when := destination.when:
                try:
                    if not when.holds(event_context(when.names, event, self._source, now)):
                        continue
                except TemplateFailed as error:
                    route = replace(route, failure=f"`when` cannot be judged: {error}. A retry delivers it regardless")
            if destination.order_by:
                fields = self._fields(event) if fields is UNPARSED else fields
                if value := destination.order_by.render(fields, event.headers, event.query):
                    route = replace(route, order_key=key_digest("", value))
            routes.append(route)
        return routes

    def _fields(self, event: Event) -> Any:
        """As much of the body as `order_by` reads."""
        skimmed = self._skim(event.body) if self._skim else UNPARSED
        return event.parsed if skimmed is UNPARSED else skimmed
