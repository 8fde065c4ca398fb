"""Plain paths into a request, such as body.data.id, and templates made of them.

Keys come from here and not from the template engine, which would render a null as "None".
"""

import base64
import re
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

from oncehook.notation.bodies import NOT_JSON, Number, parse_json, parse_query
from oncehook.notation.tables import Mistake, Reading, Value, as_text, suggest

_ROOT = re.compile(r"\w*")
_STEP = re.compile(
    r"""\.(?P<call>\w+)\(\s*(?:'(?P<argument>[^']*)')?\s*\)
      | \.(?P<name>[\w@$-]+)
      | \[\s*(?:(?P<index>-?[0-9]{1,9}) | '(?P<single>[^']*)' | "(?P<double>[^"]*)")\s*\]""",
    re.VERBOSE,
)
_PART = re.compile(r"\{\{(.*?)\}\}", re.DOTALL)
_OPTIONAL = re.compile(r"\|\s*optional\s*$")
UNPARSED: Any = object()
NO_VALUES: Mapping[str, str] = {}


class Scope:
    """What paths start from."""

    __slots__ = ("_query", "body", "digest", "headers", "item", "raw_query", "values")

    def __init__(self, body: Any, headers: Mapping[str, str], query: str, values: Mapping[str, str] = NO_VALUES):
        self.body = body
        self.headers = headers
        self.raw_query = query
        self._query: dict[str, str] | None = None
        self.values = values
        self.item: Any = None
        self.digest: str | None = None

    def parsed(self) -> Any:
        """The body. A subclass may leave `body` UNPARSED until this is called."""
        return self.body

    @property
    def query(self) -> dict[str, str]:
        if self._query is None:
            self._query = parse_query(self.raw_query) if self.raw_query else {}
        return self._query


def _from_base64(value: Any, argument: str) -> str | None:
    try:
        return base64.b64decode(value.replace(" ", "+")).decode() if isinstance(value, str) else None
    except ValueError:
        return None


_CALLS: dict[str, Callable[[Any, str], Any]] = {
    "base64": _from_base64,
    "keys": lambda value, _: list(value) if isinstance(value, dict) else None,
    "split": lambda value, separator: value.split(separator or None) if isinstance(value, str) else None,
}


class Call(NamedTuple):
    name: str
    argument: str


Step = str | int | Call


def _take(value: Any, step: Step) -> Any:
    if isinstance(step, Call):
        return _CALLS[step.name](value, step.argument)
    if isinstance(value, str) and (value := parse_json(value)) is NOT_JSON:  # JSON inside a form field
        return None
    if isinstance(step, str):
        return value.get(step) if isinstance(value, Mapping) else None
    return value[step] if isinstance(value, list) and -len(value) <= step < len(value) else None


def scalar_text(value: Any) -> str | None:
    """A text, number or boolean as the sender wrote it. None for anything else."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, Number):
        return value.text
    return str(value) if isinstance(value, int | float) else None


class FieldPath(Value):
    """One place in a request: body.items[0].id, headers['x-event-id'] or query.page."""

    __slots__ = ("root", "steps")
    roots: ClassVar[tuple[str, ...]] = ("body", "headers", "query", "item")

    def __init__(self, root: str, *steps: Step) -> None:
        self.root = root
        self.steps = (steps[0].lower(), *steps[1:]) if root == "headers" and steps and type(steps[0]) is str else steps

    @classmethod
    def parse(cls, text: str, roots: tuple[str, ...] = ()) -> Self:
        text, roots = text.strip(), roots or cls.roots
        root = _ROOT.findall(text)[0]
        if root not in roots:
            raise Mistake(f'"{text}" does not start with {" or ".join(roots)}', suggest(root, roots))
        steps: list[Step] = []
        at = len(root)
        while at < len(text):
            found = _STEP.match(text, at)
            if found is None or (found["call"] and found["call"] not in _CALLS):
                raise Mistake(f'"{text}" is not a plain path', "Write it as body.items[0].id or headers['x-id'].")
            if found["call"]:
                steps.append(Call(found["call"], found["argument"] or ""))
            else:
                steps.append(
                    int(found["index"]) if found["index"] else found["name"] or found["single"] or found["double"] or ""
                )
            at = found.end()
        return cls(root, *steps)

    @classmethod
    def read(cls, raw: object, reading: Reading) -> Self:
        text = as_text(raw)
        braced = _PART.fullmatch(text.strip())
        return cls.parse(braced[1] if braced else text)

    def find(self, scope: Scope) -> Any:
        """What is there, or None."""
        value = getattr(scope, self.root)
        if value is UNPARSED:
            value = scope.parsed()
        for step in self.steps:
            if type(value) is dict and type(step) is str:
                value = value.get(step)
            elif value is None:
                break
            else:
                value = _take(value, step)
        return value

    @property
    def name(self) -> str:
        """The first step: a header's, parameter's or value's name."""
        return str(self.steps[0]) if self.steps else ""

    def __str__(self) -> str:
        return self.root + "".join(map(_spell, self.steps))


def _spell(step: Step) -> str:
    if isinstance(step, Call):
        return f".{step.name}({step.argument!r})" if step.argument else f".{step.name}()"
    return f".{step}" if isinstance(step, str) and step.isidentifier() else f"[{step!r}]"


class PathTemplate(Value):
    """Text with paths in it: "{{ body.type }}:{{ body.refund_id | optional }}"."""

    __slots__ = ("_end", "_parts", "lone", "paths", "text")
    roots: ClassVar[tuple[str, ...]] = ("body", "headers", "query")
    may_be_constant: ClassVar[bool] = False

    def __init__(self, text: str) -> None:
        self.text = text
        *pieces, self._end = _PART.split(text)
        if any("{{" in literal or "{%" in literal for literal in (*pieces[::2], self._end)):
            raise Mistake(f'"{text}" has a brace that opens no path', 'Write paths as in "{{ body.id }}".')
        self._parts = [
            (literal, FieldPath.parse(_OPTIONAL.sub("", part), self.roots), bool(_OPTIONAL.search(part)))
            for literal, part in zip(pieces[::2], pieces[1::2], strict=True)
        ]
        self.paths = [path for _, path, _ in self._parts]
        if not self.paths and not self.may_be_constant:
            raise Mistake(f'"{text}" would be the same for every event', 'Put a path in braces: "{{ body.id }}".')
        self.lone = self.paths[0] if len(self.paths) == 1 and not pieces[0] and not self._end else None

    @classmethod
    def read(cls, raw: object, reading: Reading) -> Self:
        return cls(as_text(raw))

    def render(self, body: Any, headers: Mapping[str, str], query: str) -> str | None:
        """The text, or None if a required part is missing, null, empty or not a scalar."""
        return self.fill(Scope(body, headers, query))

    def fill(self, scope: Scope, escape: Callable[[str], str] | None = None) -> str | None:
        text, found = "", not self._parts
        for literal, path, optional in self._parts:
            value = path.find(scope)
            if part := value if value is None or type(value) is str else scalar_text(value):
                text, found = text + literal + (escape(part) if escape else part), True
            elif optional:
                text += literal
            else:
                return None
        return text + self._end if found else None

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.text!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PathTemplate) and other.text == self.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self.text,)
