"""Checks of who is calling: address, Basic and tokens."""

import base64
import ipaddress

from oncehook.model import Rejected
from oncehook.notation.names import Network
from oncehook.notation.paths import scalar_text
from oncehook.verify.incoming import Incoming, as_sent, quoted
from oncehook.verify.settings import Basic, Token
from oncehook.verify.signatures import Absent, Mismatch, each_item
from oncehook.verify.templates import same_text


def unauthorized(reason: str) -> Rejected:
    return Rejected(reason, message="unauthorized")


class Forbidden(Rejected):
    def __init__(self, reason: str) -> None:
        super().__init__(reason, message="forbidden", status=403)


def check_address(address: str | None, allowed: list[Network]) -> None:
    try:
        client = ipaddress.ip_address(address or "")
    except ValueError:
        raise Forbidden(f"the client's address is unknown ({quoted(address)})") from None
    client = getattr(client, "ipv4_mapped", None) or client
    if not any(client in network.range for network in allowed):
        raise Forbidden(f"{client} is not among the allowed addresses")


class TokenCheck:
    """Passes a request that carries one of the secrets as it is."""

    def __init__(self, token: Token, secrets: list[str]) -> None:
        self.token, self._place = token, token.place
        self.tokens = [each.strip() for each in secrets]
        if token.header:
            self.tokens = [as_sent(each).decode("latin-1") for each in self.tokens]
        elif token.query:  # pasted into a URL as it is, a + arrives as a space
            self.tokens += [each.replace("+", " ") for each in self.tokens if "+" in each]

    @classmethod
    def basic(cls, basic: Basic, passwords: list[str]) -> "TokenCheck":
        pairs = [base64.b64encode(as_sent(f"{basic.user}:{each}")).decode() for each in passwords]
        return cls(Token(header="Authorization", prefix="Basic "), pairs)

    def check(self, incoming: Incoming, now: float) -> None:
        for _ in each_item(incoming, self.token.each) if self.token.each else (None,):
            self._check_one(scalar_text(self._place.find(incoming)))

    def _check_one(self, value: str | None) -> None:
        prefix, where = self.token.prefix, self.token.where
        if not value:
            raise Absent(f"{where} is missing", message="unauthorized")
        if value[: len(prefix)].lower() != prefix.lower():
            raise unauthorized(f'{where} does not start with "{prefix}"')
        given = value[len(prefix) :].strip()
        if not any(same_text(given, token) for token in self.tokens):
            raise Mismatch(f"the credentials in {where} do not match", message="unauthorized")
