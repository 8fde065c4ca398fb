"""The options that choose events, written once for every command that takes them."""

import functools
import inspect
from collections.abc import Callable
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from oncehook.model import Standing, State

if TYPE_CHECKING:
    from oncehook.store.queries import Selection

AnyState = StrEnum("AnyState", [each.value for each in (*State, *Standing)])  # type: ignore[misc]
EventId = Annotated[int, typer.Argument(metavar="ID", help="An event's id, from `events list`.")]
ToDestination = Annotated[str | None, typer.Option(help="Only for this destination.")]


def _selection(
    ids: Annotated[list[int] | None, typer.Argument(metavar="ID", help="Events, by id.")] = None,
    state: Annotated[AnyState | None, typer.Option(case_sensitive=False, help="Only those in this state.")] = None,
    source: Annotated[str | None, typer.Option(help="Only from this source.")] = None,
    destination: ToDestination = None,
    kind: Annotated[str | None, typer.Option("--type", help="Only of this type.")] = None,
    key: Annotated[str | None, typer.Option(help="Only with this key.")] = None,
    text: Annotated[str | None, typer.Option(help="Only with this text in the body or key.")] = None,
    since: Annotated[str | None, typer.Option(help='Only from this time on: "2h", "2027-01-31 14:00".')] = None,
    until: Annotated[str | None, typer.Option(help="Only before this time.")] = None,
) -> "Selection":
    from oncehook.admin.find.finder import select

    return select(ids or (), state, since, until, source=source, destination=destination, type=kind, key=key, text=text)


_CHOOSING = inspect.signature(_selection).parameters


def choosing(command: Callable[..., None]) -> Callable[..., None]:
    """Puts the options that choose events in place of a command's first parameter, which gets their Selection."""

    @functools.wraps(command)
    def with_selection(**given: Any) -> None:
        command(_selection(**{name: given.pop(name) for name in _CHOOSING}), **given)

    parameters = [*_CHOOSING.values(), *list(inspect.signature(command).parameters.values())[1:]]
    with_selection.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_selection.__annotations__ = {each.name: each.annotation for each in parameters}
    del with_selection.__wrapped__
    return with_selection
