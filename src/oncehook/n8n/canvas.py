"""Writing workflows: placing nodes, connecting them, and taking them out."""

import copy
import itertools
import json
import uuid
from collections.abc import Container
from typing import Any

from oncehook.n8n.graph import BASE, Json

COLUMN, ROW = 224, 192
MARK = "Requests come from oncehook."
"""In the notes of a Webhook node. It tells the audit that events arrive verified and once."""

# None is newer than n8n 1.60, so that the files import into an instance that has not been updated lately.
_VERSIONS = {
    "httpRequest": 4.2, "if": 2.2, "noOp": 1, "set": 3.4, "splitInBatches": 3, "splitOut": 1, "stickyNote": 1,
    "stopAndError": 1, "switch": 3.2, "webhook": 2,
}  # fmt: skip

Point = tuple[int, int]


def stable_id(*parts: str) -> str:
    """The same input always gives the same file."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, json.dumps(["oncehook", *parts])))


def unused(name: str, taken: Container[str], joint: str) -> str:
    """With a number added if it is taken."""
    numbered = (f"{name}{joint}{number}" for number in itertools.count(2))
    return next(each for each in itertools.chain([name], numbered) if each not in taken)


def expression(script: str) -> str:
    return f"={{{{ {script} }}}}"


def output_of(name: str) -> str:
    """The script for the latest output of a node."""
    escaped = name.replace("\\", "\\\\").replace("'", "\\'")
    return f"$('{escaped}').first().json"


def condition(script: str) -> Json:
    """The conditions of an IF or Switch node, for a script that gives true or false."""
    operator = {"type": "boolean", "operation": "true", "singleValue": True}
    test = {"id": stable_id(script), "leftValue": expression(script), "rightValue": "", "operator": operator}
    options = {"caseSensitive": True, "leftValue": "", "typeValidation": "strict", "version": 2}
    return {"options": options, "conditions": [test], "combinator": "and"}


def routes(**scripts: str) -> Json:
    """The parameters of a Switch node: an output for each name, and a last one for all else."""
    rules = [{"conditions": condition(test), "renameOutput": True, "outputKey": name} for name, test in scripts.items()]
    return {"rules": {"values": rules}, "options": {"fallbackOutput": "extra"}}


def fields(*values: tuple[str, str, str], keep_others: bool = False) -> Json:
    """The parameters of a Set node, from each field's name, type and value."""
    rows = [{"id": stable_id(name), "name": name, "value": value, "type": kind} for name, kind, value in values]
    return {"assignments": {"assignments": rows}, "includeOtherFields": keep_others, "options": {}}


def item_from(script: str) -> Json:
    """The parameters of a Set node whose output is an object."""
    return {"mode": "raw", "jsonOutput": expression(f"JSON.stringify({script})"), "options": {}}


def post(url: str, body: str) -> Json:
    """The parameters of an HTTP Request node, from two scripts."""
    return {
        "method": "POST", "url": expression(url), "sendBody": True, "specifyBody": "json",
        "jsonBody": expression(f"JSON.stringify({body})"), "options": {},
    }  # fmt: skip


PERSISTENT: Json = {"executeOnce": True, "retryOnFail": True, "maxTries": 5, "waitBetweenTries": 5000}
"""For calls to oncehook, so that they outlast its restart."""


class Canvas:
    def __init__(self, name: str, nodes: list[Json] | None = None, connections: Json | None = None) -> None:
        self.name = name
        self.nodes: dict[str, Json] = {node["name"]: node for node in copy.deepcopy(nodes or [])}
        self.connections: Json = copy.deepcopy(connections or {})

    def add(self, name: str, kind: str, at: Point, parameters: Json | None = None, **settings: Any) -> str:
        """Returns the name, which has a number added if it was taken."""
        name = unused(name, self.nodes, " ")
        self.put(name, kind, at, parameters, **settings)
        return name

    def put(self, name: str, kind: str, at: Point, parameters: Json | None = None, **settings: Any) -> None:
        """Takes the place and the connections of any node with this name."""
        self.nodes[name] = {
            "id": stable_id(self.name, name), "name": name, "type": BASE + kind, "typeVersion": _VERSIONS[kind],
            "position": list(at), "parameters": parameters or {}, **settings,
        }  # fmt: skip

    def note(self, text: str, at: Point, width: int, height: int) -> None:
        self.add("Note", "stickyNote", at, {"content": text, "width": width, "height": height})

    def outputs(self, name: str) -> list[list[Json]]:
        kinds = self.connections.setdefault(name, {})
        outputs = kinds["main"] = [links or [] for links in kinds.get("main") or ()]
        return outputs

    def connect(self, source: str, target: str, output: int = 0) -> None:
        outputs = self.outputs(source)
        outputs += [[] for _ in range(output + 1 - len(outputs))]
        outputs[output].append({"node": target, "type": "main", "index": 0})

    def chain(self, *names: str) -> None:
        for source, target in itertools.pairwise(names):
            self.connect(source, target)

    def keep_output(self, name: str, output: int) -> None:
        """Disconnect every other output, and make this one the first."""
        self.connections[name] = {"main": self.outputs(name)[output : output + 1]}

    def remove(self, name: str, output: int | None = None) -> None:
        """Whatever led to the node now leads where one of its outputs did."""
        outputs = self.outputs(name)
        onward = outputs[output] if output is not None and output < len(outputs) else []
        onward = [link for link in onward if link["node"] != name]
        del self.nodes[name], self.connections[name]
        for source in list(self.connections):
            for links in self.outputs(source):
                if any(link["node"] == name for link in links):
                    kept = [link for link in links if link["node"] != name]
                    links[:] = kept + [dict(link) for link in onward if link not in kept]

    def export(self, settings: Json | None = None) -> Json:
        connected = {
            name: {kind: outputs for kind, outputs in kinds.items() if kind != "main" or any(outputs or ())}
            for name, kinds in self.connections.items()
        }
        return {
            "name": self.name,
            "nodes": list(self.nodes.values()),
            "connections": {name: kinds for name, kinds in connected.items() if kinds},
            "settings": {"executionOrder": "v1"} if settings is None else settings,
        }
