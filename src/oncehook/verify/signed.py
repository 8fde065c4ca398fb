"""The `signs` setting: which bytes a sender signs, written as "{timestamp}.{body}"."""

import base64
import hashlib
import re
import zlib
from collections.abc import Callable
from typing import Self
from urllib.parse import urlsplit

from oncehook.model import Rejected
from oncehook.notation.paths import FieldPath, scalar_text
from oncehook.notation.tables import Mistake, Reading, Value, as_text, suggest
from oncehook.verify.incoming import Incoming, as_sent

Piece = Callable[[Incoming, bytes, bytes], bytes]
"""Takes the request, its timestamp and the secret."""

_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_ROOTS = ("body", "headers", "query", "item", "values")
_WHOLE: dict[str, Piece] = {
    "body": lambda incoming, stamp, secret: incoming.request.body,
    "timestamp": lambda incoming, stamp, secret: stamp,
    "secret": lambda incoming, stamp, secret: secret,
    "method": lambda incoming, stamp, secret: as_sent(incoming.request.method),
    "url": lambda incoming, stamp, secret: as_sent(incoming.request.url),
    "path": lambda incoming, stamp, secret: as_sent(urlsplit(incoming.request.url).path),
    "query": lambda incoming, stamp, secret: as_sent(incoming.raw_query),
}
_BODY, _TIMESTAMP = _WHOLE["body"], _WHOLE["timestamp"]
_FILTERS: dict[str, Callable[[bytes], bytes]] = {
    "base64": base64.b64encode,
    "crc32": lambda data: b"%d" % zlib.crc32(data),
    "hex": lambda data: data.hex().encode(),
    "inflated": lambda data: data,  # done by the request, which knows its limit
    "lower": bytes.lower,
    "md5": lambda data: hashlib.md5(data).digest(),
    "optional": lambda data: data,
    "plus": lambda data: data.replace(b" ", b"+"),  # base64 that came in a form unescaped
    "sha256": lambda data: hashlib.sha256(data).digest(),
    "sha512": lambda data: hashlib.sha512(data).digest(),
    "shortest": lambda number: number.rstrip(b"0").rstrip(b".") if b"." in number else number,
}


class Signed(Value):
    def __init__(self, text: str) -> None:
        self.text = text
        self.wholes: set[str] = set()
        self.paths: list[FieldPath] = []
        self._pieces: list[bytes | Piece] = []
        for n, piece in enumerate(_PLACEHOLDER.split(text)):
            if n % 2:
                self._pieces.append(self._compile(piece))
            elif "{" in piece or "}" in piece:
                raise Mistake(f'"{text}" has a stray brace', 'Here braces are single, as in "{timestamp}.{body}".')
            elif piece:
                self._pieces.append(piece.encode())
        if not (self.wholes - {"secret"} or any(path.root != "values" for path in self.paths)):
            raise Mistake(f'"{text}" signs nothing of the request', 'Name what is signed, as in "{timestamp}.{body}".')

    @classmethod
    def read(cls, raw: object, reading: Reading) -> Self:
        return cls(as_text(raw))

    def message(self, incoming: Incoming, stamp: bytes, secret: bytes) -> bytes:
        message = b""
        for piece in self._pieces:
            # The two that nearly every sender signs are spared a call.
            if piece is _BODY:
                message += incoming.request.body
            elif piece is _TIMESTAMP:
                message += stamp
            else:
                message += piece if type(piece) is bytes else piece(incoming, stamp, secret)  # type: ignore[operator]
        return message

    def _compile(self, placeholder: str) -> Piece:
        name, *filters = (word.strip() for word in placeholder.split("|"))
        if name in _WHOLE:
            self.wholes.add(name)
            piece = _WHOLE[name]
        elif name.isidentifier():
            raise Mistake(f"{{{name}}} is nothing that can be signed", suggest(name, _WHOLE))
        else:
            self.paths.append(FieldPath.parse(name, _ROOTS))
            piece = _field(self.paths[-1], "optional" in filters)
        for each in filters:
            if each not in _FILTERS:
                raise Mistake(f'there is no filter "{each}"', suggest(each, _FILTERS))
            piece = _inflated(piece) if each == "inflated" else _filtered(piece, _FILTERS[each])
        return piece

    def __str__(self) -> str:
        return self.text

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self.text,)


def _field(path: FieldPath, optional: bool) -> Piece:
    charset = "latin-1" if path.root == "headers" else "utf-8"

    def piece(incoming: Incoming, stamp: bytes, secret: bytes) -> bytes:
        value = path.find(incoming)
        text = value if type(value) is str else "" if value is None and optional else scalar_text(value)
        if text is None:
            raise Rejected(f"{path} is signed, but is {'missing' if value is None else 'not a single value'}")
        return text.encode(charset, "surrogateescape")

    return piece


def _inflated(piece: Piece) -> Piece:
    return lambda incoming, stamp, secret: incoming.inflated(piece(incoming, stamp, secret))


def _filtered(piece: Piece, change: Callable[[bytes], bytes]) -> Piece:
    return lambda incoming, stamp, secret: change(piece(incoming, stamp, secret))
