"""A workflow's own ways to skip an event that it has seen."""

import re
from dataclasses import dataclass, field
from typing import Literal

from oncehook.n8n.gates import STOPS, Guard, passing, sole_test
from oncehook.n8n.graph import Node, Workflow
from oncehook.n8n.queries import unique_values, values_of
from oncehook.n8n.roles import CODE, DECISIONS, Effect, acts, effect, is_pure, operation, sql_of, store_of
from oncehook.n8n.tracing import CLOCK, Trace, changes_each_time, trace, trace_at, trace_code

_STATIC = re.compile(r"[gG]etWorkflowStaticData")
_ABOUT_REPEATS = re.compile(r"(?i)seen|processed|dedup|duplic|idem|already|handled")
_LIST_OF_EVENTS = re.compile(rf"{_ABOUT_REPEATS.pattern}|event|evt|webhook|nonce|(?<![a-z])lock")
_LOOKED_UP = re.compile(r"\.(?:includes|has|indexOf|add|push)\(([^()\n]{1,200})\)|\w\[([A-Za-z$][^\n]{0,200}?)\]\s*=")
_ASKS_THEN_ADDS = re.compile(r"\.(?:includes|has)\((\w{1,50})\)[\s\S]{0,500}?\.(?:push|add)\(\1\)")


@dataclass
class Deduplication(Guard):
    kind: Literal["batch", "history", "static", "lookup", "atomic"] = "batch"
    key: Trace = field(default_factory=Trace)  # a line for each of its parts
    record: Node | None = None  # where a key is written down
    stops_repeats: bool = True  # as opposed to "find it, or else create it", where both ways go on
    table: Literal["keys", "events", "business"] = "keys"  # what is kept there


def deduplications(workflow: Workflow) -> list[Deduplication]:
    found: list[Deduplication] = []
    for node in workflow.enabled:
        each = _built_in(workflow, node) or _in_code(workflow, node)
        if not each and store_of(node):
            each = _lookup(workflow, node) if effect(node) is Effect.READS else _atomic(workflow, node)
        found += [each] if each else []
    records = {each.record for each in found if each.kind == "lookup"}
    return [each for each in found if each.node not in records]


def _built_in(workflow: Workflow, node: Node) -> Deduplication | None:
    if node.kind == "removeDuplicates" and node.word("operation") == "removeItemsSeenInPreviousExecutions":
        key = trace_at(workflow, node, "dedupeValue", "incrementalDedupeValue", "dateDedupeValue")
        return Deduplication(node, node, 0, "history", key, node)
    within = node.kind == "removeDuplicates" and node.word("operation") != "clearDeduplicationHistory"
    if within or (node.kind == "itemLists" and node.word("operation") == "removeDuplicates"):
        return Deduplication(node, node, stops_repeats=False)
    return None


def _in_code(workflow: Workflow, node: Node) -> Deduplication | None:
    if node.kind not in CODE:
        return None
    if not (_ABOUT_REPEATS.search(f"{node.name} {node.code}") or _ASKS_THEN_ADDS.search(node.code)):
        return None
    gate = _gate_after(workflow, node) or (node if STOPS.search(node.code) else None)
    if gate is None:
        return None
    if not _STATIC.search(node.code):
        in_memory = re.search(r"new (?:Set|Map)\(|\bset\(\)", node.code)
        return Deduplication(node, gate, stops_repeats=False) if in_memory else None
    looked_up = _LOOKED_UP.search(node.code)
    key = trace_code(workflow, node, looked_up[1] or looked_up[2]) if looked_up else Trace()
    return Deduplication(node, gate, passing(workflow, gate), "static", key, node)


def _lookup(workflow: Workflow, node: Node) -> Deduplication | None:
    gate = node if operation(node) == "rowNotExists" else _gate_after(workflow, node)
    if gate is None:
        return None
    store, branches = store_of(node), {output: workflow.after(gate, output) for output in workflow.outputs(gate)}
    writers = [each for branch in branches.values() for each in branch if acts(each) and store_of(each) == store]
    for record in writers:
        if re.match("update|delete", sql_of(record).strip().lower() or operation(record)):
            continue
        ways = [output for output, branch in branches.items() if record in branch]
        if len(ways) == 1:
            work = {*filter(acts, branches.pop(ways[0])), *writers}
            stops = all(map(work.isdisjoint, branches.values()))
            key = _key_among(workflow, node, values_of(node))
            return Deduplication(node, gate, ways[0], "lookup", key, record, stops, _table(workflow, node, record, key))
    return None


def _atomic(workflow: Workflow, node: Node) -> Deduplication | None:
    skips = re.search(r"(?i)do\s+nothing|insert\s+ignore", sql_of(node)) or node.get("options.skipOnConflict")
    named = _LIST_OF_EVENTS.search(store_of(node))
    clashes = named and effect(node) is Effect.ADDS and node.routes_errors
    if not (skips or clashes or (node.kind == "redis" and operation(node) == "incr" and named)):
        return None
    gate = _gate_after(workflow, node) or (node if clashes or "returning" in sql_of(node).lower() else None)
    if gate is None:
        return None
    unique = unique_values(node)
    key = trace(workflow, node, *unique) if unique else _key_among(workflow, node, values_of(node))
    # A row comes back only if it was inserted.
    asks = sole_test(gate).partition(" ")[2] if skips and gate.kind == "if" else ""
    passes = {"exists": 0, "notEmpty": 0, "notExists": 1, "empty": 1}.get(asks, passing(workflow, gate))
    return Deduplication(node, gate, passes, "atomic", key, node, True, _table(workflow, node, node, key))


def _key_among(workflow: Workflow, node: Node, values: list[str]) -> Trace:
    """A key comes first, or after a time. What changes or is the whole body, and follows it, is no part of it."""
    read = {value: trace(workflow, node, value) for value in values}
    timeless = [value for value in values if read[value].paths or not CLOCK.search(read[value].script)] or values
    further = [
        value for value in timeless[1:] if not changes_each_time(read[value]) and "body" not in read[value].paths
    ]
    return trace(workflow, node, *timeless[:1], *further)


def _gate_after(workflow: Workflow, node: Node) -> Node | None:
    """The nearest decision that turns on a node's result."""
    for each in workflow.following(node, through=lambda each: is_pure(each) and each.kind not in DECISIONS):
        if each.kind in DECISIONS and (node in trace_at(workflow, each).makers or "$input" in each.text):
            return each
    return None


def _table(workflow: Workflow, node: Node, record: Node, key: Trace) -> Literal["keys", "events", "business"]:
    """By its name, and by how much besides the key is written into it."""
    if not (_LIST_OF_EVENTS.search(store_of(record)) or re.search("(?i)dedup|idempot", node.name + record.name)):
        return "business"
    more = set(trace_at(workflow, record).paths) - set(key.paths[:2])
    return "events" if len(more) > 1 or "body" in more or "autoMapInputData" in record.text else "keys"
