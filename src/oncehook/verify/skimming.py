"""Reading only those fields of a JSON body that keys and types name, which is several times quicker than parsing it."""

import functools
from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import Any, TypedDict

import msgspec

from oncehook.notation.bodies import Number
from oncehook.notation.paths import UNPARSED, FieldPath, Step

Skim = Callable[[bytes], Any]
"""From a body, something in which the paths find what they would in the whole. UNPARSED if it cannot tell."""


def skimmer(paths: Iterable[FieldPath]) -> Skim | None:
    """None if a path needs the whole body."""
    routes = [tuple(takewhile(lambda step: type(step) is str, path.steps)) for path in paths if path.root == "body"]
    if not routes:
        return lambda content: None
    if () in routes:
        return None
    return _skimmer(tuple(routes))


@functools.lru_cache(maxsize=256)  # slow to build, and many sources share one
def _skimmer(routes: tuple[tuple[Step, ...], ...]) -> Skim:
    decode = msgspec.json.Decoder(_shape(list(routes)), float_hook=Number).decode

    def skim(content: bytes) -> Any:
        try:
            if not content.isascii():
                content.decode()  # msgspec does not check the text that it skips
            return decode(content)
        except (ValueError, RecursionError):
            return UNPARSED

    return skim


def _shape(routes: list[tuple[Step, ...]]) -> Any:
    if () in routes:
        return Any
    fields = {name: _shape([route[1:] for route in routes if route[0] == name]) for name, *_ in routes}
    return TypedDict("Fields", fields, total=False) | None  # type: ignore[operator]
