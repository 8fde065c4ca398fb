import json

import jwt
import pytest
from msgspec.structs import replace

from oncehook import Rejected
from tests.verify.keys import DIGEST_KEY, P256, SECRET, b64, public_pem
from tests.verify.sources import NOW, URL, event, post, preset, refusal, signed, verifier, with_headers

LONG_SECRET = "s" * 32
WAYS = {
    "basic": {"basic": {"user": "shop"}},
    "header": {"token": {"header": "X-Token"}},
    "bearer": {"token": {"header": "Authorization", "prefix": "Bearer "}},
    "query": {"token": {"query": "token"}},
    "prefixed query": {"token": {"query": "token", "prefix": "k "}},
}


def guarded(auth, secret=SECRET, **more):
    return verifier({"key": "{{ body.id }}", "secret": secret, "auth": auth}, **more)


@pytest.mark.parametrize("secret", [SECRET, "pä+ss/w&rd=", "abc"])
@pytest.mark.parametrize("way", WAYS)
def test_credentials_pass_and_are_neither_forwarded_nor_stored(way, secret):
    source = guarded(WAYS[way], secret)
    request = signed(source, b'{"id":1}', {"cookie": "session=crumb", "x-other": "kept"}, URL + "?a=%7e+")
    [found] = source.admit(request, NOW).events
    assert (dict(found.headers), found.query) == ({"x-other": "kept", "content-type": "application/json"}, "a=%7e+")
    stored = source.redact(request, DIGEST_KEY)
    shown = repr(stored.headers) + stored.url
    assert "crumb" not in shown
    assert shown.count("[digest:") == 2
    assert source.admit_stored(stored, NOW, DIGEST_KEY).events == [found]
    assert refusal(source, stored).status == 401  # a digest is no password


@pytest.mark.parametrize("way", WAYS)
def test_a_stored_request_passes_once_the_secret_is_put_right(way):
    wrong, right = guarded(WAYS[way], "a-mistyped-secret"), guarded(WAYS[way])
    request = signed(right)
    assert refusal(wrong, request).message == "unauthorized"
    stored = wrong.redact(request, DIGEST_KEY)
    with pytest.raises(Rejected):
        wrong.admit_stored(stored, NOW, DIGEST_KEY)
    assert right.admit_stored(stored, NOW, DIGEST_KEY).events


def test_a_secret_in_an_unexpected_place_is_not_stored():
    request = post(headers={"x-api-key": f"Key {SECRET}"}, url=f"{URL}?k={SECRET}")
    assert SECRET not in repr(verifier().redact(request, DIGEST_KEY))


def test_a_signature_in_authorization_is_stored_but_not_forwarded():
    source = verifier(signature={"header": "Authorization", "prefix": "HMAC ", "encoding": "base64"})
    [found] = source.admit_stored(source.redact(signed(source), DIGEST_KEY), NOW, DIGEST_KEY).events
    assert "authorization" not in found.headers


def test_basic_as_clients_send_it():
    source = guarded(WAYS["basic"])
    assert source.admit(post(headers={"authorization": "basic " + b64(f"shop:{SECRET}".encode())}), NOW).events
    error = refusal(source, post(headers={"authorization": "Basic " + b64(f"other:{SECRET}".encode())}))
    assert dict(source.refusal(error).headers)["www-authenticate"].startswith("Basic")


def test_a_token_pasted_into_a_url_unescaped():
    source = guarded(WAYS["query"], "a+b/c=")
    assert source.admit(post(url=URL + "?token=a+b/c="), NOW).events[0].query == ""
    assert refusal(source, post(url=URL + "?token=x&token=a+b/c=")).status == 401


def test_a_key_cannot_be_made_of_a_credential():
    assert SECRET not in event(guarded(WAYS["header"], key="{{ headers.x-token }}"), b"{}").key


def test_auth_and_signature_must_both_pass():
    source = verifier(auth={"token": {"header": "X-Token", "secret": "its-own-token"}})
    request = signed(source)
    assert source.admit(request, NOW).events
    for header in ("x-token", "x-signature"):
        assert refusal(source, with_headers(request, {header: "00"})).status == 401


