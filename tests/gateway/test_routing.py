"""Filters, templates, order, timing and signing, end to end."""

import base64
import random
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from standardwebhooks import Webhook

from tests.support.gateway import destination, event, source
from tests.support.waiting import until

BY_ORDER = 'order_by = "{{ body.order }}"\n'


def test_filters_choose_destinations(gateway, sink, new_sink):
    big = new_sink().start()
    tables = destination(sink, "when = \"body.land == 'NL'\"") + destination(big, 'when = "body.sum > 100"', name="big")
    gateway.start(source(to=["sink", "big"]) + tables)
    for key, land, total in [("both", "NL", "250.00"), ("one", "NL", 5), ("none", "DE", "5"), ("odd", "NL", "lots")]:
        gateway.send(event(key, land=land, sum=total))
    gateway.wait_for(both="delivered", one="delivered", none="unwanted", odd="failed")
    gateway.settled()
    assert (sorted(sink.ids), big.ids) == (["both", "odd", "one"], ["both"])
    assert "`when` cannot be judged" in gateway.events("--key", "odd")[0]["deliveries"][1]["note"]


def test_templates_shape_the_request_and_a_failure_loses_nothing(gateway, sink):
    settings = """
        body = '{"text": "Hello {{ body.name }}", "items": {{ body.items }}, "key": {{ key }}}'
        headers.X-Name = "{{ body.name }}"
    """
    gateway.start(source() + destination(sink, settings).replace("/sink", "/orders/{{ body.shop }}/paid"))
    name = 'A "B"\r\nX-Evil: 1 \\'
    gateway.send(event("good", name=name, items=[{"n": 9000000000000000001}], shop="../@evil.example/?x#"))
    gateway.send(event("no-items", name="x", shop="s"))
    gateway.send(event("climbs", name="x", items=[], shop=".."))
    gateway.wait_for(good="delivered", climbs="failed", **{"no-items": "failed"})
    [arrival] = sink.arrivals
    assert arrival.json == {"text": f"Hello {name}", "items": [{"n": 9000000000000000001}], "key": "good"}
    assert arrival.path == "/orders/..%2F%40evil.example%2F%3Fx%23/paid"
    assert (arrival.headers["X-Name"], arrival.headers["X-Evil"]) == ('A "B"  X-Evil: 1 \\', None)
    assert "body.items is missing from this event" in gateway.attempts("no-items")[0]["explanation"]
    gateway.stop()
    gateway.start(source() + destination(sink)).cli("events", "retry", "--state", "failed", "--yes")
    assert len(sink.wait_for(3)) == 3


def test_success_when_reads_the_answer(gateway, sink):
    answers = {"yes": (200, b'{"ok":true}'), "no": (200, b'{"ok":false}'), "text": (200, b"fine\n")}
    sink.answer = lambda arrival: answers[arrival.json["id"]]
    gateway.start(source() + destination(sink, "success_when = \"status == 200 and (body.ok or body == 'fine')\""))
    for key in answers:
        gateway.send(event(key))
    gateway.wait_for(yes="delivered", no="failed", text="delivered")


def test_a_delay_is_waited_out(gateway, sink):
    gateway.start(source() + destination(sink, 'delay = "1s"'))
    sent = time.time()
    gateway.send(event("e"))
    sink.wait_for(1)
    assert time.time() - sent >= 0.99


def test_an_expired_delivery_is_cancelled_and_can_still_be_retried(gateway, sink):
    gateway.start(source() + destination(sink, 'expire_after = "100ms"')).cli("destinations", "pause", "sink")
    gateway.send(event("old"))
    time.sleep(0.1)
    gateway.cli("destinations", "resume", "sink")
    gateway.wait_for(old="cancelled")
    assert (sink.arrivals, "expired" in gateway.events()[0]["deliveries"][0]["note"]) == ([], True)
    gateway.cli("events", "retry", "--state", "cancelled", "--yes")
    gateway.wait_for(old="delivered")


def test_the_rate_is_kept(gateway, sink):
    gateway.start(source() + destination(sink, 'rate = "4/h"'))
    for n in range(10):
        gateway.send(event(n))
    gateway.wait_for(**{str(n): "delivered" if n < 4 else "pending" for n in range(10)})
    assert len(sink.arrivals) == 4


def test_a_pause_outlasts_a_restart(gateway, sink):
    gateway.start(source() + destination(sink)).cli("destinations", "pause", "sink")
    gateway.stop()
    gateway.start().send(event("e"))
    assert (gateway.states(), sink.arrivals) == ({"e": "pending"}, [])
    gateway.cli("destinations", "resume", "sink")
    gateway.wait_for(e="delivered")


def test_order_holds_while_attempts_fail(gateway, sink):
    dice, done = random.Random(7), defaultdict(list)

    def answer(arrival):
        if dice.random() < 0.2:
            return 500
        done[arrival.json["order"]].append(arrival.json["step"])
        return 200

    def one_order(order):
        for step in range(8):
            gateway.send(event(f"{order}-{step}", order=order, step=step))

    sink.answer = answer
    gateway.start(source() + destination(sink, BY_ORDER + f"idempotent = true\nretry = {['20ms'] * 20}"))
    with ThreadPoolExecutor(10) as pool:
        list(pool.map(one_order, range(10)))
    until(lambda: sum(map(len, done.values())) == 80)
    assert done == {order: list(range(8)) for order in range(10)}


