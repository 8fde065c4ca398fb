"""Read TOML tables into typed settings, collecting every mistake instead of stopping at the first."""

import difflib
import functools
import os
import re
import tomllib
import types
import typing
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, TypeVar

import msgspec

from oncehook.model import Problem


class Mistake(Problem):
    """One wrong setting. `place` is its dotted path; a table's own checks give it relative to that table."""

    def __init__(self, what: str, fix: str = "", place: str = "") -> None:
        super().__init__(what, fix, place)
        self.what, self.fix, self.place = what, fix, place

    def under(self, parent: str) -> "Mistake":
        return Mistake(self.what, self.fix, _join(parent, self.place))

    def __str__(self) -> str:
        return f"{self.place + ': ' if self.place else ''}{self.what}.{' ' + self.fix if self.fix else ''}"


@dataclass
class Reading:
    """One pass over a config: where its relative paths and variables lead, and what was found so far."""

    folder: Path
    env: Mapping[str, str]
    mistakes: list[Mistake] = field(default_factory=list)
    values: list[tuple[str, "Value"]] = field(default_factory=list)

    def faulty(self, place: str) -> bool:
        """Whether a mistake was found at or below a place."""
        return any(f"{each.place}.".startswith((f"{place}.", f"{place}[")) for each in self.mistakes)


class Value:
    """A setting with a notation of its own, such as "5m"."""

    __slots__ = ()
    json_schema: ClassVar[dict[str, Any]] = {"type": "string"}

    @classmethod
    def read(cls, raw: object, reading: Reading) -> Self:
        """Build it from what the file says, or raise Mistake."""
        raise NotImplementedError

    def secrets(self) -> list[str]:
        """Fetch whatever in it must never be shown. May raise Mistake."""
        return []


class Table(msgspec.Struct, frozen=True, kw_only=True):
    """A table of settings. Fields are Values, Tables, Paths, plain types, or lists, dicts and unions of those."""

    @classmethod
    def expand(cls, raw: dict[str, Any], reading: Reading) -> dict[str, Any]:
        """Rewrite the table before it is read, to fill it from a preset, say. May raise Mistake."""
        return raw

    def mistakes(self) -> Iterable[Mistake]:
        """Faults between fields. One placed at a field that is itself unreadable is not reported."""
        return ()


T = TypeVar("T", bound=Table)
_UNREADABLE: Any = object()
_PLAIN = {str: "text in quotes", int: "a whole number", float: "a number", bool: "true or false"}
_TOML_SLIPS = {  # what the parser's error or the line shows, and the fix
    "^Cannot ": "This is set twice; keep one.",
    "\n *```": "Remove the lines of backticks.",
    "[\u00a0\u2000-\u200f\u202f\u3000\ufeff]": "The line holds a no-break or invisible space; type it again.",
    r'\n[^"]*"[^"]*\\': r"Text with backslashes needs single quotes, as in 'C:\keys'.",
    "\n.*=": 'Text needs straight quotes, as in name = "x".',
}


def path_from(folder: Path, written: str) -> Path:
    return folder / os.path.expanduser(written.strip())  # noqa: PTH111 (pathlib's raises for an unknown user)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise Mistake(f"{path} is not UTF-8 text", "Save it again as UTF-8.") from None
    except OSError as error:
        raise Mistake(f"cannot read {path}: {error.strerror}") from None


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        # The line itself is not shown, since it may hold a secret.
        at = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(at[1]) - 1] if at else text.rstrip().rpartition("\n")[2]
        fix = next((fix for sign, fix in _TOML_SLIPS.items() if re.search(sign, f"{error}\n{line}")), "")
        raise Mistake(f"{path} is not valid TOML: {error}", fix) from None


def read_table(kind: type[T], raw: object, reading: Reading, place: str = "") -> T | None:
    """Read as much as can be read. Unreadable fields keep their defaults, and `reading.mistakes` says why."""
    table: T = _read(kind, raw, reading, place)
    return None if table is _UNREADABLE else table


def as_text(raw: object) -> str:
    if not isinstance(raw, str):
        raise Mistake(f"this needs {_PLAIN[str]}")
    return raw


