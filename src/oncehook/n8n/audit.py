"""Finding the ways in which a workflow lets a stranger in, does work twice, or loses an event."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from oncehook.n8n import roles
from oncehook.n8n.checks import SECRET_NAME, Check, checks
from oncehook.n8n.deduplications import Deduplication, deduplications
from oncehook.n8n.gates import Guard
from oncehook.n8n.graph import Node, Workflow
from oncehook.n8n.leaks import secrets_in
from oncehook.n8n.roles import Effect, acts, effect
from oncehook.n8n.tracing import changes_each_time, inlined, trace, trace_at

_ADOPT = "Put oncehook in front: `oncehook n8n import`."
_STEP = "Put it inside a step (`oncehook n8n step NAME`), or send the service an Idempotency-Key."

# Each rule's harm and fix. {other} is a second node that is involved.
# fmt: off
RULES = {
    "open-webhook": (
        "Anyone who learns the URL can run the workflow: nothing checks the sender.",
        f"Turn on the node's Authentication, or check a signature. {_ADOPT}"),
    "parsed-signature": (
        "The signature is computed over JSON that was parsed and written again. Real requests with other spacing, "
        "escapes or long numbers are rejected.",
        f"Turn on Raw Body in the Webhook node and sign that binary. {_ADOPT}"),
    "unused-signature": (
        "A signature is computed, but no node turns a request away when it is wrong.",
        f"Compare it with the sender's in an IF node, and end the false branch. {_ADOPT}"),
    "effect-before-check": (
        "It can run without having passed {other}, so a forged request sets it off.",
        "Move it behind that check, onto the branch for requests that passed."),
    "effect-before-deduplication": (
        "It can run without having passed {other}, so every copy of an event repeats it.",
        "Move it behind that node, onto the branch for new events."),
    "unstable-key": (
        "Its key differs in every execution, so no repeat is ever recognised.",
        "Use the id that the sender gave the event, which stays the same when it retries."),
    "check-then-insert": (
        "Copies that arrive together all find nothing here before {other} records one, and all go on.",
        f"Let a unique constraint decide, in one INSERT ... ON CONFLICT. {_ADOPT}"),
    "batch-only": (
        "It compares the items of one execution only. Each request is an execution of its own, so repeats pass.",
        _ADOPT),
    "static-data": (
        "Static data is saved only after a successful execution, and executions that overlap overwrite each other's "
        "keys, so repeats pass.",
        _ADOPT),
    "capped-history": (
        "Executions that overlap erase each other's keys, so repeats pass. When the history is full (10,000 keys by "
        "default), every request fails.",
        _ADOPT),
    "key-before-work": (
        "The key is recorded before {other} runs. If that fails, the retry counts as a duplicate and the event is "
        "lost.",
        f"Recording it later lets copies race, so keep the event itself until the work is done. {_ADOPT}"),
    "no-deduplication": (
        "It sends or creates something, and runs again for every copy of an event that reaches {other}.",
        _ADOPT),
    "repeated-on-retry": (
        "It sends or creates something. If {other} fails afterwards, the retry does it again.",
        _STEP),
    "retry-on-fail": (
        "Retry On Fail repeats it after a time-out, when the first try may have got through.",
        "Turn Retry On Fail off, or send the service an Idempotency-Key."),
    "early-answer": (
        "oncehook gets its answer before {other} has run, and would call the event delivered even if that fails.",
        'Set the Webhook node to respond When Last Node Finishes, or use confirm = "callback".'),
    "long-wait": (
        "n8n puts the execution aside here, and its answer to oncehook no longer tells whether the rest succeeds.",
        'Set confirm = "callback" on the destination, and end the workflow with a report.'),
    "cannot-answer": (
        "Its Respond setting does not fit the Respond to Webhook nodes after it, so every request gets a 500.",
        "Choose Using 'Respond to Webhook' Node if there is such a node, and another setting if there is none."),
    "secret-in-node": (
        "A secret is written into {other}. Every export, backup and viewer of the workflow has it.",
        "Move it into a credential, and replace the secret."),
}
# fmt: on

_REWRITES_JSON = re.compile(r"JSON\.stringify|toJsonString|json\.dumps|^‹body›$")


@dataclass(frozen=True)
class Finding:
    rule: str
    node: str
    harm: str
    fix: str


def audit(workflow: Workflow) -> list[Finding]:
    checking, deduplicating, in_steps = checks(workflow), deduplications(workflow), roles.in_steps(workflow)
    found: list[Finding] = []
    for entry in filter(roles.is_entry, workflow.enabled):
        reached = set(workflow.following(entry))
        found += _of_sender(workflow, entry, [each for each in checking if each.node in reached])
        found += _of_repeats(workflow, entry, [each for each in deduplicating if each.node in reached], in_steps)
        found += _of_answer(workflow, entry) if entry.kind == "webhook" else ()
    for each in deduplicating:
        found += _of_deduplication(workflow, each)
    for node in workflow.nodes.values():
        found += _of_node(workflow, node)
    return list({(each.rule, each.node): each for each in reversed(found)}.values())[::-1]


def _finding(rule: str, node: Node, other: object = None) -> Finding:
    harm, fix = RULES[rule]
    return Finding(rule, node.name, harm.format(other=other), fix)


def _of_sender(workflow: Workflow, entry: Node, own: list[Check]) -> Iterator[Finding]:
    for check in own:
        if check.kind == "signature" and _signs_parsed_json(workflow, check.node):
            yield _finding("parsed-signature", check.node)
        if check.gate is None:
            yield _finding("unused-signature", check.node)
    gated = [check for check in own if check.gate]
    if entry.kind != "webhook" or _authenticated(entry):
        return
    if not gated:
        yield _finding("open-webhook", entry)
    for node in _unguarded(workflow, entry, gated) if gated else ():
        yield _finding("effect-before-check", node, gated[0].gate)


def _authenticated(hook: Node) -> bool:
    by_condition = SECRET_NAME.search(hook.word("options.onlyRunIf"))
    return hook.word("authentication", "none") != "none" or bool(hook.words("options.ipWhitelist") or by_condition)


def _signs_parsed_json(workflow: Workflow, signer: Node) -> bool:
    if signer.kind == "crypto":
        signed = trace_at(workflow, signer, "value").script
        return not signer.get("binaryData") and bool(_REWRITES_JSON.search(signed))
    signed = " ".join(re.findall(r"(?:\.update|hmac\.new|HmacSHA\d+)\(([^\n]{1,300})", signer.code))
    return bool(_REWRITES_JSON.search(inlined(signer.code, signed)))


def _unguarded(workflow: Workflow, entry: Node, among: list[Check] | list[Deduplication]) -> list[Node]:
    """Nodes that act and can be reached without passing a gate. What only those turned away reach is left out."""
    gates: dict[Node, Guard] = {guard.gate: guard for guard in among if guard.gate}
    reached = workflow.after(entry, through=lambda node: node not in gates)
    for gate, guard in gates.items():
        for output in set(workflow.outputs(gate)) - {guard.passes}:
            if refused := set(filter(acts, workflow.following(gate, output, lambda node: node not in gates))):
                reached += [node for node in workflow.following(gate, guard.passes) if node in refused]
    return [node for node in reached if acts(node)]


def _of_repeats(workflow: Workflow, entry: Node, own: list[Deduplication], in_steps: set[Node]) -> Iterator[Finding]:
    harmful = [node for node in workflow.following(entry) if effect(node) is Effect.ADDS and node not in in_steps]
    lasting = [each for each in own if each.stops_repeats]
    if roles.from_oncehook(entry):
        for node in harmful:
            if later := _first_after(workflow, node):
                yield _finding("repeated-on-retry", node, later)
    elif lasting:
        repeatable = set(harmful) - {node for each in lasting for node in (each.node, each.record)}
        for node in _unguarded(workflow, entry, lasting):
            if node in repeatable:
                yield _finding("effect-before-deduplication", node, lasting[0].node)
    else:
        yield from (_finding("batch-only", each.node) for each in own if each.kind == "batch")
        yield from (_finding("no-deduplication", node, entry) for node in harmful)


def _first_after(workflow: Workflow, node: Node, apart_from: str = "") -> Node | None:
    """The first work that can fail once a node has succeeded."""
    for each in filter(effect, workflow.following(node, 0)):
        goes_on = each.raw.get("continueOnFail") or each.raw.get("onError") == "continueRegularOutput"
        if not goes_on and (not apart_from or roles.store_of(each) != apart_from):
            return each
    return None


def _of_deduplication(workflow: Workflow, each: Deduplication) -> Iterator[Finding]:
    if changes_each_time(each.key) and each.kind != "batch":
        yield _finding("unstable-key", each.node)
    rule = {"lookup": "check-then-insert", "static": "static-data", "history": "capped-history"}.get(each.kind)
    if rule and each.node.word("logic", "removeItemsWithAlreadySeenKeyValues").endswith("SeenKeyValues"):
        yield _finding(rule, each.node, each.record)
    # Static data is dropped with a failed execution, so that key is not kept.
    if each.record and each.stops_repeats and each.kind != "static":
        work = _first_after(workflow, each.record, roles.store_of(each.record))
        if work and each.gate and work in workflow.following(each.gate, each.passes):
            yield _finding("key-before-work", each.record, work)


def _of_answer(workflow: Workflow, hook: Node) -> Iterator[Finding]:
    later, mode = workflow.after(hook), hook.word("responseMode", "onReceived")
    responds = [node for node in later if node.kind == "respondToWebhook"]
    if mode in ("onReceived", "lastNode", "responseNode") and bool(responds) != (mode == "responseNode"):
        yield _finding("cannot-answer", hook)
    if roles.from_oncehook(hook) and not any(roles.errand(node) == "done" for node in later):
        for answering in [hook] if mode == "onReceived" else responds:
            if work := roles.work_left(workflow, answering):
                yield _finding("early-answer", answering, work)
        yield from (_finding("long-wait", node) for node in later if roles.pauses(node))


def _of_node(workflow: Workflow, node: Node) -> Iterator[Finding]:
    if places := dict.fromkeys(place for place, _ in secrets_in(node)):
        yield _finding("secret-in-node", node, "its parameter " + " and ".join(places))
    if node.disabled:
        return
    if node.raw.get("retryOnFail") and effect(node) is Effect.ADDS:
        yield _finding("retry-on-fail", node)
    keys = [roles.idempotency_key(node)]
    if roles.errand(node) == "claim":
        keys.append(node.word("jsonBody"))
    if changes_each_time(trace(workflow, node, *keys)):
        yield _finding("unstable-key", node)
