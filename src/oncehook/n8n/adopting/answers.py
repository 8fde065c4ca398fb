"""What a workflow tells its sender."""

import json
import re
from typing import NamedTuple

from oncehook.n8n.graph import Node
from oncehook.n8n.roles import status_of

RELAYABLE = frozenset({302, 303, 400, 402, 406, 409, 410, 412, 415})
"""Codes that only a Respond node gives, so they cannot be n8n's or a proxy's word that nothing ran."""


class Answer(NamedTuple):
    status: int
    body: str
    content_type: str


def fixed_answer(respond: Node) -> Answer | None:
    """Of a Respond node that tells of success, in the same words for every request."""
    kind, status = respond.word("respondWith", "firstIncomingItem"), status_of(respond)
    body = "" if kind == "noData" else _constant(respond.word("responseBody"))
    if kind not in ("json", "text", "noData") or body is None or "{{" in respond.text_at("options") or status >= 300:
        return None
    rows = respond.rows("options.responseHeaders.entries")
    stated = next((row.get("value") for row in rows if str(row.get("name")).lower() == "content-type"), None)
    return Answer(status, body, str(stated or ("application/json" if kind == "json" else "text/plain")))


def immediate_answer(hook: Node) -> Answer | None:
    body = hook.word("options.responseData")
    places = ("responseCode", "options.responseCode.values.customCode", "options.responseCode.values.responseCode")
    status = next((int(code) for place in places if re.fullmatch("2[0-9]{2}", code := hook.word(place))), 200)
    return Answer(status, body, "text/plain") if (body or status != 200) and "{{" not in body else None


def _constant(value: str) -> str | None:
    """People write a fixed answer as an expression too: {{ { ok: true } }}."""
    if "{{" not in value:
        return value.removeprefix("=")
    literal = re.fullmatch(r"(?s)=\{\{\s*(?:JSON\.stringify)?\(?\s*(\{.{0,2000}\})\s*\)?\s*\}\}", value.strip())
    if not literal:
        return None
    words = r"""("(?:[^"\\]|\\.)*")|'([^'\\]*)'|(\w+)(?=\s*:)"""
    try:
        return json.dumps(
            json.loads(re.sub(words, lambda word: word[1] or json.dumps(word[2] or word[3] or ""), literal[1]))
        )
    except (ValueError, RecursionError):
        return None
