"""One source's checks, compiled once: a request goes in, and events or a reason come out."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from oncehook.model import Event, Rejected, Reply, Request
from oncehook.notation.bodies import GZIP_MAGIC, slow_to_parse
from oncehook.notation.paths import Scope
from oncehook.notation.secrets import Secret
from oncehook.notation.tables import Mistake
from oncehook.notation.units import MB
from oncehook.verify import replies
from oncehook.verify.auth import TokenCheck, check_address, unauthorized
from oncehook.verify.credentials import Credentials, restore
from oncehook.verify.custom import FunctionCheck
from oncehook.verify.events import Deferred, EventMaker
from oncehook.verify.fetching import Fetcher, FetchNeeded
from oncehook.verify.incoming import Costly, Incoming, quoted
from oncehook.verify.replies import Replier
from oncehook.verify.sender import Sender
from oncehook.verify.settings import Handshake, is_public
from oncehook.verify.signatures import MOST_SIGNATURES, SignatureCheck
from oncehook.verify.templates import Conditions, Text

LONGEST_PING = 4096
QUICK_TO_HASH = MB


class Verdict(Struct, gc=False):
    """What a request that passed holds, and how to answer it. A handshake has no events."""

    events: list[Event]
    accepted: Reply
    duplicate: Reply
    note: str | None = None


class Verifier:
    def __init__(self, sender: Sender, deferred: Deferred = "parsed") -> None:
        self.sender = sender
        self.values = {
            name: value if isinstance(value, str) else _reveal([value], f"values.{name}")[0]
            for name, value in sender.values.items()
        }
        folders = [each.fill(Scope(None, {}, "", self.values)) for each in sender.fetch_from]
        if None in folders:
            raise Mistake("this does not give the sender's host", " ".join(sender.about.needs.values()), "values")
        self.fetcher = Fetcher([folder for folder in folders if folder], sender.ca_file)
        self.secrets: list[str] = []
        self._compile_checks(sender)
        self._credentials = Credentials(sender, self.secrets)
        self._make_events = EventMaker(sender, self._credentials, deferred).make
        self._limit = int(sender.max_unverified) if sender.checked and not sender.addresses else None
        # A user's function may keep state, and so must see each request once.
        self._may_hurry = bool(self._limit and not sender.verifier)
        # A public key hashes the body anew for each signature that the request offers.
        public = self.signatures and any(is_public(each.signature.algorithm[0]) for each in self.signatures.schemes)
        self._quick_to_hash = QUICK_TO_HASH // MOST_SIGNATURES if public else QUICK_TO_HASH
        self._aliases = {alias.lower(): name.lower() for alias, name in sender.header_aliases.items()}

        self._event_methods = frozenset(each.upper() for each in sender.methods)
        self.methods = self._event_methods | {each.method.upper() for each in sender.handshakes if each.method}
        handshakes = [(each, Replier(each.reply, replies.HANDSHAKE)) for each in sender.handshakes]
        self._open_handshakes = [pair for pair in handshakes if not pair[0].signed]
        self._signed_handshakes = [pair for pair in handshakes if pair[0].signed]
        self._accepted = Replier(sender.replies.accepted, replies.ACCEPTED)
        self._duplicate = Replier(sender.replies.duplicate or sender.replies.accepted, replies.DUPLICATE)
        self._special = [(each, Replier(each, replies.ACCEPTED)) for each in sender.replies.special]

    def _compile_checks(self, sender: Sender) -> None:
        if not sender.checked and not sender.unverified:
            raise Mistake("nothing checks who sends to this source", "Set a signature or auth.", "signature")
        auth, common = sender.auth, self._own(sender.secret, "secret")
        if sender.secret_users and not common:
            raise Mistake(f"{sender.secret_users[0]} needs a secret", "Add it.", "secret")
        self.signatures = SignatureCheck(sender.signature, common, self.fetcher) if sender.signature else None
        self.tokens: list[TokenCheck] = []
        if auth.basic:
            self.tokens.append(
                TokenCheck.basic(auth.basic, self._own(auth.basic.password, "auth.basic.password") or common)
            )
        if auth.token:
            self.tokens.append(TokenCheck(auth.token, self._own(auth.token.secret, "auth.token.secret") or common))
        self._checks: list[Callable[[Incoming, float], None]] = [each.check for each in self.tokens]
        self.jwt = None
        if auth.jwt:
            from oncehook.verify.web_tokens import JwtCheck

            self.jwt = JwtCheck(
                auth.jwt, self._own(auth.jwt.secret, "auth.jwt.secret") or common, self.values, self.fetcher
            )
            self._checks.append(self.jwt.check)
        if sender.verifier:
            self._checks.append(FunctionCheck(sender.verifier, common).check)
        # Conditions may spare a fetch. Otherwise they wait for the signature, which may spare parsing the body.
        fetches = any(each.certificate for each in sender.signature)
        self._require_first = sender.require if fetches else None
        self._require_last = None if fetches else sender.require

        demanded = [
            each for handshake in sender.handshakes if handshake.require for each in handshake.require.templates
        ]
        self.secrets += [self.values.get(path.name, "") for each in demanded for path in each.paths]
        self.secrets += [token for each in self.tokens for token in each.tokens]
        self.secrets += [
            secret.strip().removeprefix(each.secret_prefix) for each in sender.signature for secret in common
        ]
        self.secrets = [each for each in dict.fromkeys(self.secrets) if each]

    def _own(self, secrets: list[Secret], place: str) -> list[str]:
        texts = _reveal(secrets, place)
        self.secrets += [text.strip() for text in texts]
        return texts

    def admit(self, request: Request, now: float, confirm: bool = True, hurried: bool = False) -> Verdict:
        """Judge a request whose header names are in lower case. Raises only Rejected or FetchNeeded.

        Without `confirm`, a handshake's URL is not called. If `hurried`, it raises Costly rather than spend long on a
        request that has passed no check yet.
        """
        headers = self._with_aliases(request.headers) if self._aliases else request.headers
        hurried = hurried and self._may_hurry
        incoming = Incoming(request, headers, self.values, self._limit, hurried)
        if hurried and incoming.raw_query and slow_to_parse(incoming.raw_query.encode()):
            raise Costly
        try:
            if self.sender.addresses:
                check_address(request.address, self.sender.addresses)
            for handshake, replier in self._open_handshakes:
                if self._is(handshake, incoming):
                    return self._shake(handshake, replier, incoming, self._first_key(), now, confirm)
            if request.method not in self.methods:
                raise _wrong_method(request)
            for check in self._checks:
                check(incoming, now)
                incoming.limit = None
            if self._require_first:
                _insist(self._require_first, incoming)
            if hurried and incoming.limit and len(request.body) > self._quick_to_hash:
                raise Costly
            key = self.signatures.check(incoming, now).material if self.signatures else b""
            incoming.limit = None
            if self._require_last:
                _insist(self._require_last, incoming)
            for handshake, replier in self._signed_handshakes:
                if self._is(handshake, incoming):
                    return self._shake(handshake, replier, incoming, key, now, confirm)
            if request.method not in self._event_methods:
                raise _wrong_method(request)
            events = self._make_events(incoming)
            for special, replier in self._special:
                if special.when.unmet(incoming) is None:
                    reply = replier.reply(incoming, key, now)
                    return Verdict(events, reply, reply, _note(special.note, incoming))
            return Verdict(
                events,
                self._accepted.constant or self._accepted.reply(incoming, key, now),
                self._duplicate.constant or self._duplicate.reply(incoming, key, now),
            )
        except ValueError as error:
            # Text that no bytes stand for, such as a lone surrogate in a signed field, or a URL that is none.
            raise Rejected(f"a part of the request that is signed is malformed ({type(error).__name__})") from None

    def admit_blocking(self, request: Request, now: float, confirm: bool = True) -> Verdict:
        """Like `admit`, but waits for whatever must be fetched."""
        while True:
            try:
                return self.admit(request, now, confirm)
            except FetchNeeded as needed:
                needed.fetch_blocking()

    def incoming(self, request: Request) -> Incoming:
        return Incoming(request, self._with_aliases(request.headers), self.values)

    def refusal(self, error: Rejected) -> Reply:
        """The answer to a rejected request."""
        return replies.refusal(error, self.sender.replies.rejected, self.sender.auth.basic is not None)

    def redact(self, request: Request, digest_key: bytes) -> Request:
        """A copy that is safe to store: credentials in headers and the query give way to keyed digests."""
        return self._credentials.redact(request, digest_key)

    def admit_stored(self, request: Request, now: float, digest_key: bytes, confirm: bool = False) -> Verdict:
        """Judge a copy that `redact` made, as of `now`, its arrival."""
        return self.admit(restore(request, digest_key, self.secrets), now, confirm)

    def mask(self, body: bytes) -> bytes:
        """A body for display: inflated, and with the tokens in it hidden."""
        return self._credentials.mask(body)

    def _with_aliases(self, headers: Mapping[str, str]) -> Mapping[str, str]:
        for alias, name in self._aliases.items():
            if alias in headers and name not in headers:
                headers = {**headers, name: headers[alias]}
        return headers

    def _first_key(self) -> bytes:
        keys = self.signatures.schemes[0].keys if self.signatures else []
        return keys[0].material if keys else b""

    def _is(self, handshake: Handshake, incoming: Incoming) -> bool:
        request, method, matches = incoming.request, handshake.method, handshake.matches
        body = request.body
        if matches and (len(body) > LONGEST_PING or not matches.regex.fullmatch(body)):
            return False
        # Anyone can send an unsigned one, so it must be one that is quick to read.
        if not handshake.signed and (len(body) + len(incoming.raw_query) > LONGEST_PING or body[:2] == GZIP_MAGIC):
            return False
        if not (request.method == method.upper() if method else request.method in self._event_methods):
            return False
        return handshake.when is None or handshake.when.unmet(incoming) is None

    def _shake(
        self, handshake: Handshake, replier: Replier, incoming: Incoming, key: bytes, now: float, confirm: bool
    ) -> Verdict:
        if handshake.require:
            _insist(handshake.require, incoming)
        if handshake.visit and confirm:
            self.fetcher.visit(handshake.visit.find(incoming))
        note = _note(handshake.note, incoming)
        for path in (path for template in replier.templates for path in template.paths):
            if path.root == "values" and path.name not in self.values:
                note = f"The sender's handshake cannot be answered until values.{path.name} is set."
        reply = replier.reply(incoming, key, now)
        return Verdict([], reply, reply, note)


def _reveal(secrets: list[Secret], place: str) -> list[str]:
    try:
        return [each.reveal() for each in secrets]
    except Mistake as mistake:
        raise mistake.under(place) from None


def _insist(conditions: Conditions, incoming: Incoming) -> None:
    if path := conditions.unmet(incoming):
        names = [each.name for template in conditions.templates for each in template.paths]
        unset = "".join(f"; values.{name} is not set" for name in names if name not in incoming.values)
        raise unauthorized(f"{path} is not what this source requires{unset}")


def _note(template: Text | None, incoming: Incoming) -> str | None:
    return template.fill(incoming, lambda text: quoted(text, 200)) if template else None


def _wrong_method(request: Request) -> Rejected:
    return Rejected(
        f"the method {quoted(request.method)} carries no events here", message="method not allowed", status=405
    )
