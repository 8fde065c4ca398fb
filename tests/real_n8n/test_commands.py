"""`oncehook n8n workflow`, `import`, `publish` and `audit` against an instance."""

import hmac
import json

import pytest

from tests.n8n.workflows import both, decision, effect, flow, node, recipe, respond, webhook
from tests.real_n8n.trials import TOKEN, Sender, generated, move_over, prepare, publish, swap
from tests.support.gateway import SECRET, request

JSON = {"Content-Type": "application/json"}


def test_a_workflow_is_published_with_its_credential_and_then_left_alone(gateway, n8n):
    prepare(gateway, n8n, "shop/first")
    gateway.env["ORDERS_SECRET"] = ""  # the sender has not issued it yet
    assert "Published" in gateway.run("n8n", "workflow", "n8n").stderr
    gateway.env["ORDERS_SECRET"] = SECRET
    gateway.start()
    Sender(gateway.port).send("e1")
    gateway.wait_for(e1="delivered")
    assert "finished" in json.dumps(gateway.attempts("e1"))
    assert request(n8n.port, "POST", "/webhook/shop/first", b"{}", JSON).status == 403

    def everything():
        return n8n.api("GET", "workflows?limit=250"), n8n.api("GET", "credentials?limit=250")

    before = everything()
    assert gateway.run("n8n", "workflow", "n8n").stderr.endswith("Nothing was changed.\n")
    assert everything() == before
    assert TOKEN not in json.dumps(before)


def test_somebody_elses_workflow_at_that_path_is_not_touched(gateway, n8n):
    n8n.publish(flow("Theirs", [webhook("taken")]))
    refused = prepare(gateway, n8n, "taken").run("n8n", "workflow", "n8n")
    assert (refused.returncode, '"Theirs" serves /webhook/taken' in refused.stderr) == (1, True)


def test_the_key_and_type_are_at_hand(gateway, n8n, sink):
    prepare(gateway, n8n, "at-hand")
    publish(gateway, n8n, swap(generated(gateway), "Your nodes", effect(url=sink.url, body="$json")))
    gateway.start()
    Sender(gateway.port, "/hooks/orders?shop=7").send("заказ 100%", type="оплата")
    seen = sink.wait_for(1)[0].json
    assert (seen["key"], seen["type"], seen["query"]) == ("заказ 100%", "оплата", {"shop": "7"})
    assert seen["idempotency_key"] == gateway.events()[0]["deliveries"][0]["idempotency_key"]

    Sender(gateway.port).send("€" * 100)  # too long for a header, and cut inside a character
    assert sink.wait_for(2)[1].json["key"].startswith("%E2%82%AC")


def test_an_instance_is_audited_through_its_api(gateway, n8n):
    n8n.create(flow("Wide open", [webhook("wide-open"), effect()]))
    prepare(gateway, n8n, "audited").cli("n8n", "workflow", "n8n")
    audited = gateway.run("n8n", "audit", n8n.url, "--json")
    found = {(each["workflow"], each["rule"]) for each in map(json.loads, audited.stdout.splitlines())}
    assert audited.returncode == 1
    assert ("Wide open", "open-webhook") in found
    assert "audited (from oncehook)" not in dict(found)

    gateway.env["N8N_API_KEY"] = "not-the-key"
    refused = gateway.run("n8n", "audit", n8n.url)
    assert (refused.returncode, "Check N8N_API_KEY" in refused.stderr) == (2, True)


@pytest.mark.parametrize("kind", ["history", "table"])
def test_an_imported_recipe_no_longer_loses_a_failed_side_effect(gateway, n8n, sink, kind):
    if kind == "table":
        n8n.api("POST", "data-tables", {"name": "handled_events", "columns": [{"name": "event", "type": "string"}]})
    live = n8n.publish(recipe(kind, kind, [effect(url=sink.url)], n8n.credential("crypto", hmacSecret=SECRET)))
    assert Sender(n8n.port, f"/webhook/{kind}").send("before") == 200
    sink.wait_for(1)
    move_over(gateway, n8n, n8n.api("GET", f"workflows/{live['id']}"), **{f"{kind.upper()}_SECRET": SECRET})

    sender = Sender(gateway.port, f"/webhook/{kind}")
    sink.answer = lambda _: 500
    assert [sender.send("e1"), sender.send("e1")] == [200, 200]
    gateway.wait_for(e1="failed")
    sink.answer = lambda _: 200
    gateway.cli("events", "retry", "--state", "failed", "--yes")
    gateway.wait_for(e1="delivered")
    assert sink.ids == ["before", "e1", "e1"]
    assert gateway.request("POST", f"/webhook/{kind}", b'{"id":"forged"}', JSON).status == 401


