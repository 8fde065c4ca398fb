"""The [server] table."""

from collections.abc import Iterable
from typing import Any, Literal

from oncehook.config.values import Listen, Location, WebAddress
from oncehook.notation.names import Network
from oncehook.notation.secrets import Secret
from oncehook.notation.tables import Mistake, Reading, Table
from oncehook.notation.units import DAY, MB, Duration, Size

LARGEST_BODY = 500 * MB  # both databases stop at 1 GB a value


class Server(Table, frozen=True, kw_only=True):
    store: Location
    listen: Listen = Listen("127.0.0.1", 8470)
    admin_listen: Listen = Listen("127.0.0.1", 8471)
    public_url: WebAddress | None = None
    admin_url: WebAddress | None = None
    callback_url: WebAddress | None = None
    steps_token: Secret | None = None
    role: Literal["all", "intake", "delivery"] = "all"
    trusted_proxies: list[Network] = []
    max_body: Size = Size(25 * MB)
    max_waiting: Size = Size(256 * MB)
    keep_bodies: Duration = Duration(30 * DAY)
    keep_keys: Duration = Duration(90 * DAY)
    log_format: Literal["text", "json"] = "text"
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @classmethod
    def expand(cls, raw: dict[str, Any], reading: Reading) -> dict[str, Any]:
        """ONCEHOOK_LISTEN and its like win over the file."""
        table = {"store": "oncehook.db", **raw}
        for name in cls.__struct_fields__:
            variable = f"ONCEHOOK_{name.upper()}"
            if value := reading.env.get(variable, "").strip():
                secret = {"env": variable}
                special = {"store": secret, "steps_token": secret, "trusted_proxies": value.replace(",", " ").split()}
                table[name] = special.get(name, value)
        return table

    def mistakes(self) -> Iterable[Mistake]:
        if self.listen.port == self.admin_listen.port and self.listen.host == self.admin_listen.host:
            yield Mistake("this is the public address too", "Give the admin side a port of its own.", "admin_listen")
        if not self.keep_keys:
            yield Mistake("keys that expire at once stop no duplicate", 'Use the default, "90d".', "keep_keys")
        yield from self.body_limit_mistakes(self.max_body, "max_body")

    def body_limit_mistakes(self, max_body: int, place: str) -> Iterable[Mistake]:
        if max_body > LARGEST_BODY:
            yield Mistake("the store cannot hold a body this large", 'Choose at most "500MB".', place)
        elif max_body > self.max_waiting:
            yield Mistake("this is more than server.max_waiting", "Raise that as well.", place)

    @property
    def workflow_url(self) -> str:
        """Where workflows reach oncehook to report back and to claim steps."""
        return (self.callback_url or self.base_url).rstrip("/")

    @property
    def base_url(self) -> str:
        """What senders put before a source's path."""
        return (self.public_url or self.listen.url).rstrip("/")
