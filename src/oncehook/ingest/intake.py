"""The public ASGI app: limits, verification, commit, answer."""

import logging
import math
from collections.abc import Awaitable, Callable

from oncehook.config import Config
from oncehook.delivery import tickets
from oncehook.ingest import replies, workflows
from oncehook.ingest.addresses import client_address
from oncehook.ingest.answers import AnswerDesk
from oncehook.ingest.endpoint import Endpoint
from oncehook.ingest.rejections import RejectionLog
from oncehook.ingest.replies import Message, as_messages, problem
from oncehook.ingest.screening import Screen
from oncehook.ingest.uploads import BadUpload, Receive, Uploads, read_headers
from oncehook.model import Clock, Millis, Rejected, Reply, Request
from oncehook.pacing import Pacer
from oncehook.store import Store, StoreUnavailable
from oncehook.store.batch import Novelty
from oncehook.store.committer import Committer
from oncehook.verify import Costly, FetchNeeded, Verdict

log = logging.getLogger(__name__)

_MOST_FETCHES = 3
_BYTES_BESIDE_BODY = 1024


class Intake:
    def __init__(self, store: Store, committer: Committer, for_workflows: workflows.Workflows, clock: Clock) -> None:
        self.rejections = RejectionLog(committer, store.digest_key, clock)
        self._committer, self._workflows, self._clock = committer, for_workflows, clock
        self._desk = AnswerDesk(store)
        self._uploads = Uploads()
        self._screen = Screen()
        self._notes = Pacer(10, 60_000)
        self._waiting = 0
        self.takes_senders = True
        committer.observers.append(self._desk.observe)

    def configure(self, config: Config) -> None:
        server = config.settings.server
        doors: dict[str, dict[str, Endpoint]] = {}
        for name in config.settings.sources if self.takes_senders else ():
            endpoint, path = Endpoint(config, name), config.settings.path_of(name)
            door = doors[f"{path}/"] = doors.setdefault(path, {})
            door.update(dict.fromkeys(endpoint.verifier.methods, endpoint))
        self._doors, self._proxies = doors, server.trusted_proxies
        self._room = self._uploads.room = server.max_waiting
        self._workflows.configure(config)
        self.rejections.configure(config)

    async def __call__(self, scope: Message, receive: Receive, send: Callable[[Message], Awaitable[None]]) -> None:
        door = self._doors.get(scope["path"])
        endpoint = door.get(scope["method"]) if door else None
        if endpoint:
            request = self._head(scope, endpoint)
            try:
                length = request.headers.get("content-length", "")
                request.body = await self._uploads.read(length, receive, endpoint.max_body)
            except BadUpload as bad:
                reply = bad.reply
                self.rejections.add(endpoint, request, reply.status, bad.reason, whole=False)
            else:
                reply = await self._take(endpoint, request)
        elif door:
            reply = self._refuse_method(scope, door)
        else:
            reply = await self._answer_elsewhere(scope, receive)
        start, body = as_messages(reply)
        await send(start)
        await send(body)

    def _head(self, scope: Message, endpoint: Endpoint) -> Request:
        headers = read_headers(scope["headers"])
        address = scope["client"][0] if scope["client"] else None
        if self._proxies and address and "x-forwarded-for" in headers:
            address = client_address(address, headers["x-forwarded-for"], self._proxies)
        url = endpoint.url(scope["raw_path"], scope["query_string"])
        return Request(method=scope["method"], url=url, headers=headers, body=b"", address=address)

    async def _take(self, endpoint: Endpoint, request: Request) -> Reply:
        if request.method != "POST" and _is_probe(request.method, "?" in request.url or bool(request.body)):
            return replies.OK
        now = self._clock()
        try:
            try:
                verdict = endpoint.verifier.admit(request, now / 1000, hurried=True)
            except (Costly, FetchNeeded) as hindrance:
                if isinstance(hindrance, Costly):
                    await self._screen.check(endpoint.name, endpoint.verifier, request, now / 1000)
                verdict = await admit_fetching(lambda: endpoint.verifier.admit(request, now / 1000))
        except Rejected as error:
            self.rejections.add(endpoint, request, error.status, str(error), whole=True)
            return endpoint.verifier.refusal(error)
        if verdict.note and self._notes.allows(1, now):
            log.warning("%s: %s", endpoint.name, verdict.note)
        if not verdict.events:
            return verdict.accepted
        if endpoint.pacer and not endpoint.pacer.allows(1, now):  # after the checks, so forgers cannot use it up
            return self._over_rate(endpoint, request, now)
        size = len(request.body) + _BYTES_BESIDE_BODY
        if self._waiting and self._waiting + size > self._room:
            return replies.BUSY
        arrivals = [endpoint.arrival(event, request, now) for event in verdict.events]
        self._waiting += size
        try:
            admissions = await self._committer.accept(arrivals)
        except StoreUnavailable:
            return replies.CANNOT_STORE
        finally:
            self._waiting -= size
        first = admissions[0]
        fresh = first.novelty is Novelty.ACCEPTED or any(each.novelty is Novelty.ACCEPTED for each in admissions)
        usual = verdict.accepted if fresh else verdict.duplicate
        if not endpoint.reply or len(admissions) > 1 or first.event_id is None:
            return usual
        owed = fresh and any(route.destination == endpoint.reply.destination for route in arrivals[0].routes)
        return await self._desk.answer(first.event_id, endpoint.reply, fresh=owed) or usual

    def _over_rate(self, endpoint: Endpoint, request: Request, now: Millis) -> Reply:
        assert endpoint.pacer
        self.rejections.add(endpoint, request, 429, "it is genuine, but over the source's rate", whole=True)
        wait = math.ceil((endpoint.pacer.opens_at(now) - now) / 1000)
        return problem(429, "too many requests", ("retry-after", str(wait)))

    def _refuse_method(self, scope: Message, door: dict[str, Endpoint]) -> Reply:
        method = scope["method"]
        if _is_probe(method, bool(scope["query_string"])):
            return replies.OK
        endpoint, allowed = next(iter(door.values())), ", ".join(sorted(door))
        reason = f"it came as {method}, and the source takes {allowed}"
        self.rejections.add(endpoint, self._head(scope, endpoint), 405, reason, whole=method == "GET")
        return problem(405, "method not allowed", ("allow", allowed))

    async def _answer_elsewhere(self, scope: Message, receive: Receive) -> Reply:
        path, method = scope["path"], scope["method"]
        if path == "/healthz":
            return replies.CANNOT_STORE if self._committer.trouble else replies.OK
        if path.startswith(tickets.PREFIX):
            headers = read_headers(scope["headers"])
            try:
                body = await self._uploads.read(headers.get("content-length", ""), receive, workflows.LARGEST_BODY)
            except BadUpload as bad:
                return bad.reply
            below = path.removeprefix(tickets.PREFIX)
            return await self._workflows.answer(Request(method=method, url=below, headers=headers, body=body))
        if not self.takes_senders:
            return problem(503, "this node only delivers", ("retry-after", "5"))
        # No source says which of its parts are credentials, so only the path is kept.
        request = Request(method=method, url=path[:200], headers={}, body=b"", address=(scope["client"] or [None])[0])
        self.rejections.add(None, request, 404, f"no source has the path {path[:200]!r}", whole=False)
        return replies.NOT_FOUND


async def admit_fetching(admit: Callable[[], Verdict]) -> Verdict:
    """Judge a request, first fetching the certificates or key sets that this needs."""
    for _ in range(_MOST_FETCHES):
        try:
            return admit()
        except FetchNeeded as needed:
            await needed.fetch()
    raise Rejected("what its check needs could not be fetched", message="try again later", status=503)


def _is_probe(method: str, has_content: bool) -> bool:
    """Some senders try the URL with a bare HEAD or GET when it is saved."""
    return not has_content and method in ("HEAD", "GET")
