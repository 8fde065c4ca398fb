import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oncehook.model import Problem
from oncehook.n8n.adopting import adopt
from oncehook.n8n.audit import RULES, audit
from oncehook.n8n.canvas import MARK
from oncehook.n8n.graph import Workflow
from tests.n8n.workflows import (
    CLAIM,
    ID,
    LITERAL,
    assign,
    code,
    decision,
    effect,
    flow,
    guarded,
    history,
    hmac_of_raw_body,
    node,
    recipe,
    respond,
    signature_matches,
    sql,
    table,
    webhook,
)  # fmt: skip

SAVE = node("Save", "postgres", operation="upsert", table="orders")
OURS = guarded("lastNode", settings={"notes": MARK})
SIGNS_PARSED = """
const payload = JSON.stringify($json.body);
const mac = require('crypto').createHmac('sha256', $env.SHOP_SECRET).update(payload).digest('hex');
if (mac !== $json.headers['x-signature']) throw new Error('forged');
return $input.all();
"""
SIGNS_OUTGOING = """
if (!$env.CRM_SECRET) throw new Error('not set');
const signature = require('crypto').createHmac('sha256', $env.CRM_SECRET).update(JSON.stringify($json)).digest('hex');
return [{ json: { signature } }];
"""
STATIC = """
const memory = $getWorkflowStaticData('global');
const id = $json.body.id;
if (memory.seen.includes(id)) return [];
memory.seen.push(id);
return $input.all();
"""


def with_key(value):
    return effect(headerParameters={"parameters": [{"name": "Idempotency-Key", "value": value}]})


def crypto(value):
    return node("Sign", "crypto", action="hmac", value=value, dataPropertyName="mac")


