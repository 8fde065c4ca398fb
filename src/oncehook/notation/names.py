"""Addresses and names that the settings of sources and of the gateway share."""

import ipaddress
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from oncehook.notation.tables import Mistake, Reading, Value

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


@dataclass(frozen=True)
class Network(Value):
    """An address or a range: "192.0.2.7", "2001:db8::/32"."""

    range: ipaddress.IPv4Network | ipaddress.IPv6Network

    @classmethod
    def read(cls, raw: object, reading: Reading) -> Self:
        try:
            return cls(ipaddress.ip_network(str(raw).strip(), strict=False))
        except ValueError:
            raise Mistake(f'"{raw}" is not an IP address or range', 'Write "192.0.2.7" or "10.0.0.0/8".') from None


def header_mistakes(name: str, place: str) -> Iterator[Mistake]:
    # The text is not repeated: it is often a whole header line, token and all.
    if not _HEADER_NAME.fullmatch(name):
        yield Mistake("this is not a header's name", 'Write the name alone, as in "X-Signature".', place)


def module_and_function(raw: object) -> tuple[str, str]:
    module, _, function = (part.strip() for part in str(raw).partition(":"))
    module = module.removesuffix(".py")
    if not all(name.isidentifier() for name in (*module.split("."), function)):
        raise Mistake(f'"{raw}" does not name a function', 'Write "billing:handle" for handle() in billing.py.')
    return module, function
