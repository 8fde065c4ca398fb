"""Taking a workflow's own checks, deduplication and early answers out of its copy."""

import json
import re
from collections.abc import Collection

from oncehook.n8n.canvas import Canvas
from oncehook.n8n.checks import TIME_HEADER, Check, credential_path, event_paths
from oncehook.n8n.deduplications import Deduplication
from oncehook.n8n.gates import STOPS, Guard, conditions, needs_all
from oncehook.n8n.graph import Json, Node, Workflow, mentioned_nodes, texts
from oncehook.n8n.leaks import secrets_in
from oncehook.n8n.roles import CODE, acts, is_entry, is_pure, store_of
from oncehook.n8n.tracing import Trace, trace, trace_all, trace_code

# What a Code node returns when it hands its input on: the items themselves, or their fields with a flag added.
_HANDS_ON = re.compile(
    r"\[?\s*(?:\$input\.(?:all\(\)|first\(\)|item)|items?|_input\.all\(\))\s*(?:\]|;|$|\.filter\()|\[\s*\]|null|true|false"
    r"|.{0,80}\.\.\.(?:\$json|\$input\.\w+(?:\(\))?\.json|\w+\.json)|(?:\[\s*)?\{\s*json:\s*\$json\b",
    re.DOTALL | re.MULTILINE,
)


