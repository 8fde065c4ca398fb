"""A workflow as n8n exports it: nodes, and the connections between them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from oncehook.model import Problem

Json = dict[str, Any]

BASE = "n8n-nodes-base."
MOST_NODES = 1000
DEEPEST = 64
_MENTION = re.compile(r"""\$(?:\(|node\[|items\()\s*(["'`])((?:\\.|(?!\1)[^\\\n]){1,200})\1|\$node\.(\w+)""")


class Unreadable(Problem):
    """Input that is no workflow."""


def texts(value: Any, place: str = "", depth: int = 0) -> Iterator[tuple[str, str]]:
    """Each string inside a value, with its dotted place."""
    if depth > DEEPEST:
        raise Unreadable(f"a node's parameters are nested over {DEEPEST} deep")
    if isinstance(value, str):
        yield place, value
    elif isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from texts(inner, f"{place}.{key}" if place else str(key), depth + 1)


def mentioned_nodes(text: str) -> list[str]:
    """The names in $('Name') and its older spellings."""
    return [re.sub(r"\\(.)", r"\1", match[2]) if match[2] else match[3] for match in _MENTION.finditer(text)]


class Node:
    """Reads whatever is there without complaint: an export leaves out defaults, and node types are countless."""

    def __init__(self, raw: Json) -> None:
        self.raw = raw
        self.name: str = raw["name"]
        self.kind: str = raw["type"].removeprefix(BASE)
        self.disabled = raw.get("disabled") is True
        self.routes_errors = raw.get("onError") == "continueErrorOutput"
        self.parameters: Json = raw["parameters"] if isinstance(raw.get("parameters"), dict) else {}
        self.text = "\n".join(text for _, text in texts(self.parameters))

    def get(self, place: str) -> Any:
        value: Any = self.parameters
        for key in place.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def word(self, place: str, default: str = "") -> str:
        """A parameter as text. For one that is picked from a list of tables or sheets, its name."""
        value = self.get(place)
        if isinstance(value, dict):
            value = value.get("cachedResultName") or value.get("value")
        return str(value) if isinstance(value, str | int) and value != "" else default

    def words(self, place: str) -> list[str]:
        """A parameter that is a list, or text with commas."""
        return [word for _, text in texts(self.get(place)) for word in text.replace(",", " ").split()]

    def rows(self, place: str) -> list[Json]:
        value = self.get(place)
        return [row for row in value if isinstance(row, dict)] if isinstance(value, list) else []

    def text_at(self, *places: str) -> str:
        return "\n".join(text for place in places for _, text in texts(self.get(place)))

    @property
    def position(self) -> tuple[int, int]:
        match self.raw.get("position"):
            case [int() | float() as x, int() | float() as y] if abs(x) < 1e9 and abs(y) < 1e9:
                return round(x), round(y)
        return 0, 0

    @cached_property
    def code(self) -> str:
        """A Code node's program, less its whole-line comments."""
        program = self.text_at("jsCode", "pythonCode", "functionCode")
        return re.sub(r"(?m)^[ \t]*(?://|#|/?\*).*$", "", program)

    def __repr__(self) -> str:
        return f'"{self.name}"'


Through = Callable[[Node], bool]


class Edge(NamedTuple):
    source: Node
    output: int
    target: Node
    input: int


class Workflow:
    def __init__(self, raw: object) -> None:
        if not isinstance(raw, dict) or not isinstance(raw.get("nodes"), list):
            raise Unreadable('this is not an n8n workflow: it has no list of "nodes"')
        if len(raw["nodes"]) > MOST_NODES:
            raise Unreadable(f"the workflow has over {MOST_NODES:,} nodes")
        self.raw: Json = raw
        self.name = str(raw.get("name") or "Workflow")
        self.nodes: dict[str, Node] = {}
        for number, each in enumerate(raw["nodes"], 1):
            if not isinstance(each, dict) or not all(isinstance(each.get(key), str) for key in ("name", "type")):
                raise Unreadable(f"node {number} has no name or no type")
            if each["name"] in self.nodes:
                raise Unreadable(f'two nodes are named "{each["name"]}"')
            self.nodes[each["name"]] = Node(each)
        self.enabled = [node for node in self.nodes.values() if not node.disabled]
        self.origins: dict[tuple[Node, str], Node | None] = {}  # remembered by tracing
        self.leaving: dict[Node, list[Edge]] = defaultdict(list)
        self.entering: dict[Node, list[Edge]] = defaultdict(list)
        try:
            for edge in self._edges(raw.get("connections") or {}):
                self.leaving[edge.source].append(edge)
                self.entering[edge.target].append(edge)
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
            raise Unreadable('its "connections" are not in the form that n8n exports') from None

    def _edges(self, connections: Json) -> Iterator[Edge]:
        for source, kinds in connections.items():
            for output, links in enumerate(kinds.get("main") or ()):
                for link in links or ():
                    if source in self.nodes and link["node"] in self.nodes:
                        yield Edge(self.nodes[source], output, self.nodes[link["node"]], int(link.get("index", 0)))

    def of_kind(self, *kinds: str) -> list[Node]:
        return [node for node in self.enabled if node.kind in kinds]

    def outputs(self, node: Node) -> list[int]:
        """Those that something is connected to."""
        return sorted({edge.output for edge in self.leaving[node]})

    def following(self, node: Node, output: int | None = None, through: Through = lambda _: True) -> Iterator[Node]:
        """The enabled nodes that can run after one, nearest first. The walk goes on only `through` some."""
        first = [edge.target for edge in self.leaving[node] if output in (None, edge.output)]
        return _walk(node, first, lambda each: (edge.target for edge in self.leaving[each]), through)

    def after(self, node: Node, output: int | None = None, through: Through = lambda _: True) -> list[Node]:
        return list(self.following(node, output, through))

    def before(self, node: Node) -> list[Node]:
        first = [edge.source for edge in self.entering[node]]
        return list(_walk(node, first, lambda each: (edge.source for edge in self.entering[each]), lambda _: True))


def _walk(
    start: Node, first: list[Node], neighbours: Callable[[Node], Iterable[Node]], through: Through
) -> Iterator[Node]:
    queue = [node for node in dict.fromkeys(first) if node is not start]
    seen = {start, *queue}
    for node in queue:
        if not node.disabled:
            yield node
        if node.disabled or through(node):  # n8n passes items through a disabled node
            for neighbour in neighbours(node):
                if neighbour not in seen:
                    seen.add(neighbour)
                    queue.append(neighbour)
