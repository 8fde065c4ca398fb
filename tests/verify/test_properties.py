"""Whatever arrives, a verifier passes it or raises Rejected."""

import base64
import contextlib
import functools
import json
from urllib.parse import urlencode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from oncehook import Problem, Rejected
from oncehook.notation.bodies import NOT_JSON, parse_form, parse_json
from oncehook.verify import FetchNeeded, explain, preset_names
from tests.verify.keys import DIGEST_KEY
from tests.verify.sources import FETCHING, NOW, SIGNABLE, TOPIC, URL, post, preset, signed, verifier

seeded = functools.partial(settings, derandomize=True, deadline=None, database=None)
AWKWARD = [
    "",
    "0",
    "*",
    "\0",
    "\ud800",
    "\udcff",
    "é",
    "=",
    ", ",
    "t=",
    "v1=",
    "9" * 5000,
    "nan",
    "[" * 2000,
    "{}",
    "a.b.c",
]
texts = st.sampled_from(AWKWARD) | st.text(max_size=20)
header_values = st.sampled_from([each for each in AWKWARD if max(each, default="") <= "ÿ"]) | st.binary(
    max_size=40
).map(lambda raw: raw.decode("latin-1"))
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=4,
)


@functools.cache
def source_and_sample(name):
    source = preset(name)
    if name not in FETCHING:
        return source, signed(source)
    headers = dict.fromkeys(("paypal-transmission-sig", "paypal-transmission-id", "paypal-transmission-time"), "AAAA")
    headers |= {
        "paypal-cert-url": "https://api.paypal.com/v1/notifications/certs/c",
        "authorization": "Bearer e30.e30.AA",
    }
    return source, post(json.dumps({"TopicArn": TOPIC, "Signature": "AAAA", "SigningCertURL": "x"}).encode(), headers)


def damaged(draw, node):
    """A parsed body with one part of it replaced."""
    if not (isinstance(node, dict | list) and node) or draw(st.integers(0, 7)) == 7:
        return draw(values)
    copy = node.copy()
    place = draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
    copy[place] = damaged(draw, node[place])
    return copy


def damaged_body(draw, sample):
    if draw(st.integers(0, 5)) == 5:
        return draw(st.sampled_from([b"", b"\x1f\x8b", sample.body[:30]])) + draw(st.binary(max_size=30))
    if (parsed := parse_json(sample.body)) is not NOT_JSON:
        return json.dumps(damaged(draw, parsed)).encode()
    fields = list(parse_form(sample.body, sample.headers).items())
    fields.append((draw(st.sampled_from([name for name, _ in fields]) | texts), draw(texts)))
    return urlencode(draw(st.permutations(fields))[draw(st.integers(0, 1)) :], errors="surrogatepass").encode()


def damaged_request(draw, sample):
    request = sample
    if draw(st.booleans()):
        name = draw(st.sampled_from([*sample.headers, "webhook-challenge", "authorization", "content-encoding"]))
        value = sample.headers.get(name, "")
        cut = draw(st.integers(0, len(value)))
        request = replace(request, headers={**sample.headers, name: value[:cut] + draw(header_values)})
    if draw(st.booleans()):
        request = replace(request, body=damaged_body(draw, sample))
    if draw(st.booleans()):
        name = draw(
            st.sampled_from(["token", "validationToken", "hub.mode=subscribe&hub.verify_token", "bodySHA256", "x"])
        )
        url = f"{URL}?{name}={draw(header_values)}"
        request = replace(
            request, url=url, method=draw(st.sampled_from(["POST", "GET"])), address=draw(st.none() | texts)
        )
    return request


def judge(source, request):
    source.mask(request.body)
    source.redact(request, DIGEST_KEY)
    try:
        verdict = source.admit(request, NOW)
    except FetchNeeded:
        return None
    except Rejected as error:
        assert str(error).isprintable()
        assert not any(secret in str(error) for secret in source.secrets)
        assert source.refusal(error).status in (401, 403, 405)
        return None
    for event in verdict.events:
        assert event.key
        assert b"\0" not in (event.key + (event.type or "")).encode()
        assert len(event.fingerprint) == 8
    return verdict


@pytest.mark.parametrize("name", preset_names())
@seeded(max_examples=60)
@given(data=st.data())
def test_a_damaged_request(name, data):
    source, sample = source_and_sample(name)
    judge(source, damaged_request(data.draw, sample))


@pytest.mark.parametrize("name", SIGNABLE)
@seeded(max_examples=30)
@given(data=st.data())
def test_a_signed_body_of_any_shape_is_kept(name, data):
    source, sample = source_and_sample(name)
    with contextlib.suppress(Problem):  # some shapes have no place for the signature
        verdict = judge(source, signed(source, damaged_body(data.draw, sample)))
        assert verdict is not None
        assert verdict.events or source.sender.handshakes


@seeded(max_examples=200)
@given(parts=st.lists(values, min_size=2, max_size=2), junk=header_values)
def test_a_malformed_jwt(parts, junk):
    source = verifier({"key": "digest", "secret": "s" * 32, "auth": {"jwt": {"algorithms": "HS256"}}})
    header = {"alg": "HS256", **parts[0]} if isinstance(parts[0], dict) else parts[0]
    spelled = [base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in (header, parts[1])]
    assert judge(source, post(headers={"authorization": "Bearer " + ".".join([*spelled, junk])})) is None


@seeded(max_examples=40)
@given(data=st.data(), name=st.sampled_from(["stripe", "twilio", "tbank", "telegram", "discord", "square"]))
def test_diagnosis_always_has_something_printable_to_say(data, name):
    source, sample = source_and_sample(name)
    stored = source.redact(damaged_request(data.draw, sample), DIGEST_KEY)
    findings = explain(stored, NOW, DIGEST_KEY, source.sender, {})
    assert findings
    assert all((each.cause + each.fix).replace("\n", "").isprintable() for each in findings)
