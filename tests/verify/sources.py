"""Sources and requests for the verification tests."""

import json
from typing import Any

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from msgspec.structs import replace

from oncehook import Event, Rejected, Request
from oncehook.verify import Sender, Verifier, preset_names, sign_for
from oncehook.verify.sender import preset_sender
from tests.verify.keys import ED25519, HEX_KEY, P256, SECRET, WHSEC, private_pem

NOW = 1_800_000_000
URL = "https://shop.example/hooks/in"
TOPIC = "arn:aws:sns:eu-west-1:123456789012:orders"
FORM = {"content-type": "application/x-www-form-urlencoded"}
PLAIN = {"signature": {"header": "X-Signature"}, "key": "{{ body.id }}", "secret": SECRET}
VALUES = {
    "webhook_id": "WH1", "topic_arn": TOPIC, "audience": URL, "service_account": "push@shop.example",
    "endpoint_id": "ep_1", "verify_token": "chosen-by-the-user", "confirmation": "a1b2c3",
}  # fmt: skip
FETCHING = ["google-pubsub", "paypal", "paypal-sandbox", "sns"]
SIGNABLE = [name for name in preset_names() if name not in FETCHING]


def preset_settings(name: str, other_secret: bool = False) -> dict[str, Any]:
    """A preset with a secret that can sign, and every value that it needs."""
    preset = preset_sender(name)
    settings: dict[str, Any] = {"preset": name, "values": {each: VALUES[each] for each in preset.about.needs}}
    if not preset.secret_users:
        return settings
    secret = "another-secret" if other_secret else SECRET
    for signature in preset.signature[:1]:
        if signature.algorithm[0].startswith("ed25519"):
            secret = private_pem(ed25519.Ed25519PrivateKey.generate() if other_secret else ED25519)
        elif signature.algorithm[0].startswith("ecdsa"):
            secret = private_pem(ec.generate_private_key(ec.SECP256R1()) if other_secret else P256)
        elif signature.secret_encoding != "text":
            secret = "abcd1234" if other_secret else HEX_KEY if signature.secret_encoding == "hex" else WHSEC
    return {**settings, "secret": secret}


def table(name: str, settings: dict[str, Any]) -> str:
    """A source as it stands in a config file."""

    def spelled(value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key} = {spelled(each)}" for key, each in value.items()) + "}"
        return json.dumps(value)

    return f"[sources.{name}]\nto = []\n" + "".join(f"{key} = {spelled(each)}\n" for key, each in settings.items())


def verifier(settings: dict[str, Any] = PLAIN, **more: Any) -> Verifier:
    return Verifier(Sender.of({**settings, **more}))


def preset(name: str, **more: Any) -> Verifier:
    return verifier(preset_settings(name), **more)


def post(body: bytes = b'{"id":"e1"}', headers: dict[str, str] | None = None, **more: Any) -> Request:
    return Request(**{"method": "POST", "url": URL, "headers": headers or {}, "body": body, **more})


def signed(
    source: Verifier, body: bytes | None = None, headers: dict[str, str] | None = None, url: str = URL
) -> Request:
    return sign_for(source.sender, body, url=url, now=NOW, headers=headers)


def with_headers(request: Request, headers: dict[str, str]) -> Request:
    return replace(request, headers={**request.headers, **headers})


def events(source: Verifier, body: bytes | None, headers: dict[str, str] | None = None, url: str = URL) -> list[Event]:
    return source.admit(signed(source, body, headers, url), NOW).events


def event(source: Verifier, body: bytes | None, headers: dict[str, str] | None = None, url: str = URL) -> Event:
    [only] = events(source, body, headers, url)
    return only


def refusal(source: Verifier, request: Request, now: float = NOW) -> Rejected:
    with pytest.raises(Rejected) as caught:
        source.admit_blocking(request, now)
    return caught.value
