"""Following an expression back through Set and Code nodes, to the request or to the node that made a value."""

import re
from dataclasses import dataclass, field

from oncehook.n8n.graph import Node, Workflow, mentioned_nodes, texts
from oncehook.n8n.roles import CODE, PASSES_ITEMS, is_entry

_STEP = r"""\??\.([A-Za-z_$][\w$]*+)(?!\()|(?:\?\.)?\[\s*(?:'([^'\n]{1,200})'|"([^"\n]{1,200})"|([0-9]{1,9}))\s*\]"""
_ITEM = r"(?:\.(?:first\(\)|last\(\)|item|all\(\)\[0\]))?\.json"
_NODE = r"""\$(?:\(|node\[)\s*["'][^\n]{1,200}?["']\s*[)\]]"""
_REFERENCE = re.compile(
    rf"(?P<root>\$json|\b_json|(?:[$_]input|items\[0\]|\bitem){_ITEM}|{_NODE}{_ITEM})(?P<steps>(?:{_STEP})*+)"
)
_PATH = rf"(?:body|headers|query|params)(?:{_STEP})*+"
_REQUEST = re.compile(rf"‹({_PATH})›")
CLOCK = re.compile(r"\$now\b|Date\.now|new Date\(\)|DateTime\.now")
_CHANGES_EACH_TIME = re.compile(
    rf"(?i){CLOCK.pattern}|\$execution\.id|\$executionId|Math\.random|uuid\w*\(|randomBytes"
    r"|‹headers\['(?:[\w-]*timestamp|cf-ray|x-amzn-trace-id|traceparent|stripe-signature)'\]›"
)
_MOST_HOPS = 500  # for one trace, since nodes can refer to each other in circles
_DEEPEST = 40
_LONGEST = 20_000


@dataclass
class Trace:
    """A script with each path into the request in angle quotes, and the nodes whose own values it uses."""

    script: str = ""
    makers: list[Node] = field(default_factory=list)
    hops: int = 0
    depth: int = 0

    @property
    def paths(self) -> list[str]:
        return list(dict.fromkeys(match[1] for match in _REQUEST.finditer(self.script)))


def trace(workflow: Workflow, node: Node, *values: str) -> Trace:
    """`values` are parameters of the node, as they are stored."""
    found = Trace()
    found.script = "\n".join(_expand(workflow, node, as_script(value), found) for value in values)
    return found


def trace_at(workflow: Workflow, node: Node, *places: str) -> Trace:
    return trace(workflow, node, *expressions(node, *places))


def trace_code(workflow: Workflow, node: Node, script: str) -> Trace:
    """`script` is a piece of the node's program."""
    found = Trace()
    found.script = _expand(workflow, node, inlined(node.code, script), found)
    return found


def trace_all(workflow: Workflow, node: Node) -> Trace:
    """Of all that a node reads, in its program or in its expressions."""
    return trace_code(workflow, node, node.code) if node.kind in CODE else trace_at(workflow, node)


def changes_each_time(key: Trace) -> bool:
    return bool(_CHANGES_EACH_TIME.search(key.script))


def expressions(node: Node, *places: str) -> list[str]:
    """At some places in a node's parameters; at all, if none is named."""
    values = texts([node.get(place) for place in places] if places else node.parameters)
    # Database nodes fill in a query's {{ }} themselves, so it is stored without the "=".
    return [
        f"={value.removeprefix('=')}"
        for place, value in values
        if value.startswith("=") or (place == "query" and "{{" in value)
    ]


def listed(script: str) -> list[str]:
    """The parts between those commas that are in no bracket."""
    parts, depth = [""], 0
    for piece in re.split(r"([][(){},])", script[:_LONGEST]):
        depth += (piece in ("(", "[", "{")) - (piece in (")", "]", "}"))
        if depth < 0:
            break
        if piece == "," and not depth:
            parts.append("")
        else:
            parts[-1] += piece
    return [part.strip() for part in parts]


def as_script(value: str) -> str:
    """ "={{ a }}-{{ b }}" becomes "a + '-' + b"."""
    if not value.startswith("="):
        return repr(value)
    head, *rest = value[1:_LONGEST].split("{{")
    pieces = [repr(head)] if head else []
    for part in rest:
        script, _, text = part.rpartition("}}")
        script = " ".join(map(str.strip, script.strip().splitlines()))
        alone = len(rest) == 1 and not head and not text
        pieces += [script if alone or not re.search(r"\|\||\?[^.]", script) else f"({script})"]
        pieces += [repr(text)] if text else []
    return " + ".join(pieces)


def steps_of(path: str) -> list[str]:
    """The names in ".a['b'][0]"."""
    return [next(filter(None, match.groups())) for match in re.finditer(_STEP, path)]


def assignments(node: Node) -> dict[str, str]:
    """The fields that a Set node of any version writes."""
    rows = [row for kind in ("string", "number", "boolean") for row in node.rows(f"values.{kind}")]
    rows += node.rows("assignments.assignments") + node.rows("fields.values")
    return {str(row.get("name")): str(row.get("value", row.get("stringValue", ""))) for row in rows}


