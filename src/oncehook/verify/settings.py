"""The tables inside a source: its signature, authentication, replies and handshakes."""

import re
from collections.abc import Iterator
from typing import Literal, Self

import msgspec

from oncehook.notation.names import header_mistakes
from oncehook.notation.paths import FieldPath
from oncehook.notation.secrets import Secret
from oncehook.notation.tables import Mistake, Reading, Table, Value, suggest
from oncehook.notation.units import HOUR, MINUTE, Duration
from oncehook.verify import recipes
from oncehook.verify.signed import Signed
from oncehook.verify.templates import Claims, Conditions, Fixed, Text

Algorithm = Literal[
    "hmac-sha256", "hmac-sha1", "hmac-sha384", "hmac-sha512", "hmac-md5",
    "sha256", "sha1", "sha512", "sha3-256", "md5",
    "ed25519", "ed25519-sha256", "ecdsa-sha256", "ecdsa-sha384", "rsa-sha256", "rsa-sha1", "rsa-sha512",
]  # fmt: skip
JwtAlgorithm = Literal[
    "hs256", "hs384", "hs512", "rs256", "rs384", "rs512", "ps256", "ps384", "ps512", "es256", "es384", "es512", "eddsa"
]
_HTTPS_FOLDER = re.compile(r"https://[^/?#@\\]+/([^?#]*/)?")


def is_public(algorithm: str) -> bool:
    """Whether an algorithm verifies with a public key."""
    return algorithm.startswith(("ed25519", "ecdsa", "rsa"))


class Pattern(Value):
    """A regular expression for a whole body."""

    def __init__(self, text: str) -> None:
        self.regex = re.compile(text.encode())

    @classmethod
    def read(cls, raw: object, reading: Reading) -> Self:
        try:
            return cls(str(raw))
        except re.error as error:
            raise Mistake(f"this is not a regular expression: {error}") from None


class Located(Table, frozen=True, kw_only=True):
    """Something that a request carries in a header, in the query or in a field of its body."""

    header: str | None = None
    query: str | None = None
    field: FieldPath | None = None
    each: FieldPath | None = None
    prefix: str = ""

    @property
    def place(self) -> FieldPath:
        if self.field:
            return self.field
        return FieldPath("query", self.query) if self.query else FieldPath("headers", self.header or "authorization")

    @property
    def where(self) -> str:
        if self.field:
            return str(self.field)
        return f"the query parameter {self.query}" if self.query else f"the header {self.header or 'Authorization'}"

    def mistakes(self) -> Iterator[Mistake]:
        if sum(map(bool, (self.header, self.query, self.field))) != 1:
            yield Mistake("it must be in exactly one place", "Set one of header, query and field.", "header")
        if self.header:
            yield from header_mistakes(self.header, "header")
        if self.field and self.field.root not in ("body", "item"):
            yield Mistake("this must be in the body", "Use the settings header or query for those.", "field")
        elif bool(self.each) != bool(self.field and self.field.root == "item"):
            yield Mistake("each and a field that starts with item go together", "Set both or neither.", "each")


class Signature(Located, frozen=True, kw_only=True):
    algorithm: list[Algorithm] = msgspec.field(default_factory=lambda: ["hmac-sha256"])
    encoding: Literal["hex", "base64", "base64url"] = "hex"
    signs: list[Signed] = msgspec.field(default_factory=lambda: [Signed("{body}")])
    recipe: str | None = None
    secret_encoding: Literal["text", "hex", "base64"] = "text"
    secret_prefix: str = ""
    timestamp_header: str | None = None
    timestamp_prefix: str | None = None
    separator: Literal[",", ";"] = ","
    timestamp_field: FieldPath | None = None
    timestamp_format: Literal["seconds", "milliseconds", "rfc3339"] = "seconds"
    tolerance: Literal["none"] | Duration = Duration(5 * MINUTE)
    certificate: FieldPath | None = None

    @property
    def timestamp(self) -> FieldPath | None:
        """Where the timestamp is, unless it is beside the signature."""
        return FieldPath("headers", self.timestamp_header) if self.timestamp_header else self.timestamp_field

    @property
    def timed(self) -> bool:
        return bool(self.timestamp or self.timestamp_prefix)

    @property
    def resists_replay(self) -> bool:
        if not self.timed or self.tolerance == "none" or self.tolerance > HOUR:
            return False
        if self.recipe:
            return self.recipe in recipes.WITH_TIMESTAMP
        place = self.timestamp
        return all(
            "timestamp" in each.wholes or (place and (place.root in each.wholes or str(place) in map(str, each.paths)))
            for each in self.signs
        )

    @property
    def signs_url(self) -> bool:
        return self.recipe in recipes.WITH_URL or any(each.wholes & {"url", "path"} for each in self.signs)

    def mistakes(self) -> Iterator[Mistake]:
        yield from super().mistakes()
        for name in ("algorithm", "signs"):
            if not getattr(self, name):
                yield Mistake("this is empty", "Name at least one, or leave the setting out.", name)
        if self.recipe and self.recipe not in recipes.MESSAGES:
            yield Mistake("there is no such recipe", suggest(self.recipe, recipes.MESSAGES), "recipe")
        if self.timestamp_header:
            yield from header_mistakes(self.timestamp_header, "timestamp_header")
        if sum(map(bool, (self.timestamp_header, self.timestamp_prefix, self.timestamp_field))) > 1:
            yield Mistake("the timestamp is in two places", "Keep one of the timestamp_ settings.", "timestamp_header")
        if not self.timed and any("timestamp" in each.wholes for each in self.signs):
            fix = "Set timestamp_header, timestamp_prefix or timestamp_field."
            yield Mistake("{timestamp} is signed, but nothing says where it is", fix, "timestamp_header")
        if self.tolerance == 0:
            yield Mistake("no request is that punctual", 'Write "none" to accept any age.', "tolerance")
        keyed = self.recipe in recipes.WITH_SECRET if self.recipe else all("secret" in s.wholes for s in self.signs)
        if not keyed and any(not each.startswith("hmac") and not is_public(each) for each in self.algorithm):
            fix = "Put {secret} where the sender does, or choose an hmac- algorithm."
            yield Mistake("anyone can compute a plain hash of this", fix, "signs")
        if len({is_public(each) for each in self.algorithm}) > 1:
            yield Mistake("a public key must never serve as a shared secret", "Keep one kind.", "algorithm")
        elif self.certificate and not all(map(is_public, self.algorithm)):
            yield Mistake("a certificate needs a public-key algorithm", 'Try "rsa-sha256".', "algorithm")


