"""The words that every part of oncehook shares."""

import time
from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import Any

from msgspec import Struct

Millis = int
"""A Unix time or a span, in milliseconds."""

Clock = Callable[[], Millis]

LARGEST_REPLY = 1024**2
"""The most that is kept of an answer that a sender waits for."""


def wall_clock() -> Millis:
    return time.time_ns() // 1_000_000


def storable(text: str) -> str:
    """Spell out NUL and lone surrogates, which JSON can carry and databases cannot."""
    if text.isprintable():
        return text
    return text.encode("utf-8", "backslashreplace").decode().replace("\0", "\\u0000")


def printable(text: str) -> str:
    """Spell out whatever could steer a terminal or start a new line."""
    if text.isprintable():
        return text
    return "".join([char if char.isprintable() else ascii(char)[1:-1] for char in text])


class Problem(Exception):
    """Something a person can put right. The message names the cause and, where there is one, the fix."""


class Request(Struct, kw_only=True, gc=False):
    """An HTTP request as it arrived. `url` is the public URL that the sender called, with its query."""

    method: str
    url: str
    headers: Mapping[str, str]
    body: bytes
    address: str | None = None


class Reply(Struct, frozen=True):
    """An HTTP answer to a sender."""

    status: int
    body: bytes = b""
    content_type: str = "application/json"
    headers: tuple[tuple[str, str], ...] = ()


class Rejected(Exception):
    """A request failed its checks. The sender is told `message`; the full reason is for the operator alone."""

    def __init__(self, reason: str, *, message: str = "signature mismatch", status: int = 401) -> None:
        super().__init__(reason)
        self.message = message
        self.status = status


class Keying(StrEnum):
    """Where an event's key came from."""

    TEMPLATE = "template"
    DIGEST = "digest"
    FALLBACK = "fallback"  # no template was complete, so the body's digest stands in
    NONE = "none"  # the source does not deduplicate; the key is only a label


class Event(Struct, gc=False):
    """One thing that happened, taken from a verified request. `headers` and `query` hold no credentials."""

    key: str
    type: str | None
    body: bytes
    headers: Mapping[str, str]
    query: str
    keying: Keying
    fingerprint: bytes  # 8 bytes, equal for a sender's retries of one event
    parsed: Any  # what templates see as `body`


class State(StrEnum):
    """Where a delivery stands."""

    PENDING = "pending"
    RUNNING = "running"
    DELIVERED = "delivered"
    FAILED = "failed"
    HELD = "held"
    CANCELLED = "cancelled"


class Standing(StrEnum):
    """What sets an event apart from the ordinary ones."""

    UNWANTED = "unwanted"  # no destination's filter took it
    CONFLICT = "conflict"  # its key belongs to an event with another body
    DISMISSED = "dismissed"
    RELEASED = "released"


class Outcome(StrEnum):
    """What an attempt says about the work."""

    DONE = "done"
    UNREACHABLE = "unreachable"  # never started, for a reason that no single event can cause
    REFUSED = "refused"  # never started
    FAILED = "failed"  # perhaps halfway
    UNKNOWN = "unknown"
    HOPELESS = "hopeless"  # failed, and trying again cannot help
    CUT_OFF = "cut_off"  # a step that is not safe to repeat may have run
    POSTPONED = "postponed"  # a handler asked for a later try
    STARTED = "started"  # a workflow has taken it, and is to report how it ends
    EXPIRED = "expired"
    UNSTARTED = "unstarted"  # claimed, then handed back


Tag = tuple[int, int]
"""Tells running jobs apart. A delivery's id would not: it can be claimed anew while a fenced-off attempt runs."""


class Job(Struct, array_like=True, gc=False):
    """A claimed delivery, with all that an attempt needs."""

    id: int
    claim: int
    destination: str
    attempt: int
    retries_used: int
    refused_at: Millis | None
    own_refusal: int
    awaits_report: int
    revision: int | None
    expires_at: Millis | None
    order_key: bytes | None
    idempotency_key: bytes
    event_id: int
    received_at: Millis
    source: str
    key: str
    type: str | None
    query: str
    headers: bytes  # a JSON object
    body: bytes = b""
    start_by: Millis | None = None  # past this, by the machine's own clock, another node may have taken it over

    @property
    def tag(self) -> Tag:
        return self.id, self.claim


class Result(Struct, array_like=True, gc=False):
    """How an attempt ended. `answer` is a bounded piece; `reply` is the whole, where a sender waits for it."""

    outcome: Outcome
    explanation: str | None = None
    status: int | None = None
    answer: bytes = b""
    retry_after: Millis | None = None
    reply: Reply | None = None
    started_at: Millis = 0
    duration: Millis = 0