# fmt: off
CASES = {
    "open": ([[webhook(), SAVE]], {("open-webhook", "Webhook")}),
    "a header that is only there": (
        [[webhook(), decision("Has", "={{ $json.headers['x-api-key'] }}", "exists"), SAVE]],
        {("open-webhook", "Webhook")}),
    "a disabled check": (
        [[webhook(), hmac_of_raw_body(), {**signature_matches(), "disabled": True}, SAVE]],
        {("open-webhook", "Webhook"), ("unused-signature", "Sign")}),
    "a check that is not connected": (
        [[webhook(), SAVE], [hmac_of_raw_body(), signature_matches()]], {("open-webhook", "Webhook")}),
    "a signature for a request that goes out": (
        [[webhook(), code("Sign", SIGNS_OUTGOING), with_key("={{ $json.signature }}")]], {("open-webhook", "Webhook")}),
    "parsed, through a Set node": (
        [[webhook(), assign("Text", text="={{ JSON.stringify($json.body) }}"), crypto("={{ $json.text }}"),
          signature_matches(), SAVE]],
        {("parsed-signature", "Sign")}),
    "parsed, in code": ([[webhook(), code("Check", SIGNS_PARSED), SAVE]], {("parsed-signature", "Check")}),
    "saved before the check": (
        [[webhook(), SAVE, hmac_of_raw_body(), signature_matches()]], {("effect-before-check", "Save")}),
    "saved beside the check": (
        [[webhook(), hmac_of_raw_body(), signature_matches()], ["Webhook", SAVE]], {("effect-before-check", "Save")}),
    "both branches go on": (
        [[webhook(), hmac_of_raw_body(), signature_matches(), SAVE], [("Genuine?", 1), "Save"]],
        {("effect-before-check", "Save")}),
    "billed before deduplication": (
        [[guarded(), effect(), history()]],
        {("effect-before-deduplication", "Bill"), ("capped-history", "Seen before")}),
    "a key of the execution": (
        [[guarded(), assign("Key", key="=order-{{ $execution.id }}"), history("={{ $json.key }}")]],
        {("unstable-key", "Seen before"), ("capped-history", "Seen before")}),
    "a key of the clock, in code": (
        [[guarded(), code("Key", "const key = `${$json.body.id}-${Date.now()}`;\nreturn [{ json: { key } }];"),
          history("={{ $json.key }}")]],
        {("unstable-key", "Seen before"), ("capped-history", "Seen before")}),
    "a random Idempotency-Key": ([[guarded(), with_key("={{ Math.random() }}")]], {("unstable-key", "Bill")}),
    "find, or else create": (
        [[guarded(), table("Find", "get", "customers"), decision("New?", "={{ $json.id }}", "notExists"),
          table("Add", "insert", "customers"), SAVE], [("New?", 1), "Save"]],
        {("check-then-insert", "Find"), ("no-deduplication", "Add")}),
    "recorded after the work": (
        [[guarded(), sql("Find", "SELECT n FROM done WHERE id = $1"), decision("Old?", "={{ $json.n }}", "exists")],
         [("Old?", 1), effect(), sql("Note", "INSERT INTO done VALUES ($1)")]],
        {("check-then-insert", "Find")}),
    "a time beside the key": (
        [[guarded(), sql("Claim", CLAIM, values="={{ [$now, $json.body.id] }}"), effect()]],
        {("key-before-work", "Claim")}),
    "a time as the key": (
        [[guarded(), sql("Claim", CLAIM, values="={{ $json.body.id }},{{ $now }}")]], {("unstable-key", "Claim")}),
    "a counter in Redis": (
        [[guarded(), node("Count", "redis", operation="incr", key="=idem:{{ $json.body.id }}"),
          decision("First?", "={{ Object.values($json)[0] }}", "equals", 1, "number"), effect()]],
        {("key-before-work", "Count")}),
    "static data under any name": (
        [[guarded(), code("Code", STATIC.replace("seen", "ids")), effect()]], {("static-data", "Code")}),
    "an answer on a branch above the work": (
        [[guarded("responseNode", settings={"notes": MARK}), respond("Thanks")], ["Webhook", SAVE]],
        {("early-answer", "Thanks")}),
    "fine: an answer on a branch below the work": (
        [[guarded("responseNode", settings={"notes": MARK}), SAVE], ["Webhook", respond("Thanks")]], set()),
    "fine: a signature that is merged with the request": (
        [[webhook(), node("Merge", "merge"), signature_matches(), SAVE], ["Webhook", hmac_of_raw_body(), "Merge"]],
        set()),
    "within a batch": (
        [[guarded(), node("Unique", "removeDuplicates"), effect()]],
        {("batch-only", "Unique"), ("no-deduplication", "Bill")}),
    "static data": ([[guarded(), code("Skip", STATIC), effect()]], {("static-data", "Skip")}),
    "a message for every copy": (
        [[node("Bot", "telegramTrigger", {"webhookId": "1"}), node("Reply", "telegram")]],
        {("no-deduplication", "Reply")}),
    "Retry On Fail": ([[OURS, {**effect(), "retryOnFail": True}]], {("retry-on-fail", "Bill")}),
    "work after an invoice": ([[OURS, effect(), SAVE]], {("repeated-on-retry", "Bill")}),
    "an answer before the work": ([[guarded(settings={"notes": MARK}), SAVE]], {("early-answer", "Webhook")}),
    "a long wait": ([[OURS, node("Wait", "wait", amount=2, unit="minutes"), SAVE]], {("long-wait", "Wait")}),
    "an unused Respond node": ([[guarded(), respond("Thanks")]], {("cannot-answer", "Webhook")}),
    "fine: a token from a variable": (
        [[webhook(), decision("Ours?", "={{ $json.headers.authorization }}", "equals", "={{ $env.TOKEN }}"), SAVE]],
        set()),
    "fine: an alert about forged requests": (
        [[webhook(), hmac_of_raw_body(), signature_matches(), SAVE], [("Genuine?", 1), {**SAVE, "name": "Count"}]],
        set()),
    "fine: an Idempotency-Key": ([[guarded(), with_key(ID)]], set()),
    "fine: only reading": ([[guarded(), node("Rows", "googleSheets"), node("Page", "httpRequest")]], set()),
    "fine: a short wait": ([[OURS, node("Wait", "wait", amount=10), effect()]], set()),
    "fine: a schedule": ([[node("Daily", "scheduleTrigger"), node("Unique", "removeDuplicates"), effect()]], set()),
    "fine: unknown nodes in a circle": (
        [[guarded(), node("A", "n8n-nodes-other.thing", x=[1, None]), node("B", "@scope/more.other"), "A"]], set()),
}
SECRETS = [
    node("Leak", "crypto", action="hmac", secret=LITERAL),
    node("Leak", "httpRequest", headerParameters={"parameters": [{"name": "X-Api-Key", "value": LITERAL}]}),
    node("Leak", "httpRequest", url=f"https://shop.example/orders?access_token={LITERAL}"),
    node("Leak", "httpRequest", url=f"https://user:{LITERAL}@shop.example/"),
    code("Leak", f"const webhookSecret = '{LITERAL}';"),
    code("Leak", f"crypto.createHmac('sha256', '{LITERAL}')"),
    decision("Leak", "={{ $json.headers['x-token'] }}", "equals", LITERAL),
    code("Leak", f"if ($json.headers['x-api-key'] !== '{LITERAL}') throw 1;"),
    code("Leak", f"const key = $env.SHOP_SECRET || '{LITERAL}';"),
    code("Leak", f"hmac.new(b'{LITERAL}', raw, 'sha256')"),
    node("Leak", "httpRequest", url="https://hooks.slack.com/" + "services/T0/B0/" + "a" * 24),
    node("Leak", "stickyNote", content="the key is sk_" + "live_" + "0" * 24),
]
# fmt: on


def found_in(workflow):
    return {(finding.rule, finding.node) for finding in audit(Workflow(workflow))}


