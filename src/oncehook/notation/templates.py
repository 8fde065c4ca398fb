"""Filters and templates over an event. A value never enters the output as it is: each format escapes its own."""

import contextvars
import functools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from oncehook.model import storable
from oncehook.notation.bodies import NOT_JSON, dump_json, parse_json
from oncehook.notation.tables import Mistake, Reading, Value, as_text, suggest

if TYPE_CHECKING:
    import minijinja

NAMES = ("body", "headers", "query", "key", "type", "source", "received_at", "idempotency_key", "attempt", "status")
_FUNCTIONS = ("range", "dict", "namespace")
_FUEL = 5_000_000  # instructions, some tenths of a second
_MARK = "\0\ufdd0"  # stands around a value's number until the value is escaped
_SLOT = re.compile(f"{_MARK}([0-9]+){_MARK}")
_NUMERIC_COMPARISON = re.compile(
    r"""
    "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*'
    | (?<![\w.\]]) (?P<number> [0-9][0-9.]* \s* (?P<facing>[<>])=? \s* [a-z_] (?: [\w.] | \[[^\]]*\] )*+ ) (?!\s*[|(])
    | (?P<sign>[<>]) (?==?\s*-?[0-9])
    """,
    re.VERBOSE,
)
_printed: contextvars.ContextVar[list[Any]] = contextvars.ContextVar("printed")

Context = Mapping[str, Any]


class TemplateFailed(Exception):
    """A template cannot be filled from one event."""


class _View:
    """JSON data without Python's methods, which minijinja would otherwise show (`body.items`) or run."""

    __slots__ = ("_data", "_just_missed_items")

    def __init__(self, data: Any) -> None:
        self._data = data
        self._just_missed_items = False

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, key: Any) -> Any:
        self._just_missed_items = key == "items" and key not in self._data
        return _view(self._data[key])

    def __iter__(self) -> Iterator[Any]:
        return map(_view, self._data)


@Sequence.register
class _ListView(_View):
    __slots__ = ()


class _ObjectView(_View):
    __slots__ = ()

    @property
    def items(self) -> Callable[[], list[tuple[str, Any]]]:
        # minijinja knows a mapping by this attribute, but also falls back to it when the field "items" is absent.
        if self._just_missed_items:
            self._just_missed_items = False
            raise AttributeError
        return lambda: [(name, _view(value)) for name, value in self._data.items()]


class JsonText:
    """What the filter `tojson` gives: JSON that is not to be encoded again."""

    def __init__(self, value: Any) -> None:
        self.text = to_json(value)

    def __str__(self) -> str:
        return self.text


def _view(value: Any) -> Any:
    kind = type(value)
    return _ObjectView(value) if kind is dict else _ListView(value) if kind is list else value


def _unwrap(value: Any) -> Any:
    match value:
        case _View():
            return value._data
        case JsonText():
            return parse_json(value.text)
        case dict():
            return {name: _unwrap(item) for name, item in value.items()}
        case list() | tuple():
            return [_unwrap(item) for item in value]
    return "".join(value) if isinstance(value, str) and type(value) is not str else value


def to_json(value: Any) -> str:
    try:
        return value.text if type(value) is JsonText else dump_json(_unwrap(value)).decode()
    except (TypeError, AttributeError, RecursionError):
        raise TemplateFailed("a value is not data, or is nested too deeply") from None


def to_text(value: Any) -> str:
    """Null is empty; anything but text is written as JSON."""
    return str(value) if isinstance(value, str) else "" if value is None else to_json(value)


def to_scalar(value: Any) -> str | int | float | None:
    return value if value is None or isinstance(value, str | int | float) else to_json(value)


def _leave_slot(value: Any) -> str:
    values = _printed.get()
    if isinstance(value, str) and _MARK in value:
        raise TemplateFailed("output that a macro or a set block has captured cannot be printed")
    values.append(value)
    return f"{_MARK}{len(values) - 1}{_MARK}"


def _as_number(value: Any, absent: float) -> Any:
    return absent if value is None else value if isinstance(value, int | float) else float(to_text(value))


