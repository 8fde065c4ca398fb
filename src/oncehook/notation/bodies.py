"""What templates see of a sender's body and query."""

import gzip
import hashlib
import io
import json
import re
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote_to_bytes

import msgspec

from oncehook.notation.units import KB, MB

FORM = "application/x-www-form-urlencoded"
GZIP_MAGIC = b"\x1f\x8b"
MOST_INFLATED = 25 * MB
MOST_FIELDS = 10_000
MOST_PARTS = 1000
QUICK_TO_PARSE = 8 * KB
NOT_JSON: Any = object()
_MARKS = b",[{%\\"  # each may start a value or an escape
_QUICK_MARKS = 500
_PERCENT = ord("%")
_PLAINLY_A_FORM = re.compile(rb"[\w.%+\[\]-]+=[!-~]*")
_FIRST_BOUNDARY = re.compile(rb"(?:\r\n)?--([ -~]{1,200})\r\n(?i:content-)")


class OverLimit(Exception):
    """Raised only to a caller that gave a limit."""

    def __init__(self, limit: int) -> None:
        self.limit = limit


class Number(float):
    """A JSON number with a fraction or an exponent. `text` is as written: to a signature, 100.00 is not 100.0."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text

    def __reduce__(self) -> tuple[type["Number"], tuple[str]]:
        return Number, (self.text,)


def _as_written(number: Number) -> msgspec.Raw:
    return msgspec.Raw(number.text)


_decode = msgspec.json.Decoder(float_hook=Number).decode
_encode = msgspec.json.Encoder(enc_hook=_as_written).encode
_encode_sorted = msgspec.json.Encoder(enc_hook=_as_written, order="sorted").encode


def parse_body(body: bytes, headers: Mapping[str, str]) -> Any:
    """The JSON in a body whatever its Content-Type says, else its form, else None. Never raises."""
    return parse_content(inflate(body), headers)[0]


def parse_content(content: bytes, headers: Mapping[str, str], limit: int | None = None) -> tuple[Any, bool]:
    """What an inflated body holds, and whether it is a form. Attached files do not count towards `limit`."""
    if limit and (len(content) > limit or sum(map(content.count, _MARKS)) > _dense_share(limit)):
        if not multipart_boundary(content):
            raise OverLimit(limit)
    elif (parsed := parse_json(content)) is not NOT_JSON:
        return parsed, False
    fields = parse_form(content, headers, limit)
    return fields, fields is not None


def slow_to_parse(content: bytes) -> bool:
    """Whether a body or a query could take over a millisecond or so, were it crafted to."""
    return len(content) > QUICK_TO_PARSE or len(content) - len(content.translate(None, _MARKS + b"&\n")) > _QUICK_MARKS


def _dense_share(limit: int) -> int:
    """A large limit is meant for long text, which is quick to read. What is slow to read gets a part of it."""
    return max(min(limit, 256 * KB), limit // 8)


def inflate(body: bytes, limit: int | None = None) -> bytes:
    """What a gzip body holds. Any other body, and one that is cut off or over the cap, comes back as it is."""
    # The bytes decide, not Content-Encoding: no signature covers that header, and it must not change an event's key.
    if not body.startswith(GZIP_MAGIC):
        return body
    if limit and len(body) > _dense_share(limit):
        raise OverLimit(limit)
    try:
        content = gzip.GzipFile(fileobj=io.BytesIO(body)).read(min(limit or MOST_INFLATED, MOST_INFLATED) + 1)
    except (OSError, EOFError, zlib.error):
        return body
    if limit and len(content) > limit:
        raise OverLimit(limit)
    return content if len(content) <= MOST_INFLATED else body


def parse_json(content: bytes | str) -> Any:
    """The value, or NOT_JSON."""
    try:
        return _decode(content)
    except (ValueError, RecursionError):
        pass
    try:
        # msgspec is faster, but refuses a BOM, lone surrogates and NaN, all of which senders do send.
        return json.loads(content, parse_float=Number, parse_int=_integer, parse_constant=Number)
    except (ValueError, RecursionError):
        return NOT_JSON


def _integer(digits: str) -> int | Number:
    return int(digits) if len(digits) <= 4300 else Number(digits)  # Python refuses to convert more


def parse_form(content: bytes, headers: Mapping[str, str], limit: int | None = None) -> dict[str, Any] | None:
    """A form's fields, or None if this is no form. A repeated field gives a list."""
    if boundary := multipart_boundary(content):
        try:
            return _grouped(list(_parts(content, boundary, limit))) or None
        except ValueError:
            return None
    form = content.removeprefix(BOM_UTF8).strip()  # what an editor adds; white space in a value is escaped
    if FORM not in headers.get("content-type", "").lower() and not _PLAINLY_A_FORM.fullmatch(form):
        return None
    return _fields(form) or None