def defined_in(code: str, name: str) -> str | None:
    """What a program assigns to a variable or a field."""
    name = re.escape(name)
    found = re.search(rf"\b{name}\s*=(?![=>])\s*([^;\n]+)", code) or re.search(rf"\b{name}['\"]?:\s*([^,}}\n]+)", code)
    return found and found[1].strip()


def inlined(code: str, script: str) -> str:
    """A script with the program's variables replaced by what is assigned to them."""
    declared = re.finditer(r"\b(?:const|let|var)\s+(\w+)\s*=(?![=>])\s*([^;\n]{1,300})", code)
    variables = {match[1]: match[2].strip() for match in declared}
    assigned = re.finditer(r"(?m)^[ \t]{0,40}(\w+) = ([^;\n]{1,300})", code if "_input" in code else "")  # Python
    variables = {match[1]: match[2].strip() for match in assigned} | variables
    for names, source in re.findall(r"\b(?:const|let|var)\s*\{([\w\s,]{1,200})\}\s*=\s*([^;\n]{1,300})", code):
        variables |= {name: f"{source.strip()}.{name}" for name in re.findall(r"\w+", names)}
    words = re.compile(r"""'[^'\n]*'|"[^"\n]*"|(?<![\w$.])[A-Za-z_]\w*""")
    for _ in range(4):
        script = words.sub(lambda word: variables.get(word[0], word[0]), script[:_LONGEST])
    return re.sub(r" ?(?:\|\||\?\?) ?\{\}", "", script[:_LONGEST])


def _expand(workflow: Workflow, node: Node, script: str, found: Trace) -> str:
    def follow(reference: re.Match[str]) -> str:
        named, steps = mentioned_nodes(reference["root"]), steps_of(reference["steps"])
        name = steps[0] if steps else ""
        source = workflow.nodes.get(named[0]) if named else _feeder(workflow, node, name)
        return _value(workflow, _origin(workflow, source, name), steps, found)

    return _REFERENCE.sub(follow, script)[:_LONGEST]


def _feeder(workflow: Workflow, node: Node, name: str) -> Node | None:
    """Of several, such as a Merge node has, one that sets the field by its name."""
    feeders = [edge.source for edge in workflow.entering[node]]
    setting = (each for each in feeders if each.kind in ("set", "crypto", *CODE) and _makes(each, name))
    return next(setting, None) or next(iter(feeders), None)


def _origin(workflow: Workflow, source: Node | None, name: str) -> Node | None:
    """The node that made a field of this one's output."""
    handing_on: set[Node] = set()
    while source and (source, name) not in workflow.origins and not _makes(source, name):
        handing_on.add(source)
        source = _feeder(workflow, source, name)
        source = None if source in handing_on else source
    origin = source and workflow.origins.get((source, name), source)
    workflow.origins |= {(node, name): origin for node in handing_on}
    return origin


def _makes(node: Node, name: str) -> bool:
    """As opposed to handing the field on."""
    if is_entry(node):
        return True
    if node.disabled or node.kind in PASSES_ITEMS:
        return False
    if node.kind == "set":
        return name in assignments(node)
    if node.kind == "crypto":
        return name == node.word("dataPropertyName", "data")
    if node.kind == "extractFromFile" and node.word("operation") == "text":
        return name == node.word("destinationKey", "data")
    return node.kind not in CODE or (name not in ("body", "headers", "query") and name in node.code)


def _value(workflow: Workflow, origin: Node | None, steps: list[str], found: Trace) -> str:
    found.hops += 1
    if origin is None or found.hops > _MOST_HOPS or found.depth >= _DEEPEST:
        return "unknown"
    if is_entry(origin):
        return f"‹{_spelled(steps if origin.kind == 'webhook' else ['body', *steps])}›"
    found.makers += [] if origin.kind == "set" else [origin]
    found.depth += 1
    expanded = _expand(workflow, origin, _script_for(origin, steps[0] if steps else ""), found)
    found.depth -= 1
    whole = _REQUEST.fullmatch(expanded)
    return f"‹{_spelled([*steps_of(f'.{whole[1]}'), *steps[1:]])}›" if whole else expanded


def _script_for(node: Node, name: str) -> str:
    if node.kind == "set":
        return as_script(assignments(node)[name])
    if node.kind == "crypto":
        return "uuid()" if node.word("action") == "generate" else f"digest({as_script(node.word('value'))})"
    if node.kind == "extractFromFile" and node.word("operation") == "text":
        return "rawText"
    return inlined(node.code, (name and defined_in(node.code, name)) or "unknown")


def _spelled(steps: list[str]) -> str:
    """As oncehook's templates write a path."""
    written = [
        f"[{step}]" if step.isdecimal() else f".{step}" if re.fullmatch(r"[A-Za-z_]\w*", step) else f"['{step}']"
        for step in steps
    ]
    return "".join(written).lstrip(".")
