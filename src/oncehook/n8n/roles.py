"""What a single node does to the world, as far as its type and parameters tell."""

import re
from enum import IntEnum
from functools import lru_cache
from itertools import chain

from oncehook.n8n.canvas import MARK
from oncehook.n8n.graph import Node, Workflow, texts


class Effect(IntEnum):
    NONE = 0  # only reshapes or routes items
    READS = 1  # can fail, and changes nothing
    SETS = 2  # changes something, to the same end if it is repeated
    ADDS = 3  # sends or creates, and so does harm if it is repeated


DECISIONS = frozenset({"if", "switch", "filter"})
CODE = frozenset({"code", "function", "functionItem"})
PASSES_ITEMS = DECISIONS | {"noOp", "removeDuplicates", "respondToWebhook", "wait", "merge", "limit", "splitInBatches"}
_PURE = PASSES_ITEMS | {
    *("set", "crypto", "jwt", "stickyNote", "stopAndError", "splitOut", "aggregate", "sort", "summarize", "itemLists"),
    *("dateTime", "renameKeys", "xml", "html", "htmlExtract", "markdown", "extractFromFile", "convertToFile"),
    *("compression", "moveBinaryData", "compareDatasets", "executionData", "editImage", "spreadsheetFile", "totp"),
    *("manualTrigger", "errorTrigger", "executeWorkflowTrigger"),
}
# An export leaves out an operation that is the default. For most nodes that is to create or to send.
_DEFAULT_OPERATIONS = {
    **dict.fromkeys(("googleSheets", "airtable", "mongoDb", "redis", "nocoDb", "baserow", "grist", "n8n"), "get"),
    **dict.fromkeys(("stripe", "quickbooks", "chargebee", "wise", "webflow", "strapi", "serviceNow", "odoo"), "get"),
    **dict.fromkeys(("awsS3", "s3", "ftp", "readWriteFile", "rssFeedRead", "elasticsearch", "microsoftExcel"), "get"),
    **dict.fromkeys(("openAi", "deepL", "googleTranslate", "openWeatherMap", "clearbit", "hunter", "youTube"), "get"),
    **dict.fromkeys(("hubspot", "awsDynamoDb", "customerIo"), "upsert"),
    "googleBigQuery": "executeQuery",
}
_READING = re.compile(r"get|read|list|search|find|select|lookup|download|row(Not)?Exists|keys|info|query|aggregate")
_SETTING = re.compile(r"update|upsert|delete|remove|set|clear|edit|mark|archive|replace|\w*OrUpdate|findOneAnd")
_CALLS_OUT = re.compile(r"\b(?:httpRequest\w*|helpers\.request\w*|fetch|axios(?:\.\w+)?|requests\.\w+)\s*\(")
_TABLE = re.compile(r"""(?i)\b(?:into|from|update)\s+([\w."`\[\]]+)""")
_SECONDS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400}
_TO_ONCEHOOK = re.compile(r"oncehook[-/](?:steps|callback).{0,60}?/(claim|finish|release|done|failed)\b")


def operation(node: Node) -> str:
    return node.word("operation", _DEFAULT_OPERATIONS.get(node.kind, "create"))


def sql_of(node: Node) -> str:
    return re.sub(r"--.*", "", node.word("query").lstrip("=")) if operation(node) == "executeQuery" else ""


@lru_cache(maxsize=4096)
def effect(node: Node) -> Effect:
    if node.disabled or node.kind in _PURE or is_entry(node) or starts_by_itself(node) or errand(node):
        return Effect.NONE
    if node.kind in CODE:
        writes = re.search(r"""(?i)["'.](post|patch)["'(]""", node.code)
        return (Effect.ADDS if writes else Effect.READS) if _CALLS_OUT.search(node.code) else Effect.NONE
    if node.kind == "httpRequest":
        method = (node.word("method") or node.word("requestMethod", "GET")).upper()
        if method in ("GET", "HEAD", "OPTIONS"):
            return Effect.READS
        return Effect.SETS if method in ("PUT", "DELETE") or idempotency_key(node) else Effect.ADDS
    if sql := sql_of(node):
        return _effect_of_sql(sql)
    if "n8n-nodes-langchain" in node.kind or _READING.match(operation(node)):
        return Effect.READS
    if _SETTING.match(operation(node)) or node.get("options.skipOnConflict"):
        return Effect.SETS
    # Of a node from elsewhere that names no operation and no account, nothing is known.
    unknown = "." in node.kind and not (node.get("operation") or node.raw.get("credentials"))
    return Effect.READS if unknown else Effect.ADDS


