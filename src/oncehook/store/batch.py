"""What goes into one group commit, and what comes out."""

import hashlib
from collections.abc import Awaitable, Callable, Collection, Sequence
from enum import StrEnum
from typing import Any, Protocol, TypeVar

from msgspec import Struct

from oncehook.model import Event, Job, Millis, Result, State

T = TypeVar("T")
Row = Sequence[Any]


class Session(Protocol):
    """One transaction. Its SQL is the part that SQLite and PostgreSQL share, with parameters $1, $2, ..."""

    async def fetch(self, sql: str, *values: object) -> Sequence[Row]: ...

    async def execute_many(self, sql: str, rows: Sequence[Row]) -> None: ...


Operation = Callable[[Session], Awaitable[T]]
"""Work on a session. It awaits nothing else, so SQLite can run it to the end in any thread."""


def key_digest(scope: str, key: str) -> bytes:
    return hashlib.sha256(f"{scope}\0{key}".encode("utf-8", "surrogatepass")).digest()[:16]


class Route(Struct, frozen=True, gc=False):
    """A delivery that an event is owed. Spans count from the moment it is created."""

    destination: str
    delay: Millis = 0
    lifetime: Millis | None = None
    order_key: bytes | None = None
    failure: str | None = None  # set if it fails from the start, because its filter could not be judged

    @property
    def is_plain(self) -> bool:
        return self.order_key is None and self.lifetime is None and self.failure is None


class Arrival(Struct, gc=False):
    """An event on its way into the store. Without a digest it is never a duplicate."""

    event: Event
    source: str
    digest: bytes | None
    key_expires_at: Millis
    received_at: Millis
    address: str | None
    method: str
    routes: Sequence[Route]


class Novelty(StrEnum):
    ACCEPTED = "accepted"
    DUPLICATE = "duplicate"
    CONFLICT = "conflict"


class Admission(Struct, gc=False):
    """What the store made of an arrival. `event_id` is the key's owner, which an imported key lacks."""

    novelty: Novelty
    event_id: int | None
    conflict_id: int | None = None


class Claim(Struct, gc=False):
    """Ask for up to `count` due deliveries, stopping once their bodies pass `size` bytes."""

    destination: str
    count: int
    size: int
    untried_first: bool = False  # prefer the newest one that has had no attempt
    caught_up: bool = False  # nothing older is due, so take only what the batch's own arrivals are owed


class Claimed(Struct, gc=False):
    jobs: list[Job]
    next_due: Millis | None  # of the deliveries that the claim looked at and left. None if nothing can be claimed


class Finish(Struct, gc=False):
    """An attempt's result, and the delivery's next state. It counts only while the job's claim holds."""

    job: Job
    result: Result
    state: State
    due_at: Millis
    retries_used: int
    refused_at: Millis | None = None
    own_refusal: bool = False
    awaits_report: bool = False


class Batch(Struct):
    """Written in the order of its fields, all or nothing."""

    operations: list[Operation[Any]] = []
    finishes: list[Finish] = []
    arrivals: list[Arrival] = []
    claims: list[Claim] = []
    now: Millis = 0


class Written(Struct):
    """One item for each operation, arrival and claim of the batch."""

    results: list[Any]
    admissions: list[Admission]
    claimed: list[Claimed]
    fenced: Collection[int] = ()  # the places of the finishes whose claims no longer held
