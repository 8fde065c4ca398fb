"""The things that a person can do to events, and what each is called."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from oncehook.admin.words import counted, either
from oncehook.model import Standing, State


class Move(StrEnum):
    RETRY = "retry"
    REPLAY = "replay"
    CANCEL = "cancel"
    DONE = "done"
    RELEASE = "release"
    DISMISS = "dismiss"
    ERASE = "erase"


@dataclass(frozen=True)
class Rule:
    label: str
    meaning: str
    question: str
    told: str
    noun: tuple[str, str]
    usual: tuple[State | Standing, ...] = ()
    on_request: tuple[State | Standing, ...] = ()  # only when the selection names that state
    to: State | None = None

    def takes(self, state: str) -> bool:
        return not self.usual or state in (*self.usual, *self.on_request)

    def those(self, states: Sequence[State | Standing]) -> str:
        """What it acts on, in words."""
        return f"{self.noun[1]} that are {either('open' if each is Standing.CONFLICT else each for each in states)}"

    def count(self, number: int) -> str:
        return counted(number, *self.noun)


_DELIVERIES, _CONFLICTS = ("delivery", "deliveries"), ("conflict", "conflicts")
_STOPPED, _UNSENT = (State.FAILED, State.HELD), (State.PENDING, State.CANCELLED)

RULES = {
    Move.RETRY: Rule(
        "Retry",
        "Try again under the same Idempotency-Key. Finished steps are skipped; half-done work may be repeated.",
        *("Try {} again?", "{} will be tried again.", _DELIVERIES, _STOPPED, _UNSENT, State.PENDING),
    ),
    Move.REPLAY: Rule(
        "Replay",
        "Deliver anew under a new Idempotency-Key. The destination does all of its work again.",
        *("Replay {}?", "{} added.", _DELIVERIES, (State.DELIVERED, *_STOPPED, State.CANCELLED)),
    ),
    Move.CANCEL: Rule(
        "Cancel",
        "Give up. Nothing more is sent, and the event stays on record.",
        *("Cancel {}?", "{} cancelled.", _DELIVERIES, (*_STOPPED, State.PENDING), (), State.CANCELLED),
    ),
    Move.DONE: Rule(
        "It happened",
        "Say that the work did happen. Nothing is sent.",
        *("Mark {} as delivered?", "{} marked as delivered.", _DELIVERIES, _STOPPED, _UNSENT, State.DELIVERED),
    ),
    Move.RELEASE: Rule(
        "Release",
        "Deliver a conflict as an event of its own.",
        *("Release {}?", "{} released for delivery.", _CONFLICTS, (Standing.CONFLICT,), (Standing.DISMISSED,)),
    ),
    Move.DISMISS: Rule(
        "Dismiss",
        "Set a conflict aside as a mere duplicate.",
        *("Dismiss {}?", "{} dismissed.", _CONFLICTS, (Standing.CONFLICT,)),
    ),
    Move.ERASE: Rule(
        "Erase",
        "Erase bodies, headers and answers for good. Keys stay, so a resent copy is still a duplicate.",
        *("Erase {}?", "{} erased.", ("body", "bodies")),
    ),
}
