"""The settings of a source that say how to verify its requests and tell its events apart."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from msgspec import field

from oncehook.model import Problem
from oncehook.notation.names import Network
from oncehook.notation.paths import FieldPath
from oncehook.notation.secrets import Secret
from oncehook.notation.tables import Mistake, Reading, Table, read_table
from oncehook.notation.units import KB, Duration, Size
from oncehook.verify.batches import Split
from oncehook.verify.catalog import with_preset
from oncehook.verify.custom import FunctionName
from oncehook.verify.settings import About, Auth, Handshake, Replies, Sample, Signature, https_folder_mistakes
from oncehook.verify.templates import Conditions, Fixed, KeyTemplate, TypeTemplate

_ADD_SECRET = 'Add secret = { env = "NAME" }.'


class Sender(Table, frozen=True, kw_only=True):
    preset: str | None = None
    secret: list[Secret] = []
    values: dict[str, str | Secret] = {}
    methods: list[str] = field(name="method", default_factory=lambda: ["POST"])
    signature: list[Signature] = []
    auth: Auth = Auth()
    addresses: list[Network] = []
    verifier: FunctionName | None = None
    unverified: bool = False
    max_unverified: Size = Size(256 * KB)
    require: Conditions | None = None
    fetch_from: list[Fixed] = []
    ca_file: Path | None = None
    header_aliases: dict[str, str] = {}
    key: Literal["digest", "none"] | list[KeyTemplate] = []
    type: list[TypeTemplate] = []
    split: list[Split] = []
    companions: dict[str, dict[str, list[FieldPath]]] = {}
    volatile: list[FieldPath] = []
    keep_keys: Duration | None = None
    mask: list[str] = []
    handshakes: list[Handshake] = []
    replies: Replies = Replies()
    about: About = About()
    sample: Sample = Sample()

    @classmethod
    def expand(cls, raw: dict[str, Any], reading: Reading) -> dict[str, Any]:
        return with_preset(raw, reading.folder)

    @classmethod
    def of(cls, settings: Mapping[str, Any], env: Mapping[str, str] | None = None) -> Self:
        """Read settings given in Python as they would be in a config file. Raises Problem with every mistake."""
        reading = Reading(Path.cwd(), env or {})
        sender = read_table(cls, dict(settings), reading)
        if sender is None or reading.mistakes:
            raise Problem("\n".join(map(str, reading.mistakes)))
        return sender

    @property
    def checked(self) -> bool:
        """Whether anything keeps a stranger's request out."""
        auth = self.auth
        return bool(self.signature or self.addresses or self.verifier or auth.basic or auth.token or auth.jwt)

    @property
    def resists_replay(self) -> bool:
        """Whether a captured request soon stops passing, because its timestamp is signed and checked."""
        return bool(self.signature) and all(each.resists_replay for each in self.signature)

    @property
    def retries_for(self) -> Duration | None:
        """How long the sender goes on retrying: 0 if it does not, None if that is unknown."""
        return self.about.retries

    @property
    def signs_url(self) -> bool:
        """Whether requests pass only when the public URL is right."""
        return any(each.signs_url for each in self.signature)

    @property
    def secret_users(self) -> list[str]:
        """The checks that have no secret of their own and so take the source's."""
        auth = self.auth
        users = {
            "signature": any(not each.certificate for each in self.signature),
            "auth.jwt": auth.jwt and not (auth.jwt.secret or auth.jwt.jwks_url),
            "auth.token": auth.token and not auth.token.secret,
            "auth.basic": auth.basic and not auth.basic.password,
        }
        return [name for name, uses in users.items() if uses]

    def mistakes(self) -> Iterator[Mistake]:
        yield from self._check_mistakes()
        yield from self._key_mistakes()
        if not self.methods or not all(re.fullmatch("[A-Za-z]+", each) for each in self.methods):
            yield Mistake("this is not an HTTP method", 'Write "POST", or a list such as ["POST", "PUT"].', "method")
        yield from https_folder_mistakes(self.fetch_from, "fetch_from")
        fetches = any(each.certificate for each in self.signature) or any(each.visit for each in self.handshakes)
        if fetches and not self.fetch_from:
            fix = 'List the sender\'s own: fetch_from = "https://host/certs/".'
            yield Mistake("a request could name any URL to fetch", fix, "fetch_from")
        for name in sorted(self._needed_values() - {name for name, value in self.values.items() if value != ""}):
            yield Mistake("this is missing", self.about.needs.get(name, "Add it."), f"values.{name}")
        answers = [self.replies.accepted, self.replies.duplicate, *self.replies.special]
        if not self.signature and any(a and a.recipe for a in answers + [each.reply for each in self.handshakes]):
            yield Mistake("a reply is signed with the signature's key", "Keep the signature.", "signature")

    def _check_mistakes(self) -> Iterator[Mistake]:
        users = self.secret_users
        if not self.checked and not self.unverified:
            fix = "Set a preset, a signature, auth or addresses. If that is intended, write unverified = true."
            yield Mistake("nothing checks who sends to this source", fix, "signature")
        elif self.checked and self.unverified:
            yield Mistake("this source does have a check, and it still applies", "Remove this line.", "unverified")
        elif self.secret and not users and not self.verifier:
            yield Mistake("no check uses this secret", "Add a signature or auth, or remove it.", "secret")
        if users and not self.secret:
            yield Mistake(f"{users[0]} needs a secret", f"{_ADD_SECRET} {self.about.secret}".strip(), "secret")
        for user in users[1:]:
            own = "password" if user == "auth.basic" else "secret"
            yield Mistake(f"this would share its secret with {users[0]}", f"Give it a {own} of its own.", user)

    def _key_mistakes(self) -> Iterator[Mistake]:
        if not self.key:
            fix = 'Name the event\'s id, as in key = "{{ body.id }}", or write key = "digest" or key = "none".'
            yield Mistake("nothing says which requests are the same event", fix, "key")
        keys = [] if isinstance(self.key, str) else self.key
        for key in keys if self.split else ():
            if not any(path.root in ("item", "digest") for path in key.paths):
                yield Mistake(f'"{key}" is the same for a whole batch', 'Use the item: "{{ item.id }}".', "key")
        paths = [*self.volatile, *(path for each in (*keys, *self.type) for path in each.paths)]
        if not self.split and (self.companions or any(path.root == "item" for path in paths)):
            yield Mistake("item is used, but no batch is split", 'Name the list: split = "body.events".', "split")
        for name, fields in self.companions.items() if self.split else ():
            if not fields or not all(paths and all(each.root == "item" for each in paths) for paths in fields.values()):
                fix = f'Write it as in companions.{name}.id = "item.owner_id".'
                yield Mistake("this must pair a field of the list with a place in the item", fix, "companions")
        if any(path.root == "headers" or not path.steps for path in self.volatile):
            yield Mistake("this takes fields of the body, the item or the query", 'Write "body.attempt".', "volatile")

    def _needed_values(self) -> set[str]:
        """Those without which no event can pass. A handshake's are wanted only when it comes."""
        templates = [*self.fetch_from, *(self.require.templates if self.require else ())]
        if jwt := self.auth.jwt:
            templates += [*jwt.audience, *jwt.issuer, *(jwt.claims.templates if jwt.claims else ())]
        paths = [path for each in templates for path in each.paths]
        paths += [path for signature in self.signature for each in signature.signs for path in each.paths]
        return {path.name for path in paths if path.root == "values"}


def preset_sender(name: str) -> Sender:
    """A preset as it is, before anyone has given it a secret."""
    reading = Reading(Path.cwd(), {})
    sender = read_table(Sender, {"preset": name}, reading)
    if sender is None:
        raise reading.mistakes[0]
    return sender
