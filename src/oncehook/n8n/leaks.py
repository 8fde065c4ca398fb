"""Secrets that are written into a node, and so into every export of the workflow."""

import re
from collections.abc import Iterator

from oncehook.n8n.graph import Node, texts

_NAME = r"(?:secret|secret.?key|token|password|passwd|api.?key|authorization|signing.?key|private.?key)"
_NAMED = re.compile(rf"(?i){_NAME}$")
_KNOWN_SHAPES = re.compile(
    r"\b(?:[sr]k_(?:live|test)_\w{10}|whsec_\w{10}|xox[abprs]-[\w-]{10}|gh[pousr]_\w{20}|github_pat_\w{20}"
    r"|AKIA[A-Z0-9]{16}|sk-[\w-]{20}|shp(?:at|ss)_\w{20}|AIza[\w-]{30}|eyJ[\w-]{10,500}\.eyJ[\w-]{10})[\w-]*"
    r"|[0-9]{8,10}:AA[\w-]{30}|-----BEGIN [A-Z ]{0,20}PRIVATE KEY"
    r"|hooks\.slack\.com/services/\w+/\w+/\w{20,}|discord(?:app)?\.com/api/webhooks/[0-9]+/[\w-]{30,}"
)
_IN_TEXT = re.compile(
    rf"""(?i)(?<!page){_NAME}["'\]]{{0,2}}\s{{0,9}}(?:[:=]|[!=]==?|\|\||\?\?)\s{{0,9}}b?["']([^"'\n]{{6,500}})["']"""
    r"""|(?:createHmac\(\s*["'][\w-]+["']\s*,|hmac\.new\()\s*b?["']([^"'\n]{1,500})["']"""
    rf"""|[?&][\w-]{{0,30}}{_NAME}=([\w.~%-]{{8,500}})"""
    r"""|://[\w.-]{1,64}:([^\s/@]{4,200})@"""
    r"""|\bBearer ([\w.~+/=-]{12,500})"""
)
_STAND_IN = re.compile(
    r"(?i)\{\{|\$\{|\$env|\$vars|<.*>|your|xxxx|\.\.\.|\*\*\*|change.?me|replace|placeholder|^x-|^bearer\W*$"
    r"|^(?:missing|required|invalid|expired|unknown|string|undefined)(?: |$)"
)


def secrets_in(node: Node) -> list[tuple[str, str]]:
    """Each with the parameter that holds it."""
    return [(place.partition(".")[0], value) for place, value in _suspects(node) if not _STAND_IN.search(value[:500])]


def _suspects(node: Node) -> Iterator[tuple[str, str]]:
    values = dict(texts(node.parameters))
    for place, value in values.items():
        yield from ((place, match[0]) for match in _KNOWN_SHAPES.finditer(value))
        if node.kind == "stickyNote":
            continue
        yield from ((place, next(filter(None, match.groups()))) for match in _IN_TEXT.finditer(value))
        parent, _, name = place.rpartition(".")
        # In a pair, the name or the other side of a comparison says what the value is.
        partner = {"value": "name", "rightValue": "leftValue", "value2": "value1"}.get(name)
        label = values.get(f"{parent}.{partner}", "").rstrip("}]'\" ") if partner else name
        if _NAMED.search(label) and len(value) >= 6:
            yield place, value
