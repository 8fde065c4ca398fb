"""A [destinations.NAME] table."""

import importlib.util
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from msgspec import Meta

from oncehook.config.values import HeaderValue, Location, check_url
from oncehook.notation.names import header_mistakes, module_and_function
from oncehook.notation.paths import PathTemplate
from oncehook.notation.secrets import Secret
from oncehook.notation.tables import Mistake, Reading, Table, Value, read_text
from oncehook.notation.templates import Condition, Template
from oncehook.notation.units import MINUTE, Duration, Rate
from oncehook.verify.keys import shared_material

Kind = Literal["url", "handler", "sql", "redis"]

DEFAULT_RETRY = [Duration.parse(wait) for wait in "5s 30s 2m 10m 30m 1h 3h 6h 12h 24h 24h".split()]  # noqa: SIM905
OWN_HEADERS = (
    *("idempotency-key", "oncehook-key", "oncehook-type", "oncehook-callback", "oncehook-steps"),
    *("content-length", "transfer-encoding", "connection"),
)
_ONLY_FOR: dict[str, tuple[Kind, ...]] = {
    **dict.fromkeys(("method", "headers", "success_codes", "success_when", "sign_with", "ca_file"), ("url",)),
    **dict.fromkeys(("body", "content_type"), ("url", "redis")),
    **dict.fromkeys(("confirm", "steps"), ("url",)),
    "database": ("sql",),
    "stream": ("redis",),
    "stream_length": ("redis",),
}
_CREDENTIAL_HEADER = re.compile(r"(?i)auth|token|secret|password|cookie|api.?key")


@dataclass(frozen=True)
class HandlerName(Value):
    """Written "module:function", for a module beside the config file or an installed one."""

    module: str
    function: str
    folder: Path
    variables: dict[str, str] = field(repr=False)  # so that the handler sees those of .env too

    @classmethod
    def read(cls, raw: object, reading: Reading) -> Self:
        return cls(*module_and_function(raw), reading.folder, dict(reading.env))

    def exists(self) -> bool:
        """Whether the module can be found, without running it."""
        top = self.module.partition(".")[0]
        importlib.invalidate_caches()
        return bool(PathFinder.find_spec(top, [str(self.folder)]) or importlib.util.find_spec(top))


