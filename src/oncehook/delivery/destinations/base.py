"""What every kind of destination offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from msgspec.structs import replace

from oncehook.config import Destination
from oncehook.model import Job, Millis, Result, storable
from oncehook.notation.secrets import Scrubber

ANSWER_KEPT = 4096
EXPLANATION_KEPT = 8000
ALREADY_APPLIED = "an earlier attempt had done it, as its marker shows"


@dataclass(frozen=True)
class Assignment:
    """A destination's settings, with what its attempts need from the rest of the config."""

    name: str
    destination: Destination
    scrubber: Scrubber
    answers_for: frozenset[str] = frozenset()  # the sources whose senders wait for its answer
    store_id: str = ""
    ticket_key: bytes = b""  # without one, workflows are sent to the rehearsal
    workflow_url: str = ""

    @property
    def marker_owner(self) -> str:
        """Gateways that share a database each prune only their own markers."""
        return f"{self.store_id}:{self.name}"


class Target(ABC):
    """An open line to one destination."""

    @abstractmethod
    async def attempt(self, job: Job) -> Result:
        """May raise TemplateFailed, before anything is sent."""

    async def probe(self) -> bool:
        """Whether it is up, found out without causing any work."""
        return True

    async def prune(self, before: Millis) -> None:  # noqa: B027
        """Forget the markers of events that arrived before a time."""

    @abstractmethod
    async def close(self) -> None: ...


def bounded(result: Result, scrubber: Scrubber) -> Result:
    """Make a result fit to store. Masking comes before cutting, or half a secret could stay."""
    result.answer = scrubber.data(result.answer[: ANSWER_KEPT + scrubber.longest])[:ANSWER_KEPT]
    if result.reply:
        result.reply = replace(result.reply, body=scrubber.data(result.reply.body))
    if result.explanation:
        result.explanation = storable(scrubber.text(result.explanation))[:EXPLANATION_KEPT]
    if result.retry_after is not None:  # a destination may ask for more than any integer holds
        result.retry_after = min(result.retry_after, 2**62)
    return result
