"""A workflow's own checks of its sender."""

import re
from dataclasses import dataclass, field
from typing import Literal

from oncehook.n8n.gates import STOPS, Guard, passing, sole_test
from oncehook.n8n.graph import Node, Workflow
from oncehook.n8n.roles import CODE, DECISIONS, is_pure
from oncehook.n8n.tracing import CLOCK, Trace, steps_of, trace_all, trace_at

SECRET_NAME = re.compile(r"(?i)token|secret|auth(?!or(?!iz))|api.?key|passw|signature|hmac")
TIME_HEADER = re.compile(r"(?i)headers(\['[\w-]*time[\w-]*'\]|\.\w*time\w*)")
_SECRET_FIELD = re.compile(r"(?i)^(\w*_)?(token|secret|signature|api_?key)$")
_SIGNS = re.compile(r"createHmac|createVerify|hmac\.(?:new|digest)|\b(?:subtle|crypto|detached|jwt)\.verify|HmacSHA")
_VERIFIES = re.compile(r"timingSafeEqual|compare_digest|[vV]erify\(|\bheaders[.\[?]")


@dataclass
class Check(Guard):
    kind: Literal["signature", "token", "age"] = "signature"
    compared: Trace = field(default_factory=Trace)


def checks(workflow: Workflow) -> list[Check]:
    """Of signatures and tokens."""
    decisions = {node: trace_at(workflow, node) for node in workflow.of_kind(*DECISIONS)}
    signers = [node for node in workflow.enabled if signs(node)]
    found = [check for node in signers if (check := _signature_check(workflow, node, decisions))]
    taken = {node for check in found for node in (check.node, check.gate)}
    for node in workflow.enabled:
        if node not in taken:
            stops = node.kind in CODE and STOPS.search(node.code) and re.search("[!=]==?", node.code)
            tested = trace_all(workflow, node) if stops else decisions.get(node)
            if tested and credential_path(tested) and (stops or _compares(node) or tested.makers):
                found.append(Check(node, node, _genuine(workflow, node), "token", tested))
    return found


def age_checks(workflow: Workflow) -> list[Check]:
    """Decisions that hold a timestamp header against the clock."""
    decisions = ((node, trace_at(workflow, node)) for node in workflow.of_kind(*DECISIONS))
    return [
        Check(node, node, passing(workflow, node), "age", tested)
        for node, tested in decisions
        if TIME_HEADER.search(tested.script) and CLOCK.search(tested.script)
    ]


def _signature_check(workflow: Workflow, signer: Node, decisions: dict[Node, Trace]) -> Check | None:
    """None where the node signs a request that the workflow sends."""
    own = trace_all(workflow, signer) if signer.kind in CODE else Trace()
    deciding = (each for each, tested in decisions.items() if signer in tested.makers)
    if gate := next(deciding, None) or _comparing_code(workflow, signer):
        tested = decisions.get(gate) or trace_all(workflow, gate)
        return Check(signer, gate, _genuine(workflow, gate), "signature", tested if credential_path(tested) else own)
    verifies = signer.kind not in CODE or credential_path(own) or _VERIFIES.search(signer.code)
    if verifies and signer.kind != "crypto" and (signer.kind not in CODE or STOPS.search(signer.code)):
        return Check(signer, signer, 0, "signature", own)
    later = (node for node in workflow.following(signer) if not is_pure(node) or node.kind == "respondToWebhook")
    sent_on = signer.kind == "crypto" and any(signer in trace_at(workflow, node).makers for node in later)
    return None if not verifies or sent_on else Check(signer, None)


def signs(node: Node) -> bool:
    if node.kind in CODE:
        return bool(_SIGNS.search(node.code))
    if node.kind in ("crypto", "jwt"):
        return node.word("action") in ("hmac", "verify") or node.word("operation") == "verify"
    return "." in node.kind and bool(re.search("(?i)hmac|signature|verif", node.kind))


def credential_path(reads: Trace) -> str | None:
    """Where in the request the compared signature or token is."""
    for path in reads.paths:
        root, *steps = steps_of(f".{path}")
        name = steps[-1] if steps else ""
        pattern = _SECRET_FIELD if root == "body" else SECRET_NAME
        if pattern.search(name) and "timestamp" not in name:
            return path
    return None


def event_paths(reads: Trace) -> list[str]:
    """The fields that say what happened, as opposed to who sent it and when."""
    single = [path for path in reads.paths if path not in ("body", "headers", "query")]
    return [path for path in single if not SECRET_NAME.search(path) and not TIME_HEADER.match(path)]


def _compares(decision: Node) -> bool:
    """As opposed to asking only whether something is there."""
    asks = re.findall(r"(?m)^(?:notExists|exists|empty|notEmpty|isEmpty|isNotEmpty)$", decision.text)
    return not asks or bool(re.search(r"(?m)^(?:equals?|notEquals?)$|[!=]==", decision.text))


def _comparing_code(workflow: Workflow, signer: Node) -> Node | None:
    for node in workflow.following(signer, through=is_pure):
        if node.kind in CODE and STOPS.search(node.code) and signer in trace_all(workflow, node).makers:
            return node
    return None


def _genuine(workflow: Workflow, gate: Node) -> int:
    """The output for requests whose signature or token is right."""
    sure = {"string equals": 0, "string notEquals": 1}.get(sole_test(gate)) if gate.kind == "if" else None
    return passing(workflow, gate) if sure is None else sure
