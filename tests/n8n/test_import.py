import json

import pytest

from oncehook.model import Problem
from oncehook.n8n.audit import audit
from tests.n8n.imported import Imported
from tests.n8n.workflows import (
    assign,
    code,
    decision,
    effect,
    history,
    hmac_of_raw_body,
    node,
    recipe,
    respond,
    signature_matches,
    table,
    webhook,
)  # fmt: skip

TIMED = """
const crypto = require('crypto');
const { headers } = $json;
const raw = Buffer.from($binary.data.data, 'base64').toString();
const stamp = headers['x-shop-timestamp'];
const mac = 'v1=' + crypto.createHmac('sha512', 'written-into-the-code').update(`${stamp}.${raw}`).digest('base64');
"""


@pytest.mark.parametrize("kind", ["history", "table", "postgres"])
def test_a_recipe_keeps_only_its_work(kind, tmp_path):
    imported = Imported(workflow=recipe(kind))
    assert list(imported.copy.nodes) == ["Webhook", "Bill"] and imported.after() == ["Bill"]
    assert imported.copy.nodes["Webhook"].word("responseMode") == "lastNode"
    assert audit(imported.copy) == []
    assert imported.source["signature"] == {"header": "x-signature", "algorithm": "hmac-sha256", "encoding": "hex"}
    assert (imported.source["path"], imported.source["key"]) == ("/webhook/orders", ["{{ body.id }}"])
    assert imported.source["replies"]["accepted"]["body"] == '{"received": true}'
    assert imported.source["replies"]["duplicate"]["body"] == '{"known": true}'
    assert imported.destination["url"] == "http://n8n:5678/webhook/orders-oncehook"
    assert list(imported.settings(tmp_path).sources) == ["orders"]


@pytest.mark.parametrize(
    "check",
    [
        [code("Check", TIMED + "if (mac !== headers['x-shop-signature']) throw new Error();\nreturn $input.all();")],
        [
            code("Check", TIMED + "return [{ json: { ...$json, valid: mac === headers['x-shop-signature'] } }];"),
            decision("Valid?", "={{ $json.valid }}", "true", kind="boolean"),
        ],
    ],
)
def test_a_signature_in_code_is_recognised_and_its_secret_left_behind(check):
    imported = Imported([webhook(), *check, effect()])
    assert imported.source["signature"] == {
        "header": "x-shop-signature", "algorithm": "hmac-sha512", "encoding": "base64", "prefix": "v1=",
        "timestamp_header": "x-shop-timestamp", "signs": "{timestamp}.{body}",
    }  # fmt: skip
    assert imported.after() == ["Bill"]
    assert not imported.holds("written-into-the-code")


@pytest.mark.parametrize(("header", "preset"), [("stripe-signature", "stripe"), ("x-shopify-hmac-sha256", "shopify")])
def test_a_known_senders_header_picks_its_preset(header, preset):
    imported = Imported([webhook(), hmac_of_raw_body(), signature_matches(header), effect()])
    assert (imported.source["preset"], "key" in imported.source) == (preset, False)


def test_a_check_that_is_not_understood_stays_and_the_source_does_not_start(tmp_path):
    sorts = "const mac = createHmac('sha256', $env.S).update(Object.keys($json.body).sort().join()).digest('hex');\n"
    imported = Imported([webhook(), code("Check", sorts + "if (mac !== $json.headers.signature) throw 1;"), effect()])
    assert imported.after() == ["Check", "Bill"]
    assert '"Check" was not understood' in imported.to_do
    with pytest.raises(Problem, match="nothing checks who sends"):
        imported.settings(tmp_path)


def test_a_token_on_the_false_branch():
    wrong = decision("Wrong?", "={{ $json.query.token }}", "notEquals", "={{ $env.SHOP_TOKEN }}")
    imported = Imported([webhook(), wrong, effect("Alert")], [("Wrong?", 1), effect()])
    assert imported.source["auth"]["token"] == {"query": "token", "secret": {"env": "SHOP_TOKEN"}}
    assert list(imported.copy.nodes) == ["Webhook", "Bill"]
    assert '"Alert" ran only for rejected' in imported.to_do


@pytest.mark.parametrize(("kind", "table"), [("headerAuth", "token"), ("basicAuth", "basic"), ("jwtAuth", "jwt")])
def test_authentication_and_the_allow_list_move_to_the_source(kind, table):
    options = {"ipWhitelist": "192.0.2.1, 198.51.100.0/24", "ignoreBots": True, "rawBody": True}
    imported = Imported([webhook(authentication=kind, httpMethod="PUT", options=options), effect()])
    assert (list(imported.source["auth"]), imported.source["addresses"]) == ([table], ["192.0.2.1", "198.51.100.0/24"])
    assert (imported.source["method"], imported.destination["method"]) == ("PUT", "PUT")
    assert imported.copy.nodes["Webhook"].get("options") == {"rawBody": True}
    assert "from the credential of" in imported.to_do


def test_what_is_missing_is_said():
    imported = Imported([webhook(), effect()], [node("Nightly", "scheduleTrigger"), "Bill"])
    assert (imported.source["unverified"], imported.source["key"]) == (True, "none")
    assert imported.copy.nodes["Nightly"].disabled
    assert all(words in imported.to_do for words in ("Nothing checked", "No key was found", '"Nightly" is off'))


