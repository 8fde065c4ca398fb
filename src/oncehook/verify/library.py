"""`oncehook.verify` and `oncehook.sign`: the gateway's checks, for use in any Python program."""

import os
import time
from collections.abc import Mapping
from typing import Any

from oncehook.model import Event, Request
from oncehook.verify.sender import Sender
from oncehook.verify.signing import sign_for
from oncehook.verify.verifier import Verifier

Secrets = str | list[str] | tuple[str, ...] | dict[str, str] | None
MOST_REMEMBERED = 256
_verifiers: dict[object, Verifier] = {}


def verify(
    preset: str | None, secret: Secrets, request: Request, now: float | None = None, **settings: Any
) -> list[Event]:
    """The events in a request, or none for a handshake. Raises Rejected if it fails its checks.

    `now` is in Unix seconds. `settings` are those of a source in a config file, and go over the preset's.
    """
    identity = (preset, secret) if type(secret) is str and not settings else repr((preset, secret, settings))
    verifier = _verifiers.get(identity)
    if verifier is None:
        if len(_verifiers) >= MOST_REMEMBERED:
            _verifiers.clear()
        verifier = _verifiers[identity] = Verifier(_sender(preset, secret, settings), deferred="fingerprint")
    if type(request.body) is not bytes:
        raise TypeError("request.body must be the bytes as they arrived, not text or parsed JSON")
    method, headers = request.method.upper(), _lower_case(request.headers)
    request = Request(method=method, url=request.url, headers=headers, body=request.body, address=request.address)
    return verifier.admit_blocking(request, time.time() if now is None else now).events


def sign(
    preset: str | None,
    secret: Secrets,
    body: bytes | str | None = None,
    *,
    url: str = "https://example.com/hooks/test",
    now: float | None = None,
    headers: Mapping[str, str] | None = None,
    **settings: Any,
) -> Request:
    """A request as the sender would make it. With no body it is the preset's sample, with a new id each time."""
    content = body.encode() if isinstance(body, str) else body
    sender = _sender(preset, secret, settings)
    return sign_for(sender, content, url=url, now=time.time() if now is None else now, headers=headers)


def _sender(preset: str | None, secret: Secrets, settings: dict[str, Any]) -> Sender:
    given = {"preset": preset, "secret": list(secret) if isinstance(secret, tuple) else secret}
    return Sender.of({name: value for name, value in given.items() if value is not None} | settings, os.environ)


def _lower_case(headers: Mapping[str, str]) -> dict[str, str]:
    lowered: dict[str, str] = {}
    for name, value in headers.items():
        name = name.lower()
        lowered[name] = f"{lowered[name]}, {value}" if name in lowered else value
    return lowered