def multipart_boundary(content: bytes) -> str | None:
    """It is taken from the body, since no signature covers Content-Type."""
    found = _FIRST_BOUNDARY.match(content)
    return found[1].decode() if found else None


def _parts(content: bytes, boundary: str, limit: int | None) -> Iterator[tuple[str, Any]]:
    """Each text field as text, and each file as a description. Raises ValueError."""
    from multipart import MultipartSegment, PushMultipartParser  # type: ignore[import-untyped]

    head_size, size, data = 0, 0, b""
    # Latin-1 takes any bytes, so that a file's oddly encoded name does not cost the form its fields.
    with PushMultipartParser(boundary, max_segment_count=MOST_PARTS, header_charset="latin-1") as parser:
        for found in parser.parse(content):
            if isinstance(found, MultipartSegment):
                part, data = found, b""
                head_size += sum(len(name) + len(value) for name, value in part.headerlist)
            elif found is not None:
                data += found
                size += len(found) if part.filename is None else 0
            elif part.filename is None:
                yield _text((part.name or "").encode("latin-1")), _text(data)
            else:
                file: dict[str, Any] = {
                    "filename": _text(part.filename.encode("latin-1")),
                    "content_type": part.content_type,
                }
                file |= {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
                yield _text((part.name or "").encode("latin-1")), file
            if limit and (size > limit or head_size > _dense_share(limit)):
                raise OverLimit(limit)


def _text(data: bytes) -> str:
    """Bytes that are not UTF-8 are kept, so that ids stay distinct and signatures over them still match."""
    return data.decode("utf-8", "surrogateescape")


def parse_query(query: str) -> dict[str, str]:
    """A query's parameters. Repeated ones are joined with commas, so that no copy can hide behind another."""
    fields = _fields(query.encode("utf-8", "surrogateescape"))
    return {name: ",".join(value) if isinstance(value, list) else value for name, value in fields.items()}


def _fields(form: bytes) -> dict[str, Any]:
    # parse_qsl takes twice the time, and 80 times a form's size in memory if raw and escaped bytes alternate.
    if form.count(b"&") >= MOST_FIELDS:
        return {}
    pairs = [pair.partition(b"=") for pair in form.replace(b"+", b" ").split(b"&") if pair]
    return _grouped([(_unescaped(name), _unescaped(value)) for name, _, value in pairs])


def _unescaped(data: bytes) -> str:
    return _text(unquote_to_bytes(data) if _PERCENT in data else data)


def _grouped(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = dict(pairs)
    if len(fields) == len(pairs):
        return fields
    repeats: dict[str, list[Any]] = {}
    for name, value in pairs:
        repeats.setdefault(name, []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in repeats.items()}


def dump_json(value: Any, *, sort: bool = False) -> bytes:
    """Write a parsed body out again, every number with its digits as sent. May raise RecursionError."""
    try:
        return _encode_sorted(value) if sort else _encode(value)
    except UnicodeEncodeError:
        return _escaped(value, sort).encode()


def _escaped(value: Any, sort: bool) -> str:
    # Only `json` can write a lone surrogate, and it cannot write a number as it was sent.
    if isinstance(value, dict):
        names = sorted(value) if sort else value
        return "{" + ",".join(f"{json.dumps(name)}:{_escaped(value[name], sort)}" for name in names) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_escaped(item, sort) for item in value) + "]"
    return value.text if isinstance(value, Number) else json.dumps(value)