class Destination(Table, frozen=True, kw_only=True):
    url: Location | None = None
    handler: HandlerName | None = None
    sql: list[Template] | None = None
    redis: Location | None = None

    idempotent: bool = False
    retry: list[Duration] | None = None
    timeout: Duration = Duration(5 * MINUTE)
    concurrency: Annotated[int, Meta(ge=1, le=1000)] = 16
    rate: Rate | None = None
    when: Condition | None = None
    order_by: PathTemplate | None = None
    delay: Duration = Duration(0)
    expire_after: Duration | None = None

    method: Literal["post", "put", "patch", "delete", "get"] | None = None
    headers: dict[str, HeaderValue] | None = None
    body: Template | None = None
    content_type: str | None = None
    success_codes: list[Annotated[int, Meta(ge=200, le=599)]] | None = None
    success_when: Condition | None = None
    sign_with: Secret | None = None
    ca_file: Path | None = None
    confirm: Literal["answer", "callback"] | None = None
    confirm_within: Duration = Duration(60 * MINUTE)
    steps: bool | None = None

    database: Location | None = None
    stream: str | None = None
    stream_length: Annotated[int, Meta(ge=1)] | None = None

    @property
    def kind(self) -> Kind:
        return self._kinds()[0]

    def _kinds(self) -> list[Kind]:
        return [kind for kind in get_args(Kind) if getattr(self, kind) is not None]

    @property
    def exactly_once(self) -> bool:
        return self.sql is not None or self.redis is not None

    @property
    def safe_to_repeat(self) -> bool:
        return self.idempotent or self.exactly_once

    @property
    def safe_after_restore(self) -> bool:
        """Steps make a repeat safe only while the store remembers them."""
        return self.safe_to_repeat and not (self.handler or self.steps)

    @property
    def schedule(self) -> list[Duration]:
        return DEFAULT_RETRY if self.retry is None else self.retry

    def inline_credentials(self) -> list[str]:
        """Header values that are written out in the file and, by their names, are secrets."""
        values = [
            value.template.source
            for name, value in (self.headers or {}).items()
            if _CREDENTIAL_HEADER.search(name) and not value.secret and not value.template.names
        ]
        return [value.rpartition(" ")[2] for value in values]

    def mistakes(self) -> Iterable[Mistake]:
        kinds = self._kinds()
        if len(kinds) > 1:
            yield Mistake(f"this has both {kinds[0]} and {kinds[1]}", "Make them two destinations.", kinds[1])
        for name, allowed in _ONLY_FOR.items():
            if len(kinds) == 1 and getattr(self, name) is not None and kinds[0] not in allowed:
                yield Mistake(f"this has no meaning for a {kinds[0]} destination", "Remove it.", name)
        if self.timeout < 10:
            yield Mistake("no attempt can finish this quickly", 'Choose a time such as "30s".', "timeout")
        if self.expire_after is not None and self.expire_after <= self.delay:
            yield Mistake("every delivery would expire first", "Make it longer than the delay.", "expire_after")
        if self.sql is not None and self.database is None:
            yield Mistake("this is missing", "Name the SQLite file or PostgreSQL URL to run sql on.", "database")
        if self.sql == []:
            yield Mistake("there is no statement", "Add one.", "sql")
        if any(_quotes_a_value(statement.source) for statement in self.sql or ()):
            yield Mistake("a {{ value }} stands inside quotes", "Remove the quotes: values are bound.", "sql")
        if self.redis is not None and not self.stream:
            yield Mistake("this is missing", 'Name the stream to append to, as in stream = "orders".', "stream")
        yield from self._header_mistakes()

    def _header_mistakes(self) -> Iterable[Mistake]:
        seen = set()
        for name in self.headers or ():
            yield from header_mistakes(name, f"headers.{name}")
            if name.lower() in OWN_HEADERS:
                yield Mistake("oncehook sets this header itself", "Remove it.", f"headers.{name}")
            elif name.lower() == "content-type" and self.body:  # values are escaped for content_type alone
                yield Mistake(
                    "with a body, this is a setting", 'Write content_type = "..." instead.', f"headers.{name}"
                )
            elif name.lower() in seen:
                yield Mistake("this header is set twice", "Keep one.", f"headers.{name}")
            seen.add(name.lower())

    def mistakes_outside(self) -> Iterable[Mistake]:
        """Faults that show only with the secrets, files and packages at hand."""
        checks = {
            "url": self._check_url,
            "handler": self._check_handler,
            "database": self._check_database,
            "redis": self._check_redis,
            "headers": self._check_header_secrets,
            "sign_with": self.signing_key,
            "ca_file": self._check_ca_file,
        }
        for name, check in checks.items():
            try:
                if getattr(self, name) is not None:
                    check()
            except Mistake as mistake:
                yield mistake.under(name)

    def _check_url(self) -> None:
        assert self.url
        check_url(self.url.reveal())
        Template(self.url.reveal())

    def _check_handler(self) -> None:
        assert self.handler
        if not self.handler.exists():
            raise Mistake(f"there is no module {self.handler.module}", "Put its file beside the config, or install it.")

    def _check_database(self) -> None:
        assert self.database
        database = self.database.database()
        if isinstance(database, str):
            require_extra("asyncpg", "postgres")
        elif not database.is_file():
            raise Mistake(f"there is no file {database}", "Create the database and its tables first.")

    def _check_redis(self) -> None:
        assert self.redis
        check_url(self.redis.reveal(), ("redis", "rediss"))
        require_extra("redis", "redis")

    def _check_header_secrets(self) -> None:
        for name, value in (self.headers or {}).items():
            if not all(secret.strip().isprintable() for secret in value.secrets()):
                raise Mistake("the secret has a line break or control character", "A header cannot carry it.", name)

    def _check_ca_file(self) -> None:
        assert self.ca_file
        if "-----BEGIN CERTIFICATE-----" not in read_text(self.ca_file):
            raise Mistake(f"{self.ca_file} holds no PEM certificate", "Export the authority's certificate as PEM.")

    def signing_key(self) -> bytes:
        """The key behind a Standard Webhooks secret."""
        assert self.sign_with
        try:
            return shared_material(self.sign_with.reveal(), "whsec_", "base64")
        except ValueError:
            fix = "Make one with: echo whsec_$(openssl rand -base64 32)"
            raise Mistake("a Standard Webhooks secret is whsec_ followed by base64", fix) from None


def require_extra(module: str, extra: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise Mistake(f"this needs the {extra} extra", f"In oncehook's folder, run: .venv/bin/pip install '.[{extra}]'")


def _quotes_a_value(statement: str) -> bool:
    bare = re.sub(r"(?s)\{%.*?%\}", "", re.sub(r"(?s)\{\{.*?\}\}", "\0", statement))
    tokens = re.findall(r"""(?s)'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/""", bare)
    return any("\0" in token for token in tokens)
