"""A Session on PostgreSQL, which makes the shared SQL quick without a second copy of it.

`execute_many` turns a statement about one row into one about arrays, and holds it back. What is held back goes to
the server as a single statement, once something needs its effect.
"""

import functools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import asyncpg

from oncehook.model import storable
from oncehook.store.batch import Row

_MOST_BYTES_IN_ARRAY = 64 * 1024**2  # a message to the server stops at 1 GB
_PARAMETER = re.compile(r"\$(\d+)")
_INSERT = re.compile(r"(INSERT INTO (\w+) (?:\([\w, ]+\) )?)VALUES \(([^()]+)\)( ON CONFLICT [^$]+)?")
_UPDATE = re.compile(r"(UPDATE (\w+) SET .+) (WHERE id = \$1(?: AND .+)?)")


class _Bulk(NamedTuple):
    """A statement over arrays, with {rows} where they go."""

    table: str
    sql: str
    updates: bool  # then $1 must differ from row to row, as one statement changes a row only once

    def may_need(self, earlier: "_Bulk") -> bool:
        """The parts of one statement do not see each other. Only a plain INSERT after an UPDATE cannot mind."""
        harmless = earlier.sql.startswith("UPDATE") and self.sql.startswith("INSERT") and self.sql.endswith("{rows}")
        return earlier.table == self.table and not harmless


@functools.lru_cache(maxsize=256)
def _in_bulk(sql: str) -> _Bulk | None:
    """Only for statements whose rows cannot see each other's effects: they read nothing but their own row."""
    sql = " ".join(sql.split())
    if re.search(r"\b(SELECT|RETURNING|FROM)\b|[{}]", sql, re.IGNORECASE):
        return None
    if insert := _INSERT.fullmatch(sql):
        head, table, values, tail = insert.groups("")
        bulk = f"{head}SELECT {values} FROM {{rows}}{tail}"
    elif update := _UPDATE.fullmatch(sql):
        head, table, tail = update.groups()
        bulk = f"{head} FROM {{rows}} {tail}"
    else:
        return None
    return _Bulk(table, _PARAMETER.sub(r"given.p\1", bulk), "UPDATE " in sql)


@functools.lru_cache(maxsize=256)
def _as_one(statements: tuple[tuple[str, tuple[str, ...]], ...]) -> str:
    parts: list[str] = []
    used = 0
    for sql, types in statements:
        arrays = ", ".join(f"${used + n}::{name}[]" for n, name in enumerate(types, 1))
        names = ", ".join(f"p{n}" for n in range(1, len(types) + 1))
        parts.append(f"part{len(parts)} AS ({sql.format(rows=f'unnest({arrays}) AS given ({names})')})")
        used += len(types)
    return f"WITH {', '.join(parts)} SELECT"


def without_nul(values: Row) -> list[Any]:
    """PostgreSQL's text cannot hold NUL, and one such value must not fail a whole batch."""
    return [storable(each) if isinstance(each, str) and "\0" in each else each for each in values]


class PostgresSession:
    _types: dict[str, tuple[str, ...]] = {}  # of each statement's parameters, which the schema settles for good

    def __init__(self, connection: asyncpg.Connection) -> None:
        self.connection = connection
        self._held: list[tuple[_Bulk, tuple[str, ...]]] = []
        self._arrays: list[Row] = []

    async def fetch(self, sql: str, *values: object) -> Sequence[Row]:
        await self.flush()
        return [tuple(row) for row in await self.connection.fetch(sql, *without_nul(values))]

    async def execute_many(self, sql: str, rows: Sequence[Row]) -> None:
        if not rows:
            return
        bulk = _in_bulk(sql)
        if bulk is None or not await self._hold(bulk, sql, rows):
            await self.flush()
            await self.connection.executemany(sql, map(without_nul, rows))

    async def _hold(self, bulk: _Bulk, sql: str, rows: Sequence[Row]) -> bool:
        if sql not in self._types:
            prepared = await self.connection.prepare(sql, name="")  # behind a pooler, a name could be taken
            self._types[sql] = tuple(each.name for each in prepared.get_parameters())
        types = self._types[sql]
        arrays: list[Row] = list(zip(*rows, strict=True))
        if bulk.updates and len(set(arrays[0])) < len(rows):
            return False
        for n, name in enumerate(types):
            if name == "text" and "\0" in "".join(filter(None, arrays[n])):
                arrays[n] = without_nul(arrays[n])
            elif name == "bytea" and sum(map(len, filter(None, arrays[n]))) > _MOST_BYTES_IN_ARRAY:
                return False
        if any(bulk.may_need(held) for held, _ in self._held):
            await self.flush()
        self._held.append((bulk, types))
        self._arrays += arrays
        return True

    async def flush(self) -> None:
        if self._held:
            sql, arrays = _as_one(tuple([(bulk.sql, types) for bulk, types in self._held])), self._arrays
            self._held, self._arrays = [], []
            await self.connection.execute(sql, *arrays)