@pytest.mark.parametrize(
    ("name", "body", "shown"),
    [
        ("vk", b'{"secret" : "any\\"thing","a":1}', b'{"secret" : "[secret]","a":1}'),
        ("vk", b'{"secret":"cut sho', b'{"secret":"[secret]'),
        (
            "bitrix24",
            b"auth%5baccess_token%5D=x&auth[application_token]=y&a=1",
            b"auth%5baccess_token%5D=[secret]&auth[application_token]=[secret]&a=1",
        ),
        ("github", b"oops " + SECRET.encode(), b"oops [secret]"),
    ],
)
def test_tokens_in_a_body_are_masked_for_display(name, body, shown):
    assert preset(name).mask(body) == shown


@pytest.mark.parametrize(
    ("address", "allowed"),
    [
        ("192.0.2.7", True),
        ("::ffff:192.0.2.7", True),
        ("2001:db8::1", True),
        ("192.0.3.7", False),
        ("unknown", False),
        (None, False),
    ],
)
def test_addresses(address, allowed):
    source = verifier({"key": "digest", "addresses": ["192.0.2.0/24", "2001:db8::/32"]})
    if allowed:
        assert source.admit(post(address=address), NOW).events
    else:
        assert refusal(source, post(address=address)).status == 403


CLAIMS = {"exp": NOW + 60, "aud": "shop", "iss": "sender", "admin": True}
JWT = {"audience": "shop", "issuer": "sender", "claims": {"admin": True}}


def bearing(claims, key=P256, algorithm="ES256"):
    present = {name: value for name, value in claims.items() if value is not None}
    return post(headers={"authorization": "Bearer " + jwt.encode(present, key, algorithm)})


def test_a_jwt_passes_and_is_not_forwarded():
    source = guarded({"jwt": {"algorithms": "ES256", **JWT}}, public_pem(P256))
    assert source.admit(bearing(CLAIMS), NOW).events[0].headers == {}
    with pytest.raises(Rejected, match="only as a digest"):
        source.admit_stored(source.redact(bearing(CLAIMS), DIGEST_KEY), NOW, DIGEST_KEY)


@pytest.mark.parametrize(
    "change",
    [{"exp": NOW - 61}, {"exp": None}, {"exp": "never"}, {"nbf": NOW + 61}, {"aud": "other"}, {"aud": None},
     {"iss": "other"}, {"iss": None}, {"admin": False}, {"admin": None}],
    ids=str,
)  # fmt: skip
def test_a_jwt_with_wrong_claims(change):
    source = guarded({"jwt": {"algorithms": "ES256", **JWT}}, public_pem(P256))
    assert refusal(source, bearing(CLAIMS | change)).status == 401


def test_a_jwt_cannot_choose_its_algorithm():
    source = guarded({"jwt": {"algorithms": "HS256", **JWT}}, LONG_SECRET * 2)
    assert source.admit(bearing(CLAIMS, LONG_SECRET * 2, "HS256"), NOW).events
    assert source.admit(signed(source), NOW).events
    for other in (
        bearing(CLAIMS, None, "none"),
        bearing(CLAIMS, LONG_SECRET * 2, "HS512"),
        bearing(CLAIMS, LONG_SECRET, "HS256"),
    ):
        assert refusal(source, other).status == 401


def test_a_source_sets_its_own_replies():
    replies = {
        "accepted": {"status": 202, "body": '{"got":"{{ body.id }}"}'},
        "duplicate": {"status": 409},
        "rejected": {"status": 404, "body": "no"},
    }
    source = verifier(replies=replies)
    request = signed(source, b'{"id":"a\\"b"}')
    verdict = source.admit(request, NOW)
    assert (verdict.accepted.status, json.loads(verdict.accepted.body)) == (202, {"got": 'a"b'})
    assert (verdict.duplicate.status, json.loads(verdict.duplicate.body)["status"]) == (409, "duplicate_ignored")
    refused = source.refusal(refusal(source, replace(request, body=b"{}")))
    assert (refused.status, refused.body, refused.content_type) == (404, b"no", "text/plain; charset=utf-8")
    assert source.refusal(Rejected("a fetch failed", status=503)).status == 503