@functools.cache
def _environment(strict: bool) -> "minijinja.Environment":
    import minijinja

    environment = minijinja.Environment(
        loader=lambda source: source,  # a template is named by its text, and so compiled once
        debug=False,  # or errors would carry the event
        fuel=_FUEL,
        undefined_behavior="strict" if strict else "chainable",
        auto_escape_callback=lambda name: False,
        finalizer=_leave_slot,
        keep_trailing_newline=True,
    )
    environment.add_filter("tojson", JsonText)
    environment.add_filter("number_or_lowest", lambda value: _as_number(value, -math.inf))
    environment.add_filter("number_or_highest", lambda value: _as_number(value, math.inf))
    return environment


class _Compiled(Value):
    strict = True

    def __init__(self, source: str) -> None:
        self.source = source
        self.names: frozenset[str] = frozenset()
        if "{{" in source or "{%" in source:
            self.names = self._check()

    @classmethod
    def read(cls, raw: object, reading: Reading) -> Self:
        return cls(as_text(raw))

    def _check(self) -> frozenset[str]:
        import minijinja

        try:
            names = _environment(self.strict).undeclared_variables_in_str(self.source)
            _environment(self.strict).add_template(self.source, self.source)
        except minijinja.TemplateError as error:
            raise Mistake(f"this is not a valid template: {error.detail}", "Check its braces and quotes.") from None
        for name in sorted(names.difference(NAMES, _FUNCTIONS)):
            raise Mistake(f'there is nothing called "{name}"', f"{suggest(name, NAMES)} Text needs quotes.")
        return frozenset(names)

    def _render(self, context: Context, values: list[Any]) -> str:
        _printed.set(values)
        try:
            shown = {name: _view(context[name]) for name in self.names if name in context}
            return _environment(self.strict).render_template(self.source, **shown)
        except Exception as error:
            raise TemplateFailed(self._explain(error)) from None

    def _explain(self, error: Exception) -> str:
        if span := getattr(error, "range", None):
            expression = self.source.encode()[span[0] : span[1]].decode(errors="replace")
            if getattr(error, "kind", "") == "UndefinedError":
                return f"{expression} is missing from this event"
            return f"{expression}: {getattr(error, 'detail', None) or getattr(error, 'kind', '')}"
        return storable(str(error)[:200])


class Template(_Compiled):
    """Text with {{ expressions }}. A value that the event lacks is an error, unless given a `default`."""

    def pieces(self, context: Context) -> tuple[list[str], list[Any]]:
        """The fixed texts, and the values that go between them."""
        if "{{" not in self.source and "{%" not in self.source:
            return [self.source], []
        values: list[Any] = []
        parts = _SLOT.split(self._render(context, values))
        return parts[::2], [values[int(slot)] for slot in parts[1::2]]

    def fill(self, context: Context, escape: Callable[[Any], str] = to_text) -> str:
        texts, values = self.pieces(context)
        return "".join([text + escape(value) for text, value in zip(texts, values, strict=False)]) + texts[-1]

    def fill_json(self, context: Context) -> bytes:
        """Between quotes a value becomes part of that string; elsewhere it becomes a JSON value."""
        texts, values = self.pieces(context)
        output, in_string = [], False
        for text, value in zip(texts, values, strict=False):
            in_string ^= _has_odd_quotes(text)
            output += [text, to_json(to_text(value))[1:-1] if in_string else to_json(value)]
        document = ("".join(output) + texts[-1]).encode()
        if parse_json(document) is NOT_JSON:
            raise TemplateFailed("the result is not JSON. Mend its commas and quotes, or set content_type")
        return document


@functools.lru_cache(maxsize=1024)
def _has_odd_quotes(text: str) -> bool:
    return re.sub(r"\\.", "", text).count('"') % 2 == 1


class Condition(_Compiled):
    """An expression that holds or not, with or without {{ }}. A value that the event lacks is simply not there."""

    strict = False

    def __init__(self, expression: str) -> None:
        expression = expression.strip().removeprefix("{{").removesuffix("}}")
        super().__init__("{% if " + _NUMERIC_COMPARISON.sub(_compare_as_numbers, expression) + " %}yes{% endif %}")

    def holds(self, context: Context) -> bool:
        return bool(self._render(context, []))


def _compare_as_numbers(match: re.Match[str]) -> str:
    # minijinja ranks any text above any number and an absent value below, so "5" > 100 would hold.
    if match["sign"]:
        return f"|{'number_or_lowest' if match['sign'] == '>' else 'number_or_highest'} {match['sign']}"
    if match["number"]:
        return f"{match['number']}|{'number_or_lowest' if match['facing'] == '<' else 'number_or_highest'}"
    return match[0]