def test_a_failed_delivery_keeps_its_key_waiting_in_plain_sight(gateway, sink):
    sink.answer = lambda arrival: 500 if arrival.json["id"] in ("first", "second") else 200
    gateway.start(source() + destination(sink, BY_ORDER))
    for key, order in [("first", 1), ("second", 1), ("third", 1), ("other", 2), ("unordered", None)]:
        gateway.send(event(key, order=order))
    gateway.wait_for(first="failed", second="pending", third="pending", other="delivered", unordered="delivered")
    assert gateway.story("third")["deliveries"][0]["waits_for"] == 1
    gateway.cli("events", "cancel", 1)
    gateway.wait_for(second="failed", third="pending")
    gateway.cli("events", "retry", 1, "--state", "cancelled")  # it rejoins, behind the one that is now at the head
    assert gateway.story("first")["deliveries"][0]["waits_for"] == 2
    sink.answer = lambda arrival: 200
    gateway.cli("events", "retry", 2)
    gateway.wait_for(first="delivered", second="delivered", third="delivered")
    assert sink.ids[-3:] == ["second", "first", "third"]


def test_each_attempt_is_signed_as_standard_webhooks(gateway, sink):
    secret = gateway.env["SIGNING"] = "whsec_" + base64.b64encode(b"k" * 32).decode()
    sink.answer = lambda arrival: 404 if len(sink.arrivals) == 1 else 200
    gateway.start(source() + destination(sink, 'sign_with = { env = "SIGNING" }'))
    gateway.send(event("e"), {"webhook-signature": "v1,theirs", "svix-signature": "v1,theirs"})
    for arrival in sink.wait_for(2):
        assert Webhook(secret).verify(arrival.body, dict(arrival.headers))["id"] == "e"
        assert arrival.headers["webhook-id"] == arrival.headers["Idempotency-Key"]
        assert arrival.headers.get_all("svix-signature") == arrival.headers.get_all("webhook-signature")


def test_waiting_callers_share_one_stored_answer(gateway, sink):
    link = (201, b'{"link":"https://pay.example/7"}', {"Content-Type": "application/vnd.pay+json"})
    sink.answer = lambda arrival: time.sleep(0.3) or link
    gateway.start(source(extra='reply = { from = "sink", within = "20s" }') + destination(sink))
    with ThreadPoolExecutor(5) as pool:
        answers = list(pool.map(gateway.send, [event("e")] * 5))
    gateway.stop()
    answers.append(gateway.start().send(event("e")))
    assert {(each.status, each.body, each.headers["Content-Type"]) for each in answers} == {
        (201, link[1], "application/vnd.pay+json")
    }
    assert len(sink.arrivals) == 1


def test_past_the_deadline_the_caller_gets_the_fallback_and_the_delivery_goes_on(gateway, sink):
    gate = threading.Event()
    sink.answer = lambda arrival: gate.wait(30) and (200, b"late")
    reply = 'reply = { from = "sink", within = "200ms", fallback = { status = 202, body = "soon" } }'
    first = gateway.start(source(extra=reply) + destination(sink)).send(event("e"))
    gate.set()
    gateway.wait_for(e="delivered")
    second = gateway.send(event("e"))
    assert [(each.status, each.body) for each in (first, second)] == [(202, b"soon"), (200, b"late")]


def test_a_caller_is_not_shown_a_failure_nor_kept_waiting_for_nothing(gateway, sink):
    sink.answer = lambda arrival: (500, b"a stack trace")
    gateway.start(source(extra='reply = { from = "sink", within = "1h" }') + destination(sink, 'when = "body.wanted"'))
    assert gateway.send(event("fails", wanted=True)).json == {"ok": True, "status": "pending"}
    assert gateway.send(event("unwanted")).verdict == "accepted"


def test_a_new_event_does_not_make_a_waiting_retry_forgotten(gateway, sink):
    sink.answer = lambda arrival: 500 if len(sink.arrivals) == 1 else 200
    gateway.start(source() + destination(sink, 'idempotent = true\nretry = ["1s"]'))
    gateway.send(event("first"))
    until(lambda: sink.arrivals)
    for n in range(5):
        gateway.send(event(n))
    until(lambda: sink.ids.count("first") == 2)


def test_an_order_key_is_the_same_however_the_body_spells_it(gateway, sink):
    sink.answer = lambda arrival: 500
    gateway.start(source() + destination(sink, 'order_by = "{{ body.order }}"'))
    gateway.send(event("first", order=7))
    gateway.wait_for(first="failed")
    gateway.send(event("text", order="7"))
    gateway.send(b"\xef\xbb\xbf" + event("marked", order=7))
    gateway.send(b"id=form&order=7", {"Content-Type": "application/x-www-form-urlencoded"})
    gateway.send(event("other", order=8))
    gateway.wait_for(other="failed", text="pending", marked="pending", form="pending")
    assert sink.ids == ["first", "other"]