class Pruning:
    def __init__(self, workflow: Workflow, canvas: Canvas) -> None:
        self._workflow, self._canvas = workflow, canvas
        self._going: dict[Node, int] = {}  # each with the output whose branch stays
        self._settled: list[Check] = []  # no longer made in the copy
        self._trimmed: dict[Node, list[Json]] = {}  # decisions that stay, each with the conditions that it loses
        self.to_do: list[str] = []

    def drop_check(self, check: Check) -> None:
        gate = check.gate
        assert gate
        read = [(row, self._read_by(gate, row)) for row in conditions(gate)] or [({}, check.compared)]
        own = [(row, each) for row, each in read if _about_sender(each, check)]
        separable = not any(event_paths(each) for _, each in own) and len(self._workflow.outputs(gate)) <= 2
        if gate.kind in CODE or (separable and len(own) == len(read)):
            rid = self._drop(check)
        elif separable and needs_all(gate) == (check.passes == 0):
            self._trimmed[gate] = [row for row, _ in own]
            rid = check.node is gate or self._drop(Guard(check.node, None))
        else:
            rid = False
            self.to_do.append(f"{gate} tests more than the sender, so it was kept. Delete that one test.")
        self._settled += [check] if rid else []

    def readers_of(self, path: str, entry: Node) -> list[Node]:
        """The nodes that will still read a part of the request."""
        return [node for node in self.staying(entry) if path in self._still_read(node).paths]

    def _read_by(self, gate: Node, condition: Json) -> Trace:
        return trace(self._workflow, gate, *(value for _, value in texts(condition) if value.startswith("=")))

    def drop_deduplication(self, each: Deduplication) -> None:
        assert each.gate
        if each.table == "events":  # the insert stays for its data, and a row that is there ends nothing
            self._canvas.nodes[each.node.name]["alwaysOutputData"] = True
            self._going |= {} if each.gate is each.node else {each.gate: each.passes}
            return
        self._drop(each, each.key.paths)
        if each.record and (store := store_of(each.record)):
            same_store = [node for node in self._workflow.following(each.node) if store_of(node) == store]
            self._going |= {node: 0 for node in same_store if node not in self._going}

    def drop_node(self, node: Node) -> None:
        self._going[node] = 0

    def _drop(self, guard: Guard, key: Collection[str] = ()) -> bool:
        """Returns whether nothing of it turns requests away any more."""
        if guard.gate and guard.gate.kind not in CODE:
            self._going[guard.gate] = guard.passes
        rid = True
        for node in filter(None, dict.fromkeys((guard.node, guard.gate))):
            if node.kind in CODE and not self._only_guards(node, key):
                idle = not (STOPS.search(node.code) or re.search(r"\bif\b|\s\?\s", node.code))
                how = "Its verdict is no longer used" if idle else "It can still swallow a retry"
                self.to_do.append(
                    f"{node} does more than check, so it was kept. {how}: delete the check from its code."
                )
                rid &= idle
            else:
                self._going.setdefault(node, 0)
        return rid

    def _only_guards(self, code: Node, key: Collection[str]) -> bool:
        """Whether a Code node calls nothing, filters by nothing else, and makes nothing that a later node uses."""
        tests = "\n".join(re.findall(r"(?:\bif\b|\.filter\().*", code.code))
        if not is_pure(code) or set(event_paths(trace_code(self._workflow, code, tests))) - set(key):
            return False
        later = [node for node in self.staying(code) if node not in self._trimmed]
        read = [trace_all(self._workflow, node) for node in later]
        if any(code in each.makers for each in read):
            return False
        returned = re.findall(r"\breturn\s+(?=([\s\S]{1,200}))", code.code)
        if all(_HANDS_ON.match(value) for value in returned):
            return True
        takes_any = r"autoMap" if self._returns_body(code, returned) else r"\$json|\$input|\bitems\b|autoMap"
        beside_request = any(re.search("‹(?!body|headers|query)", each.script) for each in read)
        return not beside_request and not any(re.search(takes_any, node.text) for node in later)

    def _returns_body(self, code: Node, returned: list[str]) -> bool:
        """Whether it hands the request's body on under that name."""
        fields = (re.search(r"[{,]\s*body\s*(?::([^,}]+))?[,}]", value) for value in returned)
        given = [trace_code(self._workflow, code, field[1] or "body").script.strip() for field in fields if field]
        return bool(given) and all(each == "‹body›" for each in given)

    def staying(self, entry: Node) -> list[Node]:
        """The nodes that will still run after an entry."""
        queue, seen = [entry], {entry}
        for node in queue:
            for edge in self._workflow.leaving[node]:
                if self._going.get(node, edge.output) == edge.output and edge.target not in seen:
                    seen.add(edge.target)
                    queue.append(edge.target)
        return [node for node in queue[1:] if node not in self._going]

    def carry_out(self) -> list[str]:
        """Returns the names of the nodes that are gone."""
        workflow = self._workflow
        starts = [node for node in workflow.nodes.values() if is_entry(node) or not workflow.entering[node]]
        staying = {node for start in starts for node in (start, *self.staying(start))} - self._going.keys()
        stranded = {node for guard in self._going for node in workflow.after(guard)} - staying - self._going.keys()
        mentioned = {name for node in staying for name in mentioned_nodes(node.text)}
        gone = [node for node in workflow.nodes.values() if node in stranded or node in self._going]
        for node in gone:
            if node in stranded:
                self._canvas.remove(node.name)
                if acts(node):
                    self.to_do.append(f"{node} ran only for rejected or repeated requests, which no longer reach n8n.")
            elif node.name in mentioned:  # expressions read its output, so a node of this name must stay
                self._canvas.put(node.name, "noOp", node.position)
                self._canvas.keep_output(node.name, self._going[node])
            else:
                self._canvas.remove(node.name, self._going[node])
        for gate in staying.intersection(self._trimmed):
            for rows in self._canvas.nodes[gate.name]["parameters"]["conditions"].values():
                if isinstance(rows, list):
                    rows[:] = [row for row in rows if row not in self._trimmed[gate]]
        reading = {node: self._still_read(node) for node in workflow.nodes.values() if node in staying}
        for node, read in reading.items():
            for maker in dict.fromkeys(each for each in read.makers if each not in staying):
                self.to_do.append(f"{node} reads a value that {maker} made, which is gone. Take it from the request.")
            if "headers.authorization" in read.paths:
                self.to_do.append(f"{node} reads the Authorization header, which is now oncehook's. Change that first.")
        self._forget_secrets(reading)
        return [node.name for node in gone]

    def _still_read(self, node: Node) -> Trace:
        if node not in self._trimmed:
            return trace_all(self._workflow, node)
        return self._read_by(node, {"left": [row for row in conditions(node) if row not in self._trimmed[node]]})

    def _forget_secrets(self, staying: dict[Node, Trace]) -> None:
        """Those of the checks that oncehook now makes, where no other node needs them."""
        checking = {node for check in self._settled for node in (check.node, check.gate) if node}
        checked = " ".join(node.text + trace_all(self._workflow, node).script for node in checking)
        idle = [node for node in staying if node.kind == "set" or (node in checking and is_pure(node))]
        needed = " ".join(read.script for node, read in staying.items() if node not in idle)
        for node in idle:
            written = json.dumps(self._canvas.nodes[node.name].get("parameters", {}))
            for _, secret in secrets_in(node):
                if secret in checked and secret not in needed:
                    quoted = rf"""(?<=['" ]){re.escape(json.dumps(secret)[1:-1])}(?=\\?['"](?!:))"""
                    written = re.sub(quoted, "<moved to oncehook>", written)
            self._canvas.nodes[node.name]["parameters"] = json.loads(written)


def _about_sender(read: Trace, check: Check) -> bool:
    return bool(credential_path(read) or check.node in read.makers or TIME_HEADER.search(read.script))
