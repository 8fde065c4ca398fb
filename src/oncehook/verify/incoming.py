"""A request while it is being judged."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote_plus

from oncehook.model import Rejected, Request
from oncehook.notation.bodies import (
    FORM,
    GZIP_MAGIC,
    QUICK_TO_PARSE,
    OverLimit,
    inflate,
    multipart_boundary,
    parse_content,
    slow_to_parse,
)
from oncehook.notation.paths import UNPARSED, Scope
from oncehook.notation.units import KB

_LONGEST_LABEL = KB
_FORM_NAME = re.compile(r"&([\w%+. -]++)[=\[]", re.ASCII)


class Costly(Exception):
    """Raised only to a caller in a hurry: a stranger may have sent the request, and finding out could take long."""


class TooLarge(Rejected):
    def __init__(self, limit: int) -> None:
        reason = f"its check is inside the body, which is too large or dense for max_unverified ({limit:,} bytes)"
        super().__init__(reason, message="too large", status=413)


class Incoming(Scope):
    """Parses the body only when asked, so that most forged requests cost one hash and no more."""

    __slots__ = ("content", "hurried", "is_form", "limit", "request")
    content: bytes  # the body, inflated; set by `parsed`
    is_form: bool  # likewise

    def __init__(
        self,
        request: Request,
        headers: Mapping[str, str],
        values: Mapping[str, str],
        limit: int | None = None,
        hurried: bool = False,
    ) -> None:
        self.request = request
        self.headers = headers
        self.raw_query = request.url.partition("?")[2]
        self.values = values
        self.limit = limit  # on what is parsed or inflated, for as long as a stranger may have sent it
        self.hurried = hurried
        self.body = UNPARSED
        self._query = self.item = self.digest = None

    def parsed(self) -> Any:
        if self.body is UNPARSED:
            body = self.request.body
            self.content = content = self.inflated(body) if body[:2] == GZIP_MAGIC else body
            if self.limit:
                self._parse_for_check(content, self.limit)
            else:
                self.body, self.is_form = parse_content(content, self.headers)
        return self.body

    def inflated(self, data: bytes) -> bytes:
        try:
            return inflate(data, min(self.limit, QUICK_TO_PARSE) if self.limit and self.hurried else self.limit)
        except OverLimit as over:
            raise (Costly() if self.hurried else TooLarge(over.limit)) from None

    def assume(self, parsed: Any, is_form: bool) -> None:
        """Take the body as already parsed."""
        self.body, self.content, self.is_form = parsed, self.request.body, is_form

    def _parse_for_check(self, content: bytes, limit: int) -> None:
        """A destination goes by Content-Type, which nobody signs. It must not read other fields than were checked."""
        if self.hurried and slow_to_parse(content):
            raise Costly
        label, sent = self.headers.get("content-type", ""), self.request.body
        if (boundary := multipart_boundary(content)) and not _names_boundary(label, boundary):
            raise Rejected("the body is multipart, and Content-Type does not name its boundary")
        try:
            fields, is_form = parse_content(content, self.headers, limit)
        except OverLimit:
            raise TooLarge(limit) from None
        # The label alone is no ground for refusal: some senders do call their JSON a form.
        if FORM in label.lower() and isinstance(fields, dict) and (content is not sent or not is_form):
            for name in set(_FORM_NAME.findall(sent.decode("latin-1"))):
                if unquote_plus(name).partition("[")[0].strip() in fields:
                    raise Rejected(f"Content-Type calls the body a form, and as a form it has another {quoted(name)}")
        self.body, self.is_form = fields, is_form


def _names_boundary(label: str, boundary: str) -> bool:
    from multipart import parse_options_header  # type: ignore[import-untyped]

    if len(label) > _LONGEST_LABEL or label.lower().count("boundary=") > 1:
        return False
    kind, options = parse_options_header(label)
    return bool(kind.startswith("multipart/") and options.get("boundary") == boundary)


def as_sent(text: str) -> bytes:
    """The bytes behind text from a URL or a body. Raises UnicodeError for a lone surrogate, which has none."""
    return text.encode("utf-8", "surrogateescape")


def quoted(text: object, longest: int = 80) -> str:
    """A sender's text, made short and safe for a log line or a terminal."""
    whole = str(text)
    return repr(whole[:longest]) + ("..." if len(whole) > longest else "")
