import gzip
import hashlib
import json

import pytest

from oncehook.model import Keying
from oncehook.verify import events as making
from tests.verify.sources import FORM, NOW, URL, event, events, post, signed, verifier, with_headers

KEYS = ["{{ body.id }}", "{{ headers['X-Event-Id'] }}", "{{ body.type }}:{{ body.at }}"]
BATCH = {"split": "body.events", "key": "{{ item.id }}"}


@pytest.mark.parametrize(
    ("body", "headers", "key"),
    [
        (b'{"id":9000000000000000001}', {}, "9000000000000000001"),
        (b'{"id":1.10}', {}, "1.10"),
        (b'{"id":0}', {}, "0"),
        (b'{"id":"a\\u0000b"}', {}, "a\\u0000b"),
        (b'{"id":"\\ud800"}', {}, "\\ud800"),
        (b'\xef\xbb\xbf{"id":"bom"}', {}, "bom"),
        (b'{"id":"json"}', FORM, "json"),
        (b"id=a%00b", FORM, "a\\u0000b"),
        (b"id=%FF", FORM, "\\udcff"),
        (b"<order/>", {"x-event-id": "x7"}, "x7"),
        (b'{"id":null,"type":"t","at":5}', {}, "t:5"),
    ],
)
def test_the_first_complete_template_is_the_key(body, headers, key):
    found = event(verifier(key=KEYS), body, headers)
    assert (found.key, found.keying, found.body) == (key, Keying.TEMPLATE, body)


@pytest.mark.parametrize(
    "body",
    [b'{"id":null}', b'{"id":""}', b'{"id":{}}', b'{"id":[1]}', b'{"type":"t"}', b'{"id": "cut', b'[{"id":1}]',
     b"id=1&id=2", bytes(range(256)), b"[" * 50_000 + b"]" * 50_000],
    ids=range(10),
)  # fmt: skip
def test_without_a_complete_key_the_digest_stands_in_and_is_flagged(body):
    found = event(verifier(key=KEYS), body)
    assert (found.key, found.keying) == (hashlib.sha256(body).hexdigest(), Keying.FALLBACK)


def test_one_id_on_two_events_gives_two_fingerprints():
    one, two = (event(verifier(), b'{"id":"x","n":%d}' % n) for n in (1, 2))
    assert one.key == two.key
    assert one.fingerprint != two.fingerprint
    assert len(one.fingerprint) == 8


def test_no_deduplication_gives_every_request_its_own_key():
    one, two = (event(verifier(key="none"), b"same") for _ in range(2))
    assert (one.keying, one.key == two.key) == (Keying.NONE, False)


def test_a_digest_key_merges_nothing_silently():
    source = verifier(key="digest", type="{{ headers.x-topic }}", volatile="query.try")
    first = event(source, b"{}", {"x-topic": "a"}, URL + "?n=1&try=1")
    assert event(source, b"{}", {"x-topic": "a"}, URL + "?n=1&try=2").fingerprint == first.fingerprint
    for other in (
        event(source, b"{}", {"x-topic": "b"}, URL + "?n=1"),
        event(source, b"{}", {"x-topic": "a"}, URL + "?n=2"),
    ):
        assert (other.key == first.key, other.fingerprint == first.fingerprint) == (True, False)
    assert event(source, b"", url=URL + "?n=1").key != event(source, b"", url=URL + "?n=2").key


def test_a_type_is_short_and_storable():
    body = json.dumps({"id": 1, "type": "\0" + "x" * 999}).encode()
    assert event(verifier(type="{{ body.type }}"), body).type == "\\u0000" + "x" * 194


@pytest.mark.parametrize(
    "header", [{"content-type": "text/plain"}, {"content-encoding": "gzip"}, {"content-encoding": ""}]
)
@pytest.mark.parametrize(
    "body", [b'{"id":"e1"}', b"id=e1&n=1", gzip.compress(b'{"id":"e1"}')], ids=["json", "form", "gzip"]
)
def test_an_unsigned_label_cannot_give_an_event_a_new_key(body, header):
    source = verifier()
    assert source.admit(with_headers(signed(source, body), header), NOW).events[0].key == "e1"