@pytest.mark.parametrize("case", CASES)
def test_findings(case):
    lines, expected = CASES[case]
    assert found_in(flow(case, *lines)) == expected


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("history", {("capped-history", "Seen before"), ("key-before-work", "Seen before")}),
        ("table", {("check-then-insert", "Find"), ("key-before-work", "Remember")}),
        ("postgres", {("key-before-work", "Claim")}),
    ],
)
def test_the_usual_recipes(kind, expected):
    assert found_in(recipe(kind)) == expected


@pytest.mark.parametrize("leak", SECRETS)
def test_a_secret_is_found_and_not_repeated(leak):
    [finding] = audit(Workflow(flow("Leaks", [leak])))
    assert (finding.rule, finding.node) == ("secret-in-node", "Leak")
    assert LITERAL not in repr(finding)


def test_references_to_secrets_are_no_secrets():
    header = {"parameters": [{"name": "Authorization", "value": "=Bearer {{ $env.TOKEN }}"}]}
    nodes = [node("A", "httpRequest", headerParameters=header), code("B", "const secret = 'YOUR_SECRET_HERE';")]
    nodes.append(code("C", "if (typeof token !== 'string') return { password: 'required', pageToken: 'page-two' };"))
    assert found_in(flow("Clean", nodes)) == set()


def test_an_expression_through_hundreds_of_nodes_is_followed_only_so_far():
    triple = [assign(f"Set {number}", key="={{ $json.key + $json.key + $json.key }}") for number in range(900)]
    assert found_in(flow("Deep", [guarded(), *triple, history("={{ $json.key }}")])) == {
        ("capped-history", "Seen before")
    }


def test_every_rule_is_in_the_guide():
    guide = (Path(__file__).parents[2] / "docs/n8n.md").read_text()
    assert [rule for rule in RULES if f"`{rule}`" not in guide] == []


def test_every_rule_has_a_case():
    assert {rule for _, found in CASES.values() for rule, _ in found} | {"secret-in-node"} == set(RULES)


_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from(["", "=", ID, "={{ $json", "hmac", "get"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["value", "name", "conditions"]), inner)
    ),
    max_leaves=4,
)


def _places(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(inner, dict | list):
            yield from _places(inner)


@settings(max_examples=400)
@given(st.sampled_from(["history", "table", "postgres", *CASES]), st.data())
def test_a_damaged_workflow_gives_findings_or_a_plain_error(kind, data):
    workflow = json.loads(json.dumps(flow(kind, *CASES[kind][0]) if kind in CASES else recipe(kind)))
    for _ in range(3):
        places = list(_places(workflow))
        holder, key = places[data.draw(st.integers(0, len(places) - 1))]
        holder[key] = data.draw(_VALUES)
    try:
        assert all(finding.harm and finding.fix for finding in audit(Workflow(workflow)))
        adopt(Workflow(workflow), "http://n8n", "https://hooks")
    except Problem as problem:
        assert str(problem)


def test_the_command_names_the_node_the_harm_and_the_fix(run, tmp_path):
    hostile = flow("Shop\x1b[2J", [webhook(name="Hook\nInjected"), SAVE])
    (tmp_path / "a.json").write_bytes(b"\xef\xbb\xbf" + json.dumps(hostile, indent=1).replace("\n", "\r\n").encode())
    audited = run("audit", "a.json")
    assert audited.returncode == 1
    assert '"Hook\\nInjected": open-webhook' in audited.stdout
    assert "Anyone who learns the URL" in audited.stdout and "Fix: Turn on" in audited.stdout
    assert "\x1b" not in audited.stdout


def test_a_folder_is_read_to_its_end(run, tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "package.json").write_text("{}")
    (tmp_path / "clean.json").write_text(json.dumps(flow("Clean", [guarded(), SAVE])))
    assert (run("audit", ".").returncode, run("audit", ".").stdout) == (0, "No findings in 1 workflow.\n")

    (tmp_path / "broken.json").write_text('{"nodes": [')
    (tmp_path / "deep/ALL.JSON").write_text(json.dumps([recipe("postgres"), flow("Open", [webhook()])]))
    audited = run("audit", ".", "--json")
    assert (audited.returncode, "broken.json is not valid JSON" in audited.stderr) == (2, True)
    assert [json.loads(line)["rule"] for line in audited.stdout.splitlines()] == ["key-before-work", "open-webhook"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "cannot read"),
        (b"", "not valid JSON"),
        (b'{"name": "x"}', "not an n8n workflow"),
        (b'{"nodes": [7]}', "node 1 has no name"),
        (b'{"nodes": [], "connections": {"a": 1}}', '"connections"'),
        (b"[" * 100_000, "nested too deeply"),
        ("{}".encode("utf-16"), "not UTF-8"),
        (json.dumps({"nodes": [{}] * 1001}).encode(), "over 1,000 nodes"),
    ],
    ids=range(8),
)
def test_unreadable_input_is_named(run, tmp_path, content, words):
    if content is not None:
        (tmp_path / "w.json").write_bytes(content)
    audited = run("audit", "w.json")
    assert (audited.returncode, audited.stdout) == (2, "")
    assert words in audited.stderr and "w.json" in audited.stderr
