"""The values that a database node looks up or writes."""

import re

from oncehook.n8n.graph import Node
from oncehook.n8n.roles import sql_of
from oncehook.n8n.tracing import expressions, listed

# An expression in quotes with the text around it, a numbered parameter, or a bare expression.
_VALUE = re.compile(
    r"(?s)(?<=[\s=(,])'([\w:.-]{0,99}\{\{.{1,500}?\}\}[\w:.-]{0,99})'|\$([0-9]{1,4})\b|\{\{.{1,500}?\}\}"
)
_INSERT = re.compile(
    r"(?is)\(([\w\s,\"]{1,2000})\)\s*values\s*\((.{1,5000}?)\)\s*on\s+conflict\s*\(([\w\s,\"]{1,500})\)"
)


def values_of(node: Node) -> list[str]:
    """As expressions, in the order in which they are written."""
    return _values_in(sql, node) if (sql := sql_of(node)) else expressions(node)


def unique_values(node: Node) -> list[str]:
    """Those for the columns that an INSERT names in its ON CONFLICT."""
    if not (insert := _INSERT.search(sql_of(node))):
        return []
    columns, unique = (re.findall(r"\w+", insert[group].lower()) for group in (1, 3))
    written = [value for column, value in zip(columns, listed(insert[2]), strict=False) if column in unique]
    return _values_in(f"({', '.join(written)})", node)


def _values_in(sql: str, node: Node) -> list[str]:
    given = node.word("options.queryReplacement").removeprefix("=").strip()
    array = re.fullmatch(r"(?s)\{\{\s*\[(.*)\]\s*\}\}", given)
    parameters = dict(enumerate([f"{{{{ {each} }}}}" for each in listed(array[1])] if array else listed(given), 1))
    found = (parameters.get(int(each[2]), "") if each[2] else each[1] or each[0] for each in _VALUE.finditer(sql))
    return [f"={value}" for value in dict.fromkeys(found) if "{{" in value]
