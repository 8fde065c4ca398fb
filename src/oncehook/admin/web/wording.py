"""Filters that put numbers, times and senders' text into words."""

import re
from collections.abc import Callable
from datetime import datetime
from typing import Any

from markupsafe import Markup, escape

from oncehook.admin.find.records import spread
from oncehook.admin.recover.moves import RULES
from oncehook.admin.words import counted
from oncehook.model import printable

MOST_SHOWN = 60_000
_MOST_COLOURED = 20_000
_JSON_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+"?)(:)?|(-?\d[\d.eE+-]*|true|false|null)|[^"\dtfn-]+|.', re.DOTALL)
_SPANS = ((86_400_000, "d"), (3_600_000, "h"), (60_000, "min"), (1000, "s"))


def number(count: int) -> str:
    return f"{count:,}"


def span(millis: int | None) -> str:
    if millis is None:
        return "–"
    for size, unit in _SPANS:
        if millis >= size:
            return f"{millis / size:.1f} {unit}" if millis < 10 * size and unit == "s" else f"{millis // size} {unit}"
    return f"{millis} ms"


def relative(moment: datetime, now: datetime) -> str:
    seconds = round((now - moment).total_seconds())
    if abs(seconds) < 10:
        return "just now" if seconds >= 0 else "in a moment"
    return f"{span(seconds * 1000)} ago" if seconds > 0 else f"in {span(-seconds * 1000)}"


def line(text: str | None, most: int = 200) -> str:
    """A sender's text with nothing invisible in it, so that it cannot pose as other text."""
    text = text or ""
    return printable(text[:most]) + ("…" if len(text) > most else "")


def block(text: str) -> str:
    return "\n".join(map(printable, text[:MOST_SHOWN].replace("\r\n", "\n").expandtabs(4).split("\n")))


def marked(text: str, sought: str) -> Markup:
    pieces = re.split(f"({re.escape(sought.strip())})", text, flags=re.IGNORECASE)
    return Markup().join(Markup("<mark>{}</mark>").format(each) if n % 2 else each for n, each in enumerate(pieces))


def payload(body: str) -> Markup:
    """A body, spread out and coloured if it is JSON. Its digits stay as they were sent."""
    shown = block(spread(body) if len(body) <= MOST_SHOWN else body)
    if len(shown) > _MOST_COLOURED or not shown.startswith(("{", "[")):
        return escape(shown)
    return Markup().join(map(_coloured, _JSON_TOKEN.finditer(shown)))


def _coloured(token: re.Match[str]) -> Markup:
    kind = "name" if token[2] else "text" if token[1] else "literal" if token[3] else None
    return Markup('<span class="{}">{}</span>').format(kind, token[0]) if kind else escape(token[0])


FILTERS: dict[str, Callable[..., Any]] = {
    **{each.__name__: each for each in (number, counted, span, relative, line, block, marked, payload)},
    "plus": lambda counts, others: [a + b for a, b in zip(counts, others, strict=True)],
    "deed": lambda action: RULES[action].label if action in RULES else action[:1].upper() + action[1:],
    "cut_off": lambda text: max(0, len(text) - MOST_SHOWN),
}
