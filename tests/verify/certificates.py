"""A sender's HTTPS host on loopback, and the certificates that go with it."""

import ipaddress
import json
import ssl
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.serialization import Encoding

from tests.verify.keys import P256, b64, private_pem
from tests.verify.sources import TOPIC

RSA = rsa.generate_private_key(65537, 2048)


def certificate(key: Any, name: str, *extensions: Any, until: int = 2100) -> bytes:
    """Issued by the test authority, whose key is P256."""
    subject, issuer = (x509.Name.from_rfc4514_string(f"CN={each}") for each in (name, "authority"))
    builder = x509.CertificateBuilder(
        issuer, subject, key.public_key(), x509.random_serial_number(),
        datetime(2000, 1, 1, tzinfo=UTC), datetime(until, 1, 1, tzinfo=UTC),
    )  # fmt: skip
    for extension in extensions:
        builder = builder.add_extension(extension, critical=False)
    return builder.sign(P256, hashes.SHA256()).public_bytes(Encoding.PEM)


class SenderHost(ThreadingHTTPServer):
    """Serves `pages`, each a status and content. It holds its answers back while `gate` is closed."""

    def __init__(self, folder: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.ca_file, own = folder / "authority.pem", folder / "host.pem"
        self.ca_file.write_bytes(certificate(P256, "authority", x509.BasicConstraints(True, None)))
        loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
        own.write_bytes(certificate(RSA, "host", loopback) + private_pem(RSA).encode())
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(own)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"https://127.0.0.1:{self.server_port}/"
        self.settings = {"fetch_from": self.url, "ca_file": str(self.ca_file)}
        self.pages = {"/cert.pem": (200, certificate(RSA, "signer")), "/?Token=t0": (200, b"<confirmed/>")}
        self.asked: list[str] = []
        self.gate = threading.Event()
        self.gate.set()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Clients hang up on purpose here."""

    def sns_body(self, kind: str = "Notification", digest: Any = hashes.SHA256, **changes: str) -> bytes:
        fields = {
            "Message": "Zoë\n2",
            "MessageId": "m1",
            "Timestamp": "2027-01-15T08:00:00Z",
            "TopicArn": TOPIC,
            "Type": kind,
        }
        if kind == "SubscriptionConfirmation":
            fields |= {"SubscribeURL": f"{self.url}?Token=t0", "Token": "t0"}
        url = changes.pop("SigningCertURL", f"{self.url}cert.pem")
        fields |= changes
        text = "".join(f"{name}\n{fields[name]}\n" for name in sorted(fields))
        signature = b64(RSA.sign(text.encode(), padding.PKCS1v15(), digest()))
        return json.dumps({"Subject": None, **fields, "Signature": signature, "SigningCertURL": url}).encode()


class _Handler(BaseHTTPRequestHandler):
    server: SenderHost

    def do_GET(self) -> None:
        self.server.asked.append(self.path)
        self.server.gate.wait(30)
        status, content = self.server.pages.get(self.path, (404, b""))
        self.send_response(status)
        self.send_header("Location", "/cert.pem")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, format: str, *args: Any) -> None:
        pass