class Token(Located, frozen=True, kw_only=True):
    secret: list[Secret] = []


class Basic(Table, frozen=True, kw_only=True):
    user: str = ""
    password: list[Secret] = []

    def mistakes(self) -> Iterator[Mistake]:
        if ":" in self.user:
            yield Mistake("a Basic user name cannot hold a colon", "Put the password under password.", "user")


class Jwt(Table, frozen=True, kw_only=True):
    algorithms: list[JwtAlgorithm] = []
    header: str = "Authorization"
    secret: list[Secret] = []
    jwks_url: str | None = None
    audience: list[Fixed] = []
    issuer: list[Fixed] = []
    claims: Claims | None = None
    leeway: Duration = Duration(MINUTE)

    @property
    def shared(self) -> bool:
        return any(each.startswith("hs") for each in self.algorithms)

    def mistakes(self) -> Iterator[Mistake]:
        yield from header_mistakes(self.header, "header")
        if not self.algorithms:
            yield Mistake("a token must not choose its own algorithm", 'Pin it: algorithms = "RS256".', "algorithms")
        elif self.shared and (self.jwks_url or not all(each.startswith("hs") for each in self.algorithms)):
            yield Mistake("a public key must never serve as a shared secret", "Drop the HS algorithms.", "algorithms")
        if self.jwks_url:
            if not self.jwks_url.startswith("https://"):
                yield Mistake("keys are fetched over HTTPS only", "Start it with https://.", "jwks_url")
            if self.secret:
                yield Mistake("the keys come from jwks_url", "Remove one of the two.", "secret")
            for name in ("audience", "issuer"):
                if not getattr(self, name):
                    yield Mistake("without this, a token made for anyone else would pass", "Add it.", name)


class Auth(Table, frozen=True, kw_only=True):
    basic: Basic | None = None
    token: Token | None = None
    jwt: Jwt | None = None


class Answer(Table, frozen=True, kw_only=True):
    status: int | None = None
    body: list[Text] | None = None
    content_type: str | None = None
    recipe: str | None = None

    def mistakes(self) -> Iterator[Mistake]:
        if self.status is not None and not 200 <= self.status <= 599:
            yield Mistake("this is not an HTTP status", "Choose one from 200 to 599.", "status")
        if self.content_type is not None and not (self.content_type.isascii() and self.content_type.isprintable()):
            yield Mistake("this cannot go in a header", 'Write it as in "text/plain".', "content_type")
        if self.recipe and self.recipe not in recipes.REPLIES:
            yield Mistake("there is no such recipe", suggest(self.recipe, recipes.REPLIES), "recipe")


class SpecialAnswer(Answer, frozen=True, kw_only=True):
    """The answer to some events, whether new or duplicate."""

    when: Conditions
    note: Text | None = None


class Replies(Table, frozen=True, kw_only=True):
    accepted: Answer | None = None
    duplicate: Answer | None = None
    rejected: Answer | None = None
    special: list[SpecialAnswer] = []

    def mistakes(self) -> Iterator[Mistake]:
        if self.rejected and (self.rejected.recipe or any(each.paths for each in self.rejected.body or ())):
            yield Mistake("a stranger gets fixed text only", "Remove the paths or the recipe.", "rejected")


class Handshake(Table, frozen=True, kw_only=True):
    """A request that is answered and is no event."""

    method: str | None = None
    when: Conditions | None = None
    matches: Pattern | None = None
    signed: bool = True
    require: Conditions | None = None
    visit: FieldPath | None = None
    reply: Answer = Answer()
    note: Text | None = None

    def mistakes(self) -> Iterator[Mistake]:
        if not (self.method or self.matches or (self.when and self.when.wanted)):
            yield Mistake("every event would be taken for this handshake", "Set when or matches.", "when")
        if not self.signed and (self.visit or self.reply.recipe in recipes.SIGNS_STRANGERS_TEXT):
            yield Mistake("this would sign or fetch whatever a stranger asks for", "Remove signed = false.", "signed")


class About(Table, frozen=True, kw_only=True):
    """What a preset says of itself."""

    title: str = ""
    secret: str = ""
    needs: dict[str, str] = {}
    retries: Duration | None = None
    checked: str = ""
    uncovered: str = ""
    notes: str = ""


class Sample(Table, frozen=True, kw_only=True):
    body: str | None = None
    headers: dict[str, str] = {}
    query: str = ""


def https_folder_mistakes(templates: list[Fixed], place: str) -> Iterator[Mistake]:
    if not all(_HTTPS_FOLDER.fullmatch(each.text) for each in templates):
        yield Mistake("this must start with https:// and end with a slash", 'Write "https://host/certs/".', place)
