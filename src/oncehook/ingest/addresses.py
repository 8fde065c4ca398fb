"""Who really sent a request that came through proxies."""

import ipaddress
from collections.abc import Sequence

from oncehook.notation.names import Network

Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def client_address(peer: str, forwarded_for: str, proxies: Sequence[Network]) -> str | None:
    """Read X-Forwarded-For from the right, for as long as a trusted proxy is the one that says it."""
    hops = forwarded_for.split(",")
    address = _parse(peer)
    while hops and address and any(address in proxy.range for proxy in proxies):
        address = _parse(hops.pop())
    return str(address) if address else None


def _parse(hop: str) -> Address | None:
    host = hop.strip()
    if host.startswith("["):
        host = host[1:].partition("]")[0]
    elif host.count(":") == 1:
        host = host.partition(":")[0]
    try:
        address = ipaddress.ip_address(host.partition("%")[0])
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
