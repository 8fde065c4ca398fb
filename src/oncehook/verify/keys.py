"""Turning a configured secret into something that verifies and signs."""

import base64
import binascii
import hashlib
import hmac
from collections.abc import Callable, Sequence
from typing import Protocol

from oncehook.verify.settings import Signature, is_public

_PUBLIC_MARKS = ("-----BEGIN", "whpk_", "whsk_")


class Key(Protocol):
    """One secret under one algorithm."""

    material: bytes

    def verifies(self, message: bytes, signatures: Sequence[bytes]) -> bool: ...

    def sign(self, message: bytes) -> bytes: ...


class SharedKey:
    """An HMAC key, or the secret that a sender mixes into a plain hash."""

    def __init__(self, material: bytes, algorithm: str) -> None:
        self.material = material
        name = algorithm.removeprefix("hmac-").replace("-", "_")
        # Keyed once, and copied for each message.
        self._start = (hmac.new(material, digestmod=name) if algorithm.startswith("hmac-") else hashlib.new(name)).copy

    def sign(self, message: bytes) -> bytes:
        state = self._start()
        state.update(message)
        return state.digest()

    def verifies(self, message: bytes, signatures: Sequence[bytes]) -> bool:
        right = self.sign(message)
        for signature in signatures:  # noqa: SIM110 (a generator costs more than the comparison)
            if hmac.compare_digest(right, signature):
                return True
        return False


def from_base64(text: str) -> bytes:
    """Strict about the alphabet, lenient about padding. Raises ValueError."""
    return binascii.a2b_base64(text + "=" * (-len(text) % 4), strict_mode=True)


DECODERS: dict[str, Callable[[str], bytes]] = {
    "text": lambda text: text.encode("utf-8", "surrogateescape"),
    "hex": bytes.fromhex,
    "base64": from_base64,
    "base64url": lambda text: from_base64(text.replace("-", "+").replace("_", "/")),
}
ENCODERS: dict[str, Callable[[bytes], str]] = {
    "hex": bytes.hex,
    "base64": lambda data: base64.b64encode(data).decode(),
    "base64url": lambda data: base64.urlsafe_b64encode(data).decode().rstrip("="),
}


def load_keys(secret: str, signature: Signature) -> list[Key]:
    """The secret under each of a signature's algorithms. Raises ValueError, saying what it should be."""
    if is_public(signature.algorithm[0]):
        from oncehook.verify.public_keys import read_key, under_algorithms

        return under_algorithms(
            read_key(secret, signature.secret_prefix, signature.secret_encoding), signature.algorithm
        )
    material = shared_material(secret, signature.secret_prefix, signature.secret_encoding)
    return [SharedKey(material, algorithm) for algorithm in signature.algorithm]


def shared_material(secret: str, prefix: str = "", encoding: str = "text") -> bytes:
    if secret.lstrip().startswith(_PUBLIC_MARKS):
        raise ValueError("half of a key pair, and this check needs a shared secret")
    try:
        material = DECODERS[encoding]((secret if encoding == "text" else secret.strip()).removeprefix(prefix))
    except ValueError:
        raise ValueError(f"not valid {encoding}") from None
    if not material:
        raise ValueError("empty after its prefix")
    return material
