"""Multipart forms, the limit on what a stranger's request has parsed, and the shortcuts around a full parse."""

import gzip
import hashlib
import json
from urllib.parse import parse_qs

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from oncehook import Problem
from oncehook.model import Keying
from oncehook.notation import bodies
from oncehook.verify import Verifier, incoming
from tests.verify.keys import mac
from tests.verify.sources import FORM, NOW, URL, event, post, preset, refusal, signed, verifier, with_headers

LABEL = {"content-type": "multipart/form-data; boundary=b1"}
FILLER = "x" * 300_000


def multipart(fields, files=(), boundary=b"b1"):
    parts = [(f'name="{name}"'.encode(), value.encode()) for name, value in fields]
    parts += [(b'name="file"; filename="%b"\r\nContent-Type: text/plain' % name, data) for name, data in files]
    opened = (b"--%b\r\nContent-Disposition: form-data; %b\r\n\r\n%b\r\n" % (boundary, *part) for part in parts)
    return b"".join(opened) + b"--%b--\r\n" % boundary


def route(*more, files=()):
    fields = [("timestamp", str(NOW)), ("token", "t1"), ("signature", mac(b"%dt1" % NOW).hex()), *more]
    return post(multipart(fields, files), LABEL)


def test_a_multipart_form_has_fields_and_describes_its_files():
    body = multipart([("id", "e1"), ("Имя", "Zoë\r\n--b"), ("n", "1"), ("n", "")], [(b"caf\xe9.txt", b"\0\xff")])
    found = event(verifier(), body)
    file = {"filename": "caf\udce9.txt", "content_type": "text/plain", "size": 2}
    file["sha256"] = hashlib.sha256(b"\0\xff").hexdigest()
    assert found.parsed == {"id": "e1", "Имя": "Zoë\r\n--b", "n": ["1", ""], "file": file}
    assert (found.key, found.body) == ("e1", body)
    assert event(verifier(), body, {"content-type": "text/plain"}).key == "e1"


def test_a_new_boundary_is_the_same_event_and_another_file_is_not():
    first, retry, other = (
        event(verifier(key="digest"), multipart([("a", "1")], [(b"f", data)], boundary))
        for data, boundary in ((b"one", b"b1"), (b"one", b"b2"), (b"two", b"b1"))
    )
    assert (first.key, first.fingerprint) == (retry.key, retry.fingerprint)
    assert first.key != other.key


@pytest.mark.parametrize(
    "body", [multipart([("id", "e1")])[:-8], multipart([("id", "e1"), *[("a", "")] * 1000])], ids=["cut", "many"]
)
def test_a_multipart_form_that_cannot_be_read_is_kept_whole(body):
    found = event(verifier(), body)
    assert (found.keying, found.body, found.parsed) == (Keying.FALLBACK, body, None)


def test_a_mailgun_route_with_a_large_attachment():
    source, request = preset("mailgun"), route(("subject", "Hi"), files=[(b"scan.pdf", b"%," * 5_000_000)])
    assert source.admit(request, NOW).events[0].parsed["subject"] == "Hi"
    assert mac(b"%dt1" % NOW).hex().encode() not in source.mask(request.body[:1000])
    assert refusal(source, replace(request, body=request.body.replace(b"t1", b"t2"))).status == 401
    assert refusal(source, route(("body-html", FILLER * 36))).status == 413


def test_fields_are_checked_under_the_boundary_that_a_destination_will_use():
    other = with_headers(route(), {"content-type": "multipart/form-data; boundary=b2"})
    assert "boundary" in str(refusal(preset("mailgun"), other))


@pytest.mark.parametrize("smuggled", ["&order_id=B&", "&order%5Fid=B&", "&order_id[]=B&"])
def test_json_that_a_destination_would_read_as_another_form_is_refused(smuggled):
    source = preset("midtrans")
    fields = {"order_id": "A", "status_code": "200", "gross_amount": "1.00", "link": "https://a.example/?a=1&b=2"}
    genuine = with_headers(signed(source, json.dumps(fields).encode()), FORM)
    assert source.admit(genuine, NOW).events
    in_json = genuine.body.replace(b"&b=2", smuggled.encode())
    in_gzip = gzip.compress(genuine.body)
    in_gzip = in_gzip[:3] + b"\x10" + in_gzip[4:10] + smuggled.encode() + b"\0" + in_gzip[10:]  # as its comment
    for body in (in_json, in_gzip):
        assert "as a form" in str(refusal(source, replace(genuine, body=body)))


@given(st.lists(st.sampled_from(["a", "b", "&", "=", "+", "%", "%41", "%C3%A9", "%e9", "é", ";", "%2B"])).map("".join))
def test_a_form_reads_as_the_standard_library_reads_it(form):
    wanted = parse_qs(form, keep_blank_values=True, errors="surrogateescape")
    assert bodies.parse_query(form) == {name: ",".join(values) for name, values in wanted.items()}


@pytest.mark.parametrize("label", [FORM, {"content-type": "text/plain"}])
@pytest.mark.parametrize(("before", "after"), [(b"", b"\n"), (b"", b" \r\n\r\n"), (b"\xef\xbb\xbf", b"")])
def test_a_form_as_an_editor_saves_it_has_the_same_fields(before, after, label):
    found = event(verifier(), before + b"note=+a%0A&id=e1" + after, label)
    assert (found.key, found.parsed) == ("e1", {"note": " a\n", "id": "e1"})


def test_twilio_does_not_sign_multipart():
    genuine = signed(preset("twilio"), b"a=1")
    swapped = replace(with_headers(genuine, LABEL), body=multipart([("a", "1")]))
    assert refusal(preset("twilio"), swapped).status == 401


