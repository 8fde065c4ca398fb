"""A workflow's deduplication, as a source's key."""

import re

from oncehook.n8n.adopting.scripts import terms_of, text_of
from oncehook.n8n.deduplications import Deduplication
from oncehook.n8n.graph import Node, Workflow
from oncehook.n8n.roles import CODE, DECISIONS, acts, sql_of
from oncehook.n8n.tracing import Trace, changes_each_time, trace_at
from oncehook.notation.units import DAY, SECOND

_NAMES_AN_EVENT = re.compile(r"(?i)(?:event|delivery|message|update|webhook|request)[-_]?id|idempot")
_NAMES_A_KIND = re.compile(r"(?i)(?:type|event|event_?name|topic|action|status|state|kind)\W*$")


def why_it_stays(workflow: Workflow, each: Deduplication) -> str | None:
    """Why one key for each request cannot take a deduplication's place."""
    if each.table == "business" or (each.table == "events" and (each.kind != "atomic" or each.node.routes_errors)):
        return "its table seems to hold more than keys"
    if changes_each_time(each.key):  # it never stopped anything
        return None
    if not all(_passes_the_request_on(maker, each.key) for maker in each.key.makers):
        return "it compares items that were fetched or split off, not requests"
    if each.node.word("logic", "removeItemsWithAlreadySeenKeyValues") != "removeItemsWithAlreadySeenKeyValues":
        return "it compares which value is higher or later"
    if each.kind == "lookup" and re.search(r"(?i)\binterval\b", sql_of(each.node)):
        return "it looks back only for a while"
    guarded = {each.node, *workflow.after(each.node), *workflow.before(each.node)}
    beside = (node for decision in _kinds_before(workflow, each) for node in workflow.following(decision))
    if any(acts(node) and node not in guarded for node in beside):
        return "it sees only some kinds of event"
    return None


def _passes_the_request_on(maker: Node, key: Trace) -> bool:
    if maker.kind in CODE:
        return bool(key.paths) or not re.search(r"\.(?:map|flatMap|push)\(", maker.code)
    return maker.kind in ("crypto", "extractFromFile")


def _kinds_before(workflow: Workflow, each: Deduplication) -> dict[Node, list[str]]:
    """Decisions that let only some kinds of event reach it, with the fields that they read.

    An order's id is a fair key for "paid" alone. As the source's key, "created" would use it up.
    """
    if any(map(_NAMES_AN_EVENT.search, each.key.paths)):
        return {}
    read = {node: trace_at(workflow, node).paths for node in workflow.before(each.node) if node.kind in DECISIONS}
    return {node: kinds for node, paths in read.items() if (kinds := list(filter(_NAMES_A_KIND.search, paths)))}


def key_of(workflow: Workflow, each: Deduplication) -> list[str]:
    """The key as templates, or none if it is not made of the request's fields alone."""
    parts = [_templates(script, each) for script in each.key.script.split("\n")]
    if not all(parts) or (len(parts) > 1 and any(len(part) > 1 for part in parts)):
        return []
    kinds = [path for paths in _kinds_before(workflow, each).values() for path in paths if path not in each.key.paths]
    prefix = "".join(f"{{{{ {path} }}}}:" for path in dict.fromkeys(kinds))
    return [prefix + key for key in (parts[0] if len(parts) == 1 else [":".join(part[0] for part in parts)])]


def window_of(each: Deduplication) -> str | None:
    """A key that expires within a day is meant to come again."""
    seconds = each.record.word("ttl", "60") if each.record and each.record.get("expire") is True else ""
    return f"{seconds}s" if re.fullmatch("[1-9][0-9]{0,4}", seconds) and int(seconds) * SECOND < DAY else None


def _templates(script: str, each: Deduplication) -> list[str]:
    """One for each of the alternatives in a part of the key."""
    part = Trace(script)
    if each.kind in ("lookup", "atomic") and len(part.paths) == 1 and "digest(" not in script:
        script = "" if changes_each_time(part) else f"‹{part.paths[0]}›"  # less a prefix that only the table needs
    templates = []
    for choice in re.split(r"\|\||\?\?", _unwrapped(script)):
        terms = [_unwrapped(term) for term in terms_of(choice)]
        written = [f"{{{{ {term[1:-1]} }}}}" if re.fullmatch("‹[^‹]+›", term) else text_of(term) for term in terms]
        if None in written or "‹" not in choice or re.search("‹params|‹body›", choice):
            break
        if changes_each_time(Trace(choice)):
            break
        templates.append("".join(map(str, written)))
    return templates


def _unwrapped(script: str) -> str:
    script = re.sub(r"\.(?:toString|trim)\(\)", "", script.strip())
    inner = re.fullmatch(r"(?:String)?\(([^()]*)\)", script)
    return inner[1].strip() if inner else script