def setting_name(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def suggest(word: str, choices: Iterable[str]) -> str:
    known = sorted(choices)
    if close := difflib.get_close_matches(word, known, n=1):
        return f'Did you mean "{close[0]}"?'
    return f"Choose from: {', '.join(known)}." if known else ""


def _join(parent: str, child: str) -> str:
    return f"{parent}.{child}" if parent and child else parent or child


def _read(kind: Any, raw: object, reading: Reading, place: str) -> Any:
    try:
        return _convert(kind, raw, reading, place)
    except Mistake as mistake:
        reading.mistakes.append(mistake.under(place))
        return _UNREADABLE


def _convert(kind: Any, raw: object, reading: Reading, place: str) -> Any:
    origin, members = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return _convert_union([each for each in members if each is not types.NoneType], raw, reading, place)
    if origin is Literal:
        word = raw.strip().lower() if isinstance(raw, str) else raw
        if word not in members:
            raise Mistake(f'"{raw}" is not a choice here', suggest(str(word), map(str, members)))
        return word
    if origin is list:
        if not isinstance(raw, list):
            return _whole([_read(members[0], raw, reading, place)])
        return _whole([_read(members[0], item, reading, f"{place}[{n}]") for n, item in enumerate(raw, 1)])
    if origin is dict:
        items = {key: _read(members[1], item, reading, _join(place, key)) for key, item in _as_table(raw).items()}
        return {key: item for key, item in items.items() if item is not _UNREADABLE}
    if kind is Path:
        return path_from(reading.folder, as_text(raw))
    if isinstance(kind, type) and issubclass(kind, Table):
        return _convert_table(kind, _as_table(raw), reading, place)
    if isinstance(kind, type) and issubclass(kind, Value):
        value = kind.read(raw, reading)
        reading.values.append((place, value))
        return value
    try:
        return msgspec.convert(raw, kind, strict=False)
    except msgspec.ValidationError as error:
        raise Mistake(f"this needs {_PLAIN[kind]}" if kind in _PLAIN else str(error).replace("`", "")) from None


def _whole(items: list[Any]) -> Any:
    return _UNREADABLE if any(item is _UNREADABLE for item in items) else items


def _as_table(raw: object) -> dict[str, Any]:
    if not isinstance(raw, dict):
        raise Mistake("this needs a table", 'Write it as { name = "value" } or under a [heading] of its own.')
    return raw


def _convert_union(members: list[Any], raw: object, reading: Reading, place: str) -> Any:
    """The first member that reads cleanly wins. If none does, the last one's mistakes are reported."""
    for member in members[:-1]:
        trial = Reading(reading.folder, reading.env)
        value = _read(member, raw, trial, place)
        if not trial.mistakes:
            reading.values += trial.values
            return value
    return _convert(members[-1], raw, reading, place)


@functools.cache
def _fields(kind: type[Table]) -> dict[str, msgspec.structs.FieldInfo]:
    return {each.encode_name: each for each in msgspec.structs.fields(kind)}


def _convert_table(kind: type[Table], raw: dict[str, Any], reading: Reading, place: str) -> Any:
    fields = _fields(kind)
    named: dict[str, Any] = {}
    for key, item in raw.items():
        if setting_name(key) in named:
            reading.mistakes.append(Mistake("this is set twice", "Keep one.", _join(place, key)))
        named[setting_name(key)] = item
    values: dict[str, Any] = {}
    doubtful: set[str] = set()  # fields whose absence is already explained by another mistake
    for name, item in kind.expand(named, reading).items():
        if name not in fields:
            reading.mistakes.append(Mistake("there is no such setting", suggest(name, fields), _join(place, name)))
            doubtful.update(difflib.get_close_matches(name, fields, n=1))
        elif (value := _read(fields[name].type, item, reading, _join(place, name))) is _UNREADABLE:
            doubtful.add(name)
        else:
            values[fields[name].name] = value
    if missing := [name for name, each in fields.items() if each.required and each.name not in values]:
        found = [Mistake("this is missing", "Add it.", name) for name in missing]
        table = _UNREADABLE
    else:
        table = kind(**values)
        found = list(table.mistakes())
    reading.mistakes += [each.under(place) for each in found if each.place.split(".")[0] not in doubtful]
    return table
