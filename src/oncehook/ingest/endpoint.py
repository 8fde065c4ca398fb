"""One source, ready to take requests."""

from urllib.parse import quote

from oncehook.config import Config
from oncehook.delivery.routing import Router
from oncehook.model import Event, Keying, Millis, Request
from oncehook.pacing import Pacer
from oncehook.store.batch import Arrival, key_digest


class Endpoint:
    def __init__(self, config: Config, name: str) -> None:
        settings = config.settings
        source = settings.sources[name]
        self.name = name
        self.verifier = config.verifiers[name]
        self.max_body = source.max_body or settings.server.max_body
        self.reply = source.reply
        self.pacer = Pacer(source.rate.count, source.rate.span) if source.rate else None
        self._url, self._base_url = source.public_url, settings.server.base_url
        self._path = source.path or settings.path_of(name)
        self._scope = settings.scope_of(name)
        self._key_lifetime = int(settings.key_lifetime(name))
        self._router = Router(settings, name, may_skim=not self.verifier.sender.split)

    def url(self, raw_path: bytes, query: bytes) -> str:
        """The URL that the sender called. It comes from the config, since anyone can write a Host header."""
        url = self._url or self._base_url + raw_path.decode("latin-1")
        if not query:
            return url
        return f"{url}?{query.decode() if query.isascii() else quote(query, safe=bytes(range(128)))}"

    def local_target(self, url: str) -> str:
        """The path and query of such a URL as they reach oncehook, which outlast a change of the public URL."""
        return self._path + url.removeprefix(self._url) if self._url else url.removeprefix(self._base_url)

    def arrival(self, event: Event, request: Request, now: Millis) -> Arrival:
        digest = None if event.keying is Keying.NONE else key_digest(self._scope, event.key)
        routes = self._router.routes(event, now)
        return Arrival(event, self.name, digest, now + self._key_lifetime, now, request.address, request.method, routes)
