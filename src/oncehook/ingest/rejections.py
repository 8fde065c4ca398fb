"""Keeps rejected requests for diagnosis, at a pace that a flood cannot raise."""

import asyncio
import functools
import logging
from collections import Counter, defaultdict

from msgspec.structs import replace

from oncehook.config import Config
from oncehook.ingest.endpoint import Endpoint
from oncehook.model import Clock, Request, storable
from oncehook.notation.bodies import slow_to_parse
from oncehook.notation.units import MB, SECOND
from oncehook.pacing import Pacer
from oncehook.store import rejected
from oncehook.store.committer import Committer

log = logging.getLogger(__name__)

LARGEST_BODY_KEPT = MB
SPAN = 10 * SECOND
MOST_IN_SPAN = 200  # for each source, so that a flood at one hides nothing at another
MOST_BYTES_IN_SPAN = 20 * MB
MOST_LOGGED_IN_SPAN = 5
_GATHER_SECONDS = 0.1


class RejectionLog:
    def __init__(self, committer: Committer, digest_key: bytes, clock: Clock) -> None:
        self.counts: Counter[str | None] = Counter()  # by source since the start, kept or not
        self._committer, self._digest_key, self._clock = committer, digest_key, clock
        self._keeping: defaultdict[str | None, Pacer] = defaultdict(lambda: Pacer(MOST_IN_SPAN, SPAN))
        self._logging: defaultdict[str | None, Pacer] = defaultdict(lambda: Pacer(MOST_LOGGED_IN_SPAN, SPAN))
        self._bytes = Pacer(MOST_BYTES_IN_SPAN, SPAN)
        self._gathered: list[rejected.Rejection] = []

    def configure(self, config: Config) -> None:
        self._scrubber, self._advice = config.scrubber, config.command("rejected list")

    def add(self, endpoint: Endpoint | None, request: Request, status: int, reason: str, *, whole: bool) -> None:
        now, source = self._clock(), endpoint.name if endpoint else None
        self.counts[source] += 1
        if self._committer.trouble or not self._keeping[source].allows(1, now):
            return
        if len(request.body) > LARGEST_BODY_KEPT or not self._bytes.allows(len(request.body), now):
            request, whole = replace(request, body=b""), False
        if slow_to_parse(request.url.encode()):  # as masking its credentials would have to
            request, whole = replace(request, url=request.url.partition("?")[0]), False
        if endpoint:
            request = endpoint.verifier.redact(request, self._digest_key)
            request = replace(request, url=endpoint.local_target(request.url))
        reason = storable(self._scrubber.text(reason))
        if not self._gathered:
            asyncio.get_running_loop().call_later(_GATHER_SECONDS, self.flush)
        self._gathered.append(rejected.Rejection(now, source, status, reason, whole, self._scrubbed(request)))
        if self._logging[source].allows(1, now):
            fields = {"source": source, "status": status, "address": request.address}
            text = "%s: rejected with %d: %s. See: %s"
            log.warning(text, source or "-", status, reason, self._advice, extra=fields)

    def _scrubbed(self, request: Request) -> Request:
        """A sender that is set up wrongly may put a secret anywhere."""
        scrub = self._scrubber.text
        headers = {name: scrub(value) for name, value in request.headers.items()}
        return replace(request, url=storable(scrub(request.url)), headers=headers)

    def flush(self) -> None:
        gathered, self._gathered = self._gathered, []
        if gathered:
            self._committer.perform(functools.partial(rejected.add, rejections=gathered))
