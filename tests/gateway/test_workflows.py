"""Callbacks and durable steps over HTTP."""

import json
import time
from urllib.parse import urlsplit

from tests.support.gateway import FAST_RETRY, destination, event, source
from tests.support.waiting import until

CALLBACK = 'confirm = "callback"\n'


def call(gateway, url, verb, headers=None, **fields):
    response = gateway.request("POST", f"{urlsplit(url).path}/{verb}", json.dumps(fields), headers)
    return response.json if response.status == 200 else response.status


def report(gateway, arrival, verb):
    return call(gateway, arrival.headers["Oncehook-Callback"], verb, error="why")["status"]


def awaited(gateway, key):
    return until(lambda: [each["outcome"] for each in gateway.attempts(key)][-1:] == ["started"])


def test_a_report_ends_the_delivery_even_after_a_crash(gateway, sink):
    gateway.start(source() + destination(sink, CALLBACK + 'order_by = "{{ body.type }}"'))
    gateway.send(event("first"))
    gateway.send(event("second"))
    awaited(gateway, "first")
    gateway.kill()
    gateway.start()
    assert sink.ids == ["first"]
    assert [report(gateway, sink.arrivals[0], verb) for verb in ("done", "done", "failed")] == [
        "recorded",
        *["ignored"] * 2,
    ]
    assert report(gateway, sink.wait_for(2)[1], "failed") == "recorded"
    gateway.wait_for(first="delivered", second="failed")
    assert [(each["outcome"], each["answer"]) for each in gateway.attempts("second")] == [
        ("failed", '{"error": "why"}')
    ]


def test_a_report_may_come_before_the_answer(gateway, sink):
    sink.answer = lambda arrival: report(gateway, arrival, "done") and 504
    gateway.start(source() + destination(sink, CALLBACK)).send(event("e"))
    gateway.wait_for(e="delivered")
    gateway.stop()
    assert (gateway.states(), [each["outcome"] for each in gateway.attempts("e")]) == ({"e": "delivered"}, ["done"])


def test_silence_is_unknown_and_a_late_done_still_counts(gateway, sink):
    gateway.start(source() + destination(sink, CALLBACK + 'confirm_within = "200ms"')).send(event("e"))
    gateway.wait_for(e="held")
    assert [each["outcome"] for each in gateway.attempts("e")] == ["unknown"]
    assert report(gateway, *sink.arrivals, "done") == "recorded"
    gateway.wait_for(e="delivered")


def test_an_earlier_attempts_failure_does_not_end_a_later_one(gateway, sink):
    gateway.start(source() + destination(sink, CALLBACK + FAST_RETRY)).send(event("e"))
    assert report(gateway, sink.wait_for(1)[0], "failed") == "recorded"
    first, second = sink.wait_for(2)
    assert (report(gateway, first, "failed"), report(gateway, second, "done")) == ("ignored", "recorded")


def test_a_url_is_good_for_its_own_delivery_and_purpose_alone(gateway, sink):
    gateway.start(source() + destination(sink, CALLBACK + "steps = true")).send(event("e"))
    headers = sink.wait_for(1)[0].headers
    base, _, token = headers["Oncehook-Callback"].rpartition("/")
    for wrong in ("B" + token[1:], token[:20], "%C3%A9", headers["Oncehook-Steps"].rpartition("/")[2]):
        assert call(gateway, f"{base}/{wrong}", "done") == 404
    assert gateway.states()["e"] != "delivered"


def test_a_finished_step_is_not_given_out_again(gateway, sink):
    sink.answer = lambda arrival: 500
    gateway.start(source() + destination(sink, "steps = true")).send(event("e"))
    steps = sink.wait_for(1)[0].headers["Oncehook-Steps"]
    go = call(gateway, steps, "claim", name="invoice")
    assert (go["status"], call(gateway, steps, "claim", name="invoice")) == ("go", {"status": "busy"})
    assert call(gateway, steps, "release", name="invoice") == {"status": "released"}
    assert call(gateway, steps, "claim", name="invoice") == go
    done = {"status": "done", "result": {"id": 9000000000000000001}}
    assert call(gateway, steps, "finish", name="invoice", result=done["result"]) == done
    assert call(gateway, steps, "finish", name="invoice", result="another") == done
    gateway.wait_for(e="failed")
    gateway.cli("events", "retry", 1)
    assert call(gateway, sink.wait_for(2)[1].headers["Oncehook-Steps"], "claim", name="invoice") == done
    assert [call(gateway, steps, "claim", **bad) for bad in ({}, {"name": ""}, {"name": "x", "lease": "5"})] == [
        400
    ] * 3


def test_a_step_whose_outcome_is_unknown_holds_the_delivery(gateway, sink):
    heard = []

    def workflow(arrival):
        heard.append(call(gateway, arrival.headers["Oncehook-Steps"], "claim", name="charge", lease="1ms")["status"])
        time.sleep(0.005)
        return 500 if len(heard) == 1 else 200

    sink.answer = workflow
    gateway.start(source() + destination(sink, "steps = true\n" + FAST_RETRY)).send(event("e"))
    gateway.wait_for(e="held")
    gateway.stop()
    assert (heard, gateway.states()) == (["go", "unknown"], {"e": "held"})


def test_workflows_without_a_webhook_use_the_steps_token(gateway, sink):
    gateway.env["ONCEHOOK_STEPS_TOKEN"] = "the-steps-token"
    gateway.start(source() + destination(sink))
    bearer = {"Authorization": "Bearer the-steps-token"}

    def claim(headers, **fields):
        return call(gateway, "/oncehook/steps", "claim", headers, name="mail", **fields)

    assert [claim(bearer, key=key)["status"] for key in ("monday", "monday", "tuesday")] == ["go", "busy", "go"]
    assert (claim({}, key="x"), claim({"Authorization": "Bearer wrong"}, key="x"), claim(bearer, key="")) == (
        401,
        401,
        400,
    )


def test_a_step_can_be_finished_while_the_gateway_stops(gateway, sink, gate):
    gateway.start(source() + destination(sink, "steps = true")).send(event("e"))
    steps = sink.wait_for(1)[0].headers["Oncehook-Steps"]
    assert call(gateway, steps, "claim", name="invoice")["status"] == "go"
    gateway.process.terminate()
    until(lambda: "Stopping" in gateway.log)
    assert call(gateway, steps, "finish", name="invoice", result=7)["status"] == "done"
    gate.set()
    assert (gateway.process.wait(30), gateway.states()) == (0, {"e": "delivered"})


def test_a_secret_that_a_destination_echoes_reaches_neither_the_caller_nor_the_store(gateway, sink):
    gateway.env["TOKEN"] = "the-destinations-token"
    sink.answer = lambda arrival: (200, f"you sent {arrival.headers['Authorization']}".encode())
    gateway.start(source(extra='reply.from = "sink"') + destination(sink, 'headers.Authorization = { env = "TOKEN" }'))
    assert [gateway.send(event("e")).body for _ in range(2)] == [b"you sent [secret]"] * 2
    gateway.stop()
    assert b"the-destinations-token" not in (gateway.folder / "oncehook.db").read_bytes()