@pytest.mark.parametrize(
    ("expression", "key"),
    [
        ("={{ $json.body.type }}:{{ $json.body.data?.id }}", ["{{ body.type }}:{{ body.data.id }}"]),
        ("={{ $json.headers['x-id'] || $json.body.id || $execution.id }}", ["{{ headers['x-id'] }}", "{{ body.id }}"]),
        ("={{\n$json.body.id ||\n$json.body.uid\n}}", ["{{ body.id }}", "{{ body.uid }}"]),
        ("={{ String($json.body.items[0].id) }}", ["{{ body.items[0].id }}"]),
        ("={{ `${$json.body.shop}-${$json.body.id}` }}", ["{{ body.shop }}-{{ body.id }}"]),
        ("={{ $json.body.id }}-{{ $now }}", "digest"),
        ("={{ $json.body.email.toLowerCase() }}", "digest"),
    ],
)
def test_the_key_is_followed_back_to_the_request(expression, key):
    imported = Imported([webhook(), assign("Key", key=expression), history("={{ $json.key }}"), effect()])
    assert (imported.source["key"], imported.after()) == (key, ["Key", "Bill"])


def test_a_table_that_the_business_needs_is_not_removed():
    lines = [webhook(), table("Find", "get", "orders"), decision("New?", "={{ $json.id }}", "notExists")]
    imported = Imported([*lines, table("Add", "insert", "orders"), effect()])
    assert imported.after() == ["Find", "New?", "Add", "Bill"]
    assert "seems to hold more than keys" in imported.to_do


def test_code_that_also_prepares_data_stays():
    program = TIMED + "return [{ json: { ok: mac === headers['x-shop-signature'], total: JSON.parse(raw).total } }];"
    gate = decision("Valid?", "={{ $json.ok }}", "true", kind="boolean")
    imported = Imported([webhook(), code("Check", program), gate, effect(body="$json.total")])
    assert imported.after() == ["Check", "Bill"]
    assert '"Check" does more than check' in imported.to_do
    assert not imported.holds("written-into-the-code")


def test_a_removed_node_that_expressions_mention_keeps_its_name():
    imported = Imported([webhook(), history(), effect(body="$('Seen before').item.json.body")])
    assert (imported.after(), imported.copy.nodes["Seen before"].kind) == (["Seen before", "Bill"], "noOp")


def test_an_answer_that_is_worked_out_still_reaches_the_sender():
    answer = node("Answer", "respondToWebhook")
    imported = Imported([webhook(mode="responseNode"), effect(), answer])
    assert (imported.source["reply"], imported.after()) == ({"from": "orders"}, ["Bill", "Answer"])

    imported = Imported([webhook(mode="responseNode"), answer, effect()])
    assert ("reply" in imported.source, imported.after()) == (False, ["Bill"])
    assert "worked out before the work" in imported.to_do


def test_a_workflow_that_waits_reports_back():
    imported = Imported([webhook(mode="responseNode"), respond("OK"), node("Day", "wait", unit="days"), effect()])
    assert (imported.destination["confirm"], imported.destination["confirm_within"]) == ("callback", "121h")
    assert set(imported.after()) == {"Day", "Bill", "Report done"}
    assert audit(imported.copy) == []


def test_each_method_gets_a_source():
    hook = webhook(multipleMethods=True, httpMethod=["GET", "POST"])
    imported = Imported([hook, effect("Got")], [("Webhook", 1), history(), effect()])
    assert [(each["method"], each["key"]) for each in imported.sources.values()] == [
        ("GET", "none"), ("POST", ["{{ body.id }}"]),
    ]  # fmt: skip


@pytest.mark.parametrize("kind", ["telegram", "whatsApp", "stripe", "github", "shopify", "wooCommerce"])
def test_a_trigger_becomes_a_webhook_and_the_steps_to_register_are_given(kind, tmp_path):
    imported = Imported([node("Trigger", f"{kind}Trigger", {"webhookId": "1"}), node("Reply", "telegram")])
    assert (imported.source["preset"], imported.after()) == (kind.lower(), ["As Trigger", "Trigger", "Reply"])
    assert f"https://hooks.example/hooks/{kind.lower()}" in imported.to_do
    assert audit(imported.copy) == []
    assert imported.settings(tmp_path).sources


@pytest.mark.parametrize(
    ("entry", "words"), [(webhook("orders/:id"), ":parameter"), (node("Daily", "scheduleTrigger"), "no Webhook node")]
)
def test_what_cannot_be_adopted_is_refused(entry, words):
    with pytest.raises(Problem, match=words):
        Imported([entry, effect()])


def test_the_command_overwrites_nothing(run, tmp_path):
    (tmp_path / "live.json").write_text(json.dumps(recipe("history")))
    assert "Put ORDERS_SECRET=... into .env" in run("import", "live.json").stdout
    written = {file.name: file.read_bytes() for file in tmp_path.iterdir()}
    assert written.keys() == {"live.json", "live.oncehook.json", "oncehook.toml", ".env"}
    assert run("import", "live.json").returncode == 0
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == written

    (tmp_path / "other.json").write_text(json.dumps(recipe("table", "other")))
    assert "Add the tables in other.oncehook.toml to oncehook.toml" in run("import", "other.json").stdout
    assert (tmp_path / "oncehook.toml").read_bytes() == written["oncehook.toml"]
    (tmp_path / "live.oncehook.json").write_text("edited")
    assert "exists already" in run("import", "live.json").stderr
