"""The interface of a store, whichever database is under it."""

import asyncio
import random
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Collection, Sequence

from msgspec import Struct

from oncehook.model import Job, Millis, Problem, wall_clock
from oncehook.store.batch import Admission, Arrival, Batch, Operation, Session, T, Written


class StoreUnavailable(Problem):
    """The database could not do the work just now. Trying again is safe."""


class NoStoreYet(Problem):
    """Only a gateway that starts makes a store."""


def not_ready(name: str, version: int) -> Problem:
    """For a command that finds a store in an older format, or with version 0, none."""
    kind, state = (Problem, "is in an older format") if version else (NoStoreYet, "does not exist yet")
    return kind(f"The store {name} {state}. Start the gateway once: oncehook serve")


class Node(Struct):
    name: str
    role: str
    started_at: Millis
    seen_at: Millis


class Store(ABC):
    """An operation that writes has the store to itself, on every engine, unless it is run by `sweep`."""

    id: str
    digest_key: bytes
    shared = False  # whether several gateways can serve from it at once

    def clock(self) -> Millis:
        """The time that everyone who uses this store agrees on."""
        return wall_clock()

    @abstractmethod
    async def write(self, batch: Batch) -> Written:
        """Commit a batch and sync it. One call at a time."""

    @abstractmethod
    async def read(self, operation: Operation[T]) -> T:
        """Run an operation on one snapshot, without holding up writers."""

    @abstractmethod
    async def change(self, operation: Operation[T]) -> T:
        """Run an operation in a synced transaction of its own, which `changes` reports to every server."""

    async def sweep(self, operation: Operation[T]) -> T:
        """Like `change`, for deleting what has expired: arrivals, claims and finishes may commit meanwhile.

        A DELETE must repeat in its own WHERE whatever makes a row expired, since a key can be taken anew.
        """
        return await self.change(operation)

    @abstractmethod
    async def accept(self, session: Session, arrivals: Sequence[Arrival], now: Millis) -> list[Admission]:
        """Record arrivals as part of an operation that `change` runs."""

    @abstractmethod
    def changes(self) -> AsyncIterator[Collection[str] | None]:
        """Yield the destinations that another writer may have given work; None stands for all of them."""

    @abstractmethod
    def orphans(self) -> AsyncIterator[list[Job]]:
        """Yield the jobs that a dead process had claimed, without their bodies, as they come to light."""

    async def nodes(self) -> list[Node]:
        """The gateways that share this store and are alive. Empty for a store that cannot be shared."""
        return []

    def new_claim(self) -> int:
        """A token for a claim of this gateway's. A delivery that runs under any other may be taken for an orphan."""
        return random.getrandbits(63)

    def share_of(self, total: int) -> int:
        """This gateway's part of an allowance that the delivering ones divide among them. It can be 0."""
        return total

    def stop_delivering(self) -> None:  # noqa: B027
        """Leave this gateway's part of every allowance to the others."""

    async def lease_lost(self) -> None:
        """Wait until this gateway learns that it was taken for dead, so that its claims are no longer its own."""
        await asyncio.Event().wait()

    @abstractmethod
    async def close(self) -> None: ...