def test_gzip():
    source, label = verifier(), {"content-encoding": "gzip"}
    packed, later = (gzip.compress(b'{"id":"e1"}', mtime=mtime) for mtime in (1, 2))
    whole = event(source, packed, label)
    assert (whole.key, whole.body, whole.headers["content-encoding"]) == ("e1", packed, "gzip")
    assert event(source, later, label).fingerprint == whole.fingerprint
    assert "content-encoding" not in event(source, b'{"id":"e1"}', label).headers
    bomb = gzip.compress(b'{"id":"e1"}' + b" " * 26 * 1024**2, 1)
    for body in (packed[:-6], bomb):
        kept = event(source, body, label)
        assert (kept.keying, kept.body, kept.parsed) == (Keying.FALLBACK, body, None)


def test_an_item_is_the_same_event_in_any_batch():
    source = verifier(**BATCH)
    a, b = events(source, b'{"shop":"s","events":[{"id":"a","n":1.50},{"id":"b"}]}')
    c, a_again = events(source, b'{"events": [{"id":"c"}, {"n":1.50, "id":"a"}], "shop":"s"}')
    lone = b'{"shop":"s", "events":[{"id":"a","n":1.50}]}\n'
    a_alone = event(source, lone)
    assert [each.key for each in (a, b, c, a_again)] == ["a", "b", "c", "a"]
    assert a.fingerprint == a_again.fingerprint == a_alone.fingerprint
    assert (a.body, a_alone.body) == (b'{"shop":"s","events":[{"id":"a","n":1.50}]}', lone)


def test_items_are_labelled_as_the_json_that_they_are():
    body = gzip.compress(b'{"events":[{"id":"\\ud800","n":1.0},{"id":2}]}')
    first, _ = events(
        verifier(**BATCH), body, {"content-encoding": "gzip", "content-type": "text/plain", "content-length": "9"}
    )
    assert first.body == b'{"events":[{"id":"\\ud800","n":1.0}]}'
    assert {name: value for name, value in first.headers.items() if "content" in name} == {
        "content-type": "application/json"
    }


@pytest.mark.parametrize(
    "body", [b'{"events":[]}', b'{"events":{"id":1}}', b'{"id":1}', b"[1,2]", b"events=1&events=2", b"\xff"]
)
def test_an_unexpected_shape_is_kept_whole(body):
    found = event(verifier(**BATCH), body)
    assert (found.body, found.keying) == (body, Keying.FALLBACK)


@pytest.mark.parametrize(("limit", "value"), [("MOST_ITEMS", 2), ("MOST_SPLIT_BYTES", 50)])
def test_a_batch_over_the_limits_is_kept_whole_and_not_keyed_by_its_first_item(monkeypatch, limit, value):
    monkeypatch.setattr(making, limit, value)
    body = b'{"events":[{"id":1},{"id":2},{"id":3}]}'
    found = event(verifier(**BATCH), body)
    assert (found.body, found.keying) == (body, Keying.FALLBACK)


def test_a_plain_sample_satisfies_the_templates():
    source = verifier(
        split="body.data[].rows", key="{{ item.ids[1] }}:{{ query.shop }}:{{ headers.x-n }}", type="{{ item.t }}"
    )
    found = event(source, None)
    assert (found.keying, found.type) == (Keying.TEMPLATE, "sample")
    assert event(verifier(split="body", key="{{ item.id }}"), None).keying is Keying.TEMPLATE


def test_an_unverified_source_takes_anything():
    assert verifier({"unverified": True, "key": "digest"}).admit(post(b"x"), NOW).events[0].keying is Keying.DIGEST