def test_an_imported_workflow_that_waits_reports_after_its_last_branch(gateway, n8n, sink):
    waits = node("Approval", "wait", {"webhookId": "imported"}, resume="webhook", options={})
    ask = effect("Ask", sink.url, "{ id: 'ask', resume: $execution.resumeUrl }")
    move_over(gateway, n8n, flow("Waits", [webhook("waits"), ask, waits], ["Webhook", effect("Log", sink.url)]))
    Sender(gateway.port, "/webhook/waits").send("e1")
    resume = sink.wait_for(1)[0].json["resume"].partition(str(n8n.port))[2]
    n8n.wait_for_execution(n8n.find("Waits (from oncehook)"), "waiting")
    assert gateway.events()[0]["state"] in ("pending", "running")
    request(n8n.port, "GET", resume)
    gateway.settled()
    assert (sink.ids, gateway.events()[0]["state"]) == (["ask", "e1"], "delivered")


def test_an_imported_workflow_keeps_its_filter_and_its_error_branch(gateway, n8n, sink):
    ours = decision("Wanted?", "={{ $json.headers['x-token'] }}", "equals", "={{ $env.SHOP_TOKEN }}")
    wanted = both(ours, decision("Paid?", "={{ $json.body.type }}", "equals", "paid"))
    bill = effect(url=f"{sink.url}/bill") | {"onError": "continueErrorOutput"}
    main = [webhook("branches", "responseNode"), wanted, bill, respond("Thanks")]
    failing = [("Bill", 1), respond("Sorry", 500), effect("Alert", f"{sink.url}/alert", "{ id: 'alert' }")]
    move_over(gateway, n8n, flow("Branches", main, failing), SHOP_TOKEN=TOKEN)
    sink.answer = lambda arrival: 500 if arrival.json["id"] == "fails" else 200
    for key, kind in (("works", "paid"), ("skipped", "created"), ("fails", "paid")):
        gateway.request("POST", "/webhook/branches", json.dumps({"id": key, "type": kind}), {**JSON, "X-Token": TOKEN})
        gateway.settled()
    assert sink.ids == ["works", "fails", "alert"]
    assert [each["state"] for each in gateway.events()] == ["delivered", "delivered", "failed"]


def trigger_flow(kind, sink, **parameters):
    forward = effect("Forward", sink.url, "{ item: $json, named: $('Trigger').item.json }")
    return flow(kind, [node("Trigger", kind, {"webhookId": kind}, **parameters), forward])


def test_an_imported_telegram_trigger_keeps_its_output_and_its_filter(gateway, n8n, sink):
    exported = trigger_flow("telegramTrigger", sink, updates=["message"], additionalFields={"chatIds": "5, -7"})
    move_over(gateway, n8n, exported, TELEGRAM_SECRET="the-telegram-token")
    updates = [{"update_id": chat, "message": {"chat": {"id": -chat}, "text": "{{ hi }}"}} for chat in (6, 7)]
    for update in updates:
        headers = {**JSON, "X-Telegram-Bot-Api-Secret-Token": "the-telegram-token"}
        gateway.request("POST", "/hooks/telegram", json.dumps(update), headers)
    gateway.wait_for(**{"6": "delivered", "7": "delivered"})
    assert [arrival.json for arrival in sink.arrivals] == [{"item": updates[1], "named": updates[1]}]


def test_an_imported_whatsapp_trigger_keeps_its_output(gateway, n8n, sink):
    exported = trigger_flow("whatsAppTrigger", sink, updates=["messages"], options={"messageStatusUpdates": ["read"]})
    move_over(gateway, n8n, exported, WHATSAPP_SECRET=SECRET, WHATSAPP_VERIFY_TOKEN="the-verify-token")
    values = [{"messages": [{"id": "m1"}]}, {"statuses": [{"id": "m0", "status": "sent"}]}]
    for value in values:
        body = json.dumps({"entry": [{"changes": [{"field": "messages", "value": value}]}]}).encode()
        signature = "sha256=" + hmac.new(SECRET.encode(), body, "sha256").hexdigest()
        assert (
            gateway.request("POST", "/hooks/whatsapp", body, {**JSON, "X-Hub-Signature-256": signature}).status == 200
        )
    gateway.settled()
    assert [arrival.json["item"] for arrival in sink.arrivals] == [{**values[0], "field": "messages"}]
    assert set(gateway.states().values()) == {"delivered"}


def test_an_imported_stripe_trigger_keeps_its_output(gateway, n8n, sink):
    exported = trigger_flow("stripeTrigger", sink, events=["payment_intent.succeeded"])
    move_over(gateway, n8n, exported, STRIPE_SECRET="whsec_only_for_this_test")
    gateway.cli("send", "stripe")
    assert sink.wait_for(1)[0].json["item"]["data"]["object"]["amount"] == 1250
