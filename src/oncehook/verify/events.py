"""From a verified request to its events: keys, types and fingerprints."""

import os
from collections.abc import Mapping, Sequence
from hashlib import sha256
from itertools import takewhile
from typing import Any, Literal

from msgspec import UNSET

from oncehook.model import Event, Keying, storable
from oncehook.notation.bodies import GZIP_MAGIC, dump_json, inflate, multipart_boundary, parse_body
from oncehook.notation.paths import UNPARSED, PathTemplate, Scope, Step, scalar_text
from oncehook.notation.units import MB
from oncehook.verify.batches import Route, pieces
from oncehook.verify.credentials import Credentials, without_parameters
from oncehook.verify.incoming import Incoming
from oncehook.verify.sender import Sender
from oncehook.verify.skimming import skimmer

FINGERPRINT_BYTES = 8  # kept with every key, and compared only with the few other bodies under that key
LONGEST_TYPE = 200
MOST_ITEMS = 10_000
MOST_SPLIT_BYTES = 64 * MB  # every item repeats the envelope
_TEMPLATE = Keying.TEMPLATE
_PARSED_FIELD = vars(Event)["parsed"]

Deferred = Literal["parsed", "fingerprint"]
"""The field of an event that is worked out only when it is read. The gateway seldom reads one, a program the other."""


class _UnparsedEvent(Event, gc=False):
    @property  # type: ignore[misc]
    def parsed(self) -> Any:
        if _PARSED_FIELD.__get__(self) is UNSET:
            _PARSED_FIELD.__set__(self, parse_body(self.body, self.headers))
        return _PARSED_FIELD.__get__(self)


class _UnprintedEvent(Event, gc=False):
    volatile: Sequence[Sequence[Step]]

    @property  # type: ignore[misc]
    def fingerprint(self) -> bytes:  # type: ignore[override]
        parsed = parse_body(self.body, self.headers)  # anew, since its reader may have changed `parsed`
        return sha256(_lasting(inflate(self.body), parsed, self.volatile)).digest()[:FINGERPRINT_BYTES]


