"""Nodes that let some requests go on and turn the others away."""

import re
from dataclasses import dataclass
from itertools import islice

from oncehook.n8n.graph import Json, Node, Workflow
from oncehook.n8n.roles import DECISIONS, acts, status_of

STOPS = re.compile(r"\b(?:throw|raise)\b|return\s*\[\s*\]|return\s+null|\.filter\(|\bcontinue\b")
"""How a Code node ends a request."""

_FLAG = re.compile(r"=\{\{\s*(!*)[^|&=<>!]{1,200}?(\w+)\W{0,9}\}\}")
_MEANS_STOP = re.compile(r"(?i)dup|seen|processed|already|handled|invalid|unauth|forged|mismatch|stale|expired")
_MEANS_GO = re.compile(r"(?i)valid|verified|authori[sz]ed|authentic|genuine|fresh|inserted|claimed|new$|ok$")
_NEAR = 100  # nodes of a branch that tell what it is for


@dataclass
class Guard:
    """`node` works something out, and `gate` lets on through its output `passes` only what may go on."""

    node: Node
    gate: Node | None
    passes: int = 0


def conditions(decision: Node) -> list[Json]:
    """Of an IF or Filter node of any version."""
    kinds = ("conditions", "string", "number", "boolean", "dateTime")
    return [row for kind in kinds for row in decision.rows(f"conditions.{kind}")]


def needs_all(decision: Node) -> bool:
    ways = {
        decision.word(place).lower() for place in ("conditions.combinator", "combineOperation", "combineConditions")
    }
    return not ways & {"or", "any"}


def sole_test(decision: Node) -> str:
    """Such as "string equals", if there is just one condition."""
    match conditions(decision):
        case [{"operator": {"type": kind, "operation": operation}}]:
            return f"{kind} {operation}"
    return ""


def passing(workflow: Workflow, gate: Node) -> int:
    """The output for requests that may go on."""
    if gate.kind not in ("if", "switch"):
        return 0
    by_name = _by_its_flag(gate)

    def likelihood(output: int) -> tuple[bool, bool, int, int]:
        # What a node does about its own failure says nothing of the branch that it is on.
        straight = workflow.following(gate, output, lambda node: node.kind not in DECISIONS and not node.routes_errors)
        turns_away = any(node.kind == "stopAndError" or status_of(node) >= 400 for node in islice(straight, _NEAR))
        later = list(islice(workflow.following(gate, output), _NEAR))
        return output == by_name, not turns_away, sum(map(acts, later)), len(later)

    return max(sorted({0, 1, *workflow.outputs(gate)}), key=likelihood)


def _by_its_flag(gate: Node) -> int | None:
    """For a test of one field with a telling name, such as isDuplicate."""
    wanted = {"boolean true": True, "boolean false": False}.get(sole_test(gate))
    flag = wanted is not None and _FLAG.fullmatch(str(conditions(gate)[0].get("leftValue")))
    if not flag or re.search("(?i)not|^un(?!auth)", flag[2]):
        return None
    goes = False if _MEANS_STOP.search(flag[2]) else True if _MEANS_GO.search(flag[2]) else None
    return None if goes is None else int((goes != wanted) != len(flag[1]) % 2)