def test_a_signature_cannot_be_put_into_a_multipart_form():
    with pytest.raises(Problem, match="URL-encoded"):
        signed(preset("vk"), multipart([("event_id", "e1")]))


@pytest.mark.parametrize("name", ["adyen", "bitrix24", "mailgun", "microsoft-graph", "midtrans", "sns", "twilio", "vk"])
@pytest.mark.parametrize("shape", ["long", "packed", "dense"])
def test_a_strangers_large_body_is_refused_unparsed(name, shape, parsed_sizes):
    source = preset(name)
    limit = source.sender.max_unverified
    body = b"[" + b"1," * (limit // 2 - 9) if shape == "dense" and limit > 256 * 1024 else b" " * (limit + 1)
    error = refusal(source, post(gzip.compress(body) if shape == "packed" else body, {"x-twilio-signature": "AAAA"}))
    assert (error.status, "max_unverified" in str(error), parsed_sizes) == (413, True, [])


def test_the_limit_can_be_raised_and_ends_with_the_first_check_passed():
    body = json.dumps({"event_id": "e1", "text": FILLER}).encode()
    assert refusal(preset("vk"), signed(preset("vk"), body)).status == 413
    assert event(preset("vk", max_unverified="1MB"), body).key == "e1"
    assert event(preset("vk", addresses="192.0.2.1"), body).key == "e1"
    assert event(preset("vk", auth={"basic": {"password": "another"}}), body).key == "e1"


@pytest.mark.parametrize(
    "more",
    [
        {"signature": {"header": "X-Signature", "timestamp_field": "body.at"}},
        {"require": {"body": {"id": "e1"}}},
        {"handshakes": [{"when": {"body": {"ping": "*"}}, "signed": False}]},
    ],
)
def test_a_body_that_is_signed_whole_has_no_such_limit_and_is_not_parsed_if_forged(more, parsed_sizes):
    source = verifier(**more)
    request = signed(source, json.dumps({"id": "e1", "text": FILLER}).encode())
    parsed_sizes.clear()
    assert (refusal(source, with_headers(request, {"x-signature": "00"})).status, parsed_sizes) == (401, [])
    assert source.admit(request, NOW).events[0].key == "e1"


def test_a_signature_over_the_inflated_body_is_limited_too():
    source = verifier(signature={"header": "X-Signature", "signs": "{body | inflated}"})
    assert event(source, gzip.compress(b'{"id":"e1"}')).key == "e1"
    assert refusal(source, signed(source, gzip.compress(FILLER.encode()))).status == 413


def test_the_gateway_parses_a_body_only_when_it_is_read(parsed_sizes):
    source = verifier(type="{{ body.data.type }}")
    request = signed(source, b'{"id":"e1","data":{"type":"t","n":1}}')
    parsed_sizes.clear()
    [found] = source.admit(request, NOW).events
    assert (found.key, found.type, parsed_sizes) == ("e1", "t", [])
    assert found.parsed == found.parsed == {"id": "e1", "data": {"type": "t", "n": 1}}
    assert len(parsed_sizes) == 1


NAMES = st.sampled_from([b'"id"', b'"\\u0069d"', b'"a"', b'"b"', b'"try"', b'"x-y"', b'"\xff"', b'"\\ud800"'])
SCALARS = st.sampled_from(
    [b'"e1"', b'"e2"', b'""', b'"\xc3\xa9"', b'"\xe9"', b'"\\ud800"', b'"\xed\xa0\x80"', b'"\\q"', b'"\n"',
     b'"\\u0000"',
     b'"{\\"id\\":7}"', b"null", b"true", b"-0", b"01", b"1.", b"1.10", b"1e999", b"NaN", b"9" * 30,
     b"9" * 5000]
)  # fmt: skip


def objects(inner):
    return st.lists(st.tuples(NAMES, inner).map(b":".join), max_size=4).map(lambda pairs: b"{%b}" % b",".join(pairs))


VALUES = st.recursive(
    SCALARS, lambda inner: objects(inner) | st.lists(inner, max_size=2).map(lambda items: b"[%b]" % b",".join(items))
)
TEMPLATES = st.sampled_from(
    ["{{ body.id }}", "{{ body.a.id }}", "{{ body.a }}:{{ body.a.b | optional }}", "{{ body.b[0].id }}",
     "{{ body.x-y }}", "{{ body.a.keys()[0] }}", "{{ body.keys()[0] }}", "{{ query.q }}"]
)  # fmt: skip


@settings(max_examples=1000)
@given(
    body=st.tuples(objects(VALUES), st.sampled_from([b"", b"", b"", b"\n", b"x"])).map(b"".join),
    key=st.lists(TEMPLATES | st.just("{{ digest }}"), min_size=1, max_size=2),
    kind=TEMPLATES,
    volatile=st.sampled_from([[], [], ["body.try"]]),
)
def test_every_shortcut_gives_the_event_that_a_full_parse_gives(body, key, kind, volatile):
    gateways = verifier({"unverified": True}, key=key, type=kind, volatile=volatile)
    request = post(body, url=URL + "?q=1")
    whole = incoming.Incoming(request, {}, {})
    whole.parsed()  # with the body parsed already there is nothing to skim
    [full] = gateways._make_events(whole)
    for source in (gateways, Verifier(gateways.sender, deferred="fingerprint")):
        [quick] = source.admit(request, NOW).events
        for field in ("key", "type", "keying", "fingerprint"):
            assert getattr(quick, field) == getattr(full, field)
        assert bodies.dump_json(quick.parsed) == bodies.dump_json(full.parsed)