class EventMaker:
    def __init__(self, sender: Sender, credentials: Credentials, deferred: Deferred) -> None:
        self._credentials = credentials
        self._notable = credentials.headers | {"content-encoding"}
        self._keys: Sequence[PathTemplate] = [] if isinstance(sender.key, str) else sender.key
        self._keyless = Keying(sender.key) if isinstance(sender.key, str) else Keying.FALLBACK
        self._names_digest = any(map(_names_digest, self._keys))
        self._types: Sequence[PathTemplate] = sender.type
        self._routes = [each.route for each in sender.split]
        self._companions = sender.companions
        self._volatile_parameters = {path.name for path in sender.volatile if path.root == "query"}
        self._volatile = [path.steps for path in sender.volatile if path.root == "body"] + [
            (*_to_first_item(route), *path.steps)
            for path in sender.volatile
            if path.root == "item"
            for route in self._routes
        ]
        undigested = takewhile(lambda key: not _names_digest(key), self._keys)
        self._unprinted_keys = list(undigested) if deferred == "fingerprint" and not self._routes else []
        paths = [path for each in (*self._keys, *self._types) for path in each.paths]
        self._skim = skimmer(paths) if deferred == "parsed" and not (self._routes or self._volatile) else None

    def make(self, incoming: Incoming) -> list[Event]:
        request = incoming.request
        body, headers = request.body, request.headers
        scope: Scope = incoming
        if not self._notable.isdisjoint(headers) or (self._credentials.parameters and incoming.raw_query):
            headers, scope = self._without_credentials(incoming)
        if self._skim and incoming.body is UNPARSED and body[:1] == b"{":
            scope.body = self._skim(body)
            if scope.body is not UNPARSED:
                event = self._event(_UnparsedEvent, body, body, headers, scope, UNSET)
                incoming.body = UNPARSED  # a reply may name other fields
                return [event]
        scope.body = parsed = incoming.parsed()
        content = incoming.content
        if self._routes and not incoming.is_form and parsed is not None:
            return self._split(body, content, headers, scope)
        if self._unprinted_keys and content and (key := _first(self._unprinted_keys, scope)):
            kind, query = _first(self._types, scope), scope.raw_query
            kind = kind and kind[:LONGEST_TYPE]
            return [_UnprintedEvent(key, kind, body, headers, query, _TEMPLATE, UNSET, parsed, self._volatile)]  # type: ignore[arg-type]
        return [self._event(Event, body, _lasting(content, parsed, self._volatile), headers, scope, parsed)]

    def _without_credentials(self, incoming: Incoming) -> tuple[Mapping[str, str], Scope]:
        request, credentials = incoming.request, self._credentials
        headers = credentials.public_headers(request.headers)
        if "gzip" in headers.get("content-encoding", "").lower() and not request.body.startswith(GZIP_MAGIC):
            del headers["content-encoding"]  # something on the way inflated the body and left the label
        query = without_parameters(incoming.raw_query, credentials.parameters)
        return headers, Scope(incoming.body, credentials.public_headers(incoming.headers), query)

    def _split(self, body: bytes, content: bytes, headers: Mapping[str, str], scope: Scope) -> list[Event]:
        own_headers = {
            name: value for name, value in headers.items() if name not in ("content-encoding", "content-length")
        }
        own_headers["content-type"] = "application/json"
        events: list[Event] = []
        room = MOST_SPLIT_BYTES
        try:
            for piece, item in pieces(scope.body, self._routes, self._companions):
                part = Scope(piece, scope.headers, scope.raw_query)
                part.item = item
                own_body = dump_json(piece)
                room -= len(own_body)
                if room < 0 or len(events) == MOST_ITEMS:
                    break
                lasting = _canonical(own_body, piece, self._volatile)
                events.append(self._event(Event, own_body, lasting, own_headers, part, piece))
            else:
                if len(events) == 1 and (not self._companions or events[0].parsed == scope.body):
                    events[0].body, events[0].headers = body, headers
                return events
        except RecursionError:
            pass
        # Too big or deep to split: whole, and with no item to key.
        return [self._event(Event, body, content, headers, scope, scope.body)]

    def _event(
        self, event: type[Event], body: bytes, lasting: bytes, headers: Mapping[str, str], scope: Scope, parsed: Any
    ) -> Event:
        # With no body, the event is in the query.
        digest = sha256(lasting or self._lasting_query(scope)).digest()
        if self._names_digest:
            scope.digest = digest.hex()
        kind = _first(self._types, scope)
        kind = kind and kind[:LONGEST_TYPE]
        if key := _first(self._keys, scope):
            return event(key, kind, body, headers, scope.raw_query, _TEMPLATE, digest[:FINGERPRINT_BYTES], parsed)
        key = os.urandom(16).hex() if self._keyless is Keying.NONE else digest.hex()
        # One body under another type or query may be another event, so it must show as a conflict.
        wider = sha256(b"%b%b\0%b" % (digest, (kind or "").encode(), self._lasting_query(scope))).digest()
        return event(key, kind, body, headers, scope.raw_query, self._keyless, wider[:FINGERPRINT_BYTES], parsed)

    def _lasting_query(self, scope: Scope) -> bytes:
        query = scope.raw_query
        if self._volatile_parameters:
            query = without_parameters(query, self._volatile_parameters)
        return query.encode("utf-8", "surrogatepass")


def _names_digest(key: PathTemplate) -> bool:
    return any(path.root == "digest" for path in key.paths)


def _first(templates: Sequence[PathTemplate], scope: Scope) -> str | None:
    for template in templates:
        # Most keys and types are one field that holds text, and this runs for every event.
        text = template.lone.find(scope) if template.lone else template.fill(scope)
        if type(text) is not str:
            text = None if text is None else scalar_text(text)
        if text:
            return text if text.isprintable() else storable(text)
    return None


def _lasting(content: bytes, parsed: Any, volatile: Sequence[Sequence[Step]]) -> bytes:
    """What stays the same of a body when the sender retries. A multipart one may get a new boundary."""
    if parsed is not None and (volatile or multipart_boundary(content)):
        return _canonical(content, parsed, volatile)
    return content


def _canonical(content: bytes, parsed: Any, volatile: Sequence[Sequence[Step]]) -> bytes:
    try:
        for steps in volatile:
            parsed = _without(parsed, steps)
        return dump_json(parsed, sort=True)
    except RecursionError:
        return content


def _to_first_item(route: Route) -> list[Step]:
    return [0 if step is None else step for step in route]


def _without(node: Any, steps: Sequence[Step]) -> Any:
    """A copy of a parsed body that lacks one field."""
    step = steps[0]
    if isinstance(node, dict):
        if step not in node:
            return node
    elif not (isinstance(node, list) and isinstance(step, int) and -len(node) <= step < len(node)):
        return node
    copy: Any = node.copy()
    if len(steps) > 1:
        copy[step] = _without(copy[step], steps[1:])
    else:
        del copy[step]
    return copy
