"""Reading a script that joins values and fixed text."""

import ast
import re

_LITERAL = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""


def terms_of(script: str) -> list[str]:
    """The parts of a concatenation, written with + or between backticks."""

    def as_sum(quoted: re.Match[str]) -> str:
        parts = re.split(r"\$\{([^{}]*)\}", quoted[1])
        return " + ".join(part if number % 2 else repr(part) for number, part in enumerate(parts) if part)

    plain = re.sub(r"`([^`]*)`", as_sum, script)
    return [term.strip() for term in re.findall(rf"(?:{_LITERAL}|[^+])+", plain) if term.strip()]


def text_of(term: str) -> str | None:
    """Of a term that is fixed text, and means the same in a template."""
    if not re.fullmatch(_LITERAL, term) or not term.isprintable() or re.search(r"[{}]|\\[^n]", term):
        return None
    return str(ast.literal_eval(term))
