"""Kinds of setting that only the gateway needs: addresses, locations, header values."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self
from urllib.parse import unquote, urlsplit

from oncehook.notation.secrets import Secret
from oncehook.notation.tables import Mistake, Reading, Value, path_from
from oncehook.notation.templates import Template

_LISTEN = re.compile(r"(?:(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]*)):)?([0-9]{1,5})")


@dataclass(frozen=True)
class Listen(Value):
    """Written "127.0.0.1:8470" or "[::]:8470". A port alone means loopback; ":8470" means every address."""

    json_schema: ClassVar[dict[str, Any]] = {"type": ["string", "integer"]}
    host: str
    port: int

    @classmethod
    def read(cls, raw: object, reading: Reading) -> Self:
        match = _LISTEN.fullmatch(str(raw).strip())
        if not match or not 0 < int(match[3]) < 65536:
            raise Mistake(f'"{raw}" is not an address and port', 'Write it as "127.0.0.1:8470" or "0.0.0.0:8470".')
        return cls(match[1] or match[2] or ("127.0.0.1" if match[2] is None else "0.0.0.0"), int(match[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def url(self) -> str:
        """How this machine reaches it."""
        return f"http://{Listen({'0.0.0.0': '127.0.0.1', '::': '::1'}.get(self.host, self.host), self.port)}"


def check_url(url: str, schemes: tuple[str, ...] = ("http", "https")) -> None:
    """The mistake never repeats the URL, which may hold a password."""
    example = f'Write it as "{schemes[0]}://host:port/path".'
    try:
        parts = urlsplit(url)
        parts.port  # noqa: B018 (raises if it is no port)
    except ValueError:
        raise Mistake("this URL's host or port is malformed", example) from None
    if parts.scheme not in schemes:
        raise Mistake(f"this URL must start with {' or '.join(f'{each}://' for each in schemes)}", example)
    if not parts.hostname or re.search(r"[\s{}]", parts.netloc):
        raise Mistake("this URL needs a fixed host, without spaces or {{ }}", example)


def _reads_two_ways(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return True
    return bool("@" in (parts.path or parts.query) or parts.fragment or parts.netloc.count("@") > 1)


class WebAddress(str, Value):
    """An http or https URL without a query."""

    @classmethod
    def read(cls, raw: object, reading: Reading) -> Self:
        check_url(url := str(raw).strip())
        if "?" in url or "#" in url:
            raise Mistake("this URL cannot have a query or fragment", "Remove everything from the ? or # on.")
        return cls(url)


@dataclass(frozen=True)
class Location(Value):
    """A URL or a file, written out or taken from a secret."""

    json_schema: ClassVar[dict[str, Any]] = Secret.json_schema
    text: Secret
    folder: Path
    written_out: bool = True

    @classmethod
    def read(cls, raw: object, reading: Reading) -> Self:
        return cls(Secret.read(raw, reading), reading.folder, isinstance(raw, str))

    def reveal(self) -> str:
        return self.text.reveal().strip()

    def database(self) -> Path | str:
        """The path of an SQLite file, or a PostgreSQL URL."""
        text = self.reveal()
        if "://" not in text:
            return path_from(self.folder, text)
        scheme, _, rest = text.partition("://")
        if scheme.lower() not in ("postgresql", "postgres"):
            raise Mistake("this is neither a file nor a PostgreSQL URL", 'Write "data.db" or "postgresql://...".')
        if _reads_two_ways(text):
            raise Mistake("this URL can be read in two ways", "Write any @ / ? # or % in its password percent-encoded.")
        return f"postgresql://{rest}"

    def secrets(self) -> list[str]:
        """The parts that must not be shown."""
        text = self.reveal()
        if "://" not in text:
            return []
        passwords = re.findall(r"://[^/:@]*:([^/]*)@", text)
        passwords += re.findall(r"(?i)[?&][^=&]*(?:token|secret|password|key|sig)[^=&]*=([^&{]+)", text)
        return [*passwords, *map(unquote, passwords), *([] if self.written_out else [text])]


@dataclass(frozen=True)
class HeaderValue(Value):
    """A template, or a secret with an optional prefix: { env = "TOKEN", prefix = "Bearer " }."""

    json_schema: ClassVar[dict[str, Any]] = {"type": ["string", "object"]}
    template: Template
    secret: Secret | None = None

    @classmethod
    def read(cls, raw: object, reading: Reading) -> Self:
        if not isinstance(raw, dict):
            return cls(Template.read(str(raw) if type(raw) is int else raw, reading))
        secret = Secret.read({name: value for name, value in raw.items() if name != "prefix"}, reading)
        return cls(Template.read(raw.get("prefix", ""), reading), secret)

    def secrets(self) -> list[str]:
        return [self.secret.reveal()] if self.secret else []