def _effect_of_sql(sql: str) -> Effect:
    if re.search(r"(?i)\binsert\b", sql):
        return Effect.SETS if re.search(r"(?i)on\s+(conflict|duplicate)|insert\s+(or\s+)?ignore", sql) else Effect.ADDS
    if re.search(r"(?i)\b(\w{1,63})\s*=\s*\1\s*[-+]|\b(call|exec)\s", sql):
        return Effect.ADDS
    return Effect.SETS if re.search(r"(?i)(?<!for )\b(update|delete|merge)\b", sql) else Effect.READS


def acts(node: Node) -> bool:
    return effect(node) >= Effect.SETS


def is_pure(node: Node) -> bool:
    return effect(node) is Effect.NONE


def idempotency_key(node: Node) -> str:
    """What an HTTP Request node sends in such a header."""
    for row in node.rows("headerParameters.parameters"):
        if "idempoten" in str(row.get("name")).lower():
            return str(row.get("value", ""))
    return node.word("jsonHeaders") if "idempoten" in node.word("jsonHeaders").lower() else ""


def store_of(node: Node) -> str:
    """The table, sheet or collection that a node works on, or nothing."""
    if node.kind == "redis":
        return "redis " + re.sub(r"\{\{.*", "", node.word("key").lstrip("="), flags=re.DOTALL)
    if sql := sql_of(node):
        named = _TABLE.search(sql)
        return re.sub(r"""["`\[\]]""", "", named[1]).rpartition(".")[2].lower() if named else ""
    places = ("dataTableId", "table", "tableId", "sheetName", "collection", "databaseId")
    return next((node.word(place).lower() for place in places if node.word(place)), "")


def is_entry(node: Node) -> bool:
    """Whether a sender's request starts the workflow here. A person fills in a form or a chat, and nothing retries."""
    registers = node.kind.endswith("Trigger") and bool(node.raw.get("webhookId"))
    return node.kind == "webhook" or (registers and not node.kind.endswith(("formTrigger", "chatTrigger")))


def starts_by_itself(node: Node) -> bool:
    """Whether it starts executions once the workflow is published."""
    called = node.kind.endswith(("manualTrigger", "errorTrigger", "executeWorkflowTrigger"))
    return (node.kind.endswith("Trigger") or node.kind in ("cron", "interval", "emailReadImap")) and not called


def from_oncehook(hook: Node) -> bool:
    labels = [text for _, text in texts([hook.raw.get("notes"), hook.raw.get("credentials")])]
    return any(MARK in label or label.startswith("oncehook") for label in labels)


def methods_of(hook: Node) -> list[str]:
    """In the order of the node's outputs."""
    usual = ["GET", "POST"] if hook.get("multipleMethods") else ["GET"]
    return [method.upper() for method in hook.words("httpMethod")] or usual


def errand(node: Node) -> str | None:
    """For a call to oncehook itself: claim, finish, release, done or failed."""
    called = _TO_ONCEHOOK.search(node.word("url")) if node.kind == "httpRequest" else None
    return called and called[1]


def in_steps(workflow: Workflow) -> set[Node]:
    """The nodes that run between a step's claim and its end."""
    inside: set[Node] = set()
    outside: set[Node] = set()
    for call in filter(errand, workflow.enabled):
        reached = workflow.following(call, through=lambda node: not errand(node))
        (inside if errand(call) == "claim" else outside).update(reached)
    return inside - outside


def work_left(workflow: Workflow, answering: Node) -> Node | None:
    """A node that acts once this one has answered: after it, or on a branch that n8n takes later, being no higher."""
    way = [answering, *workflow.before(answering)]
    on_way = set(way)
    later = [
        other.target
        for node in way
        for edge in workflow.entering[node]
        for other in workflow.leaving[edge.source]
        if other.output == edge.output and other.target not in on_way and other.target.position[1] >= node.position[1]
    ]
    left = (each for node in (answering, *later) for each in chain([node], workflow.following(node)))
    return next((node for node in left if acts(node) and node not in on_way), None)


def status_of(respond: Node) -> int:
    status = respond.word("options.responseCode", "200")
    return int(status) if re.fullmatch("[0-9]{3}", status) else 200


def seconds_waited(node: Node) -> float | None:
    """None if that depends on a person, a call or an expression."""
    if node.kind != "wait":
        return None if operation(node) == "sendAndWait" else 0
    old = node.raw.get("typeVersion") == 1
    amount, unit = node.get("amount") or (1 if old else 5), node.word("unit", "hours" if old else "seconds")
    fixed = node.word("resume", "timeInterval") == "timeInterval" and isinstance(amount, int | float)
    return amount * _SECONDS[unit] if fixed and 0 < amount < 1e6 and unit in _SECONDS else None


def pauses(node: Node) -> bool:
    """Whether n8n puts the execution aside here, which it treats as its end when it answers a webhook."""
    seconds = seconds_waited(node)
    return seconds is None or seconds >= 65
