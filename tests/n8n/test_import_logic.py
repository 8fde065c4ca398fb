"""What an import must not take out of a workflow, and what it must not leave in."""

import pytest

from tests.n8n.imported import Imported
from tests.n8n.workflows import (
    CLAIM,
    ID,
    LITERAL,
    assign,
    both,
    code,
    decision,
    effect,
    flag,
    guarded,
    history,
    hmac_of_raw_body,
    node,
    respond,
    signature_matches,
    sql,
    webhook,
)

MAIL = node("Mail", "gmail")


def token(name="Ours?", header="x-token"):
    return decision(name, f"={{{{ $json.headers['{header}'] }}}}", "equals", LITERAL)


def paid(name="Paid?"):
    return decision(name, "={{ $json.body.type }}", "equals", "paid")


def claim(query=CLAIM, values="={{ [$now, $json.body.id] }}"):
    return sql("Claim", query, values=values)


def test_work_with_an_error_branch_is_not_taken_for_a_refusal():
    imported = Imported(
        [guarded("responseNode"), claim(), flag("Go on?", "$json.n"), effect() | {"onError": "continueErrorOutput"}],
        [("Bill", 1), respond("Sorry", 502), MAIL],
        [("Go on?", 1), respond("Known")],
    )
    assert imported.after() == ["Bill", "Mail", "Fail with 502"]
    assert imported.copy.nodes["Fail with 502"].position[1] > imported.copy.nodes["Mail"].position[1]


@pytest.mark.parametrize(
    ("gate", "stays"),
    [
        (flag("New?", "$json.inserted"), "Bill"),
        (flag("New?", "$json.inserted", "false"), "Mail"),
        (flag("New?", "$json.isDuplicate"), "Mail"),
        (flag("New?", "!$json.isDuplicate"), "Bill"),
        (decision("New?", "={{ $json.id }}", "notExists"), "Mail"),
    ],
)
def test_of_two_like_branches_the_one_for_new_events_stays(gate, stays):
    assert Imported([guarded(), claim(), gate, effect()], [("New?", 1), MAIL]).after() == [stays]


def test_a_decision_loses_its_test_of_the_sender_and_keeps_the_others():
    old_rows = [{"value1": '={{$json["headers"]["x-token"]}}', "value2": LITERAL}, {"value1": "={{$json.body.type}}"}]
    for gate in (both(token(), paid()), node("Ours?", "if", conditions={"string": old_rows})):
        imported = Imported([webhook(), gate, effect()])
        assert (imported.source["auth"]["token"]["header"], imported.after()) == ("x-token", ["Ours?", "Bill"])
        assert "body.type" in imported.copy.nodes["Ours?"].text
        assert "x-token" not in imported.copy.nodes["Ours?"].text and not imported.holds(LITERAL)


@pytest.mark.parametrize(
    "check",
    [
        flag("Check", "$json.headers['x-token'] === $env.T && $json.body.type === 'paid'"),
        code("Check", "if ($json.headers['x-token'] !== $env.T) throw 1;\nif (!$json.body.paid) return [];"),
    ],
)
def test_a_token_check_that_also_filters_stays_and_still_gets_the_token(check, tmp_path):
    imported = Imported([webhook(), check, effect()])
    assert (imported.after(), imported.destination["headers"]["x-token"]) == (["Check", "Bill"], {"env": "T"})
    assert imported.settings(tmp_path).destinations


def test_a_token_for_each_caller_is_no_token_of_the_source():
    find = sql("Find", "SELECT * FROM users WHERE token = $1", values="={{ $json.query.token }}")
    known = decision("Known?", "={{ $json.token }}", "equals", "={{ $('Webhook').item.json.query.token }}")
    rules = [{"conditions": token()["parameters"]["conditions"]}] * 2
    for check in ([find, known], [node("Known?", "switch", rules={"values": rules})]):
        imported = Imported([webhook(), *check, effect()], [("Known?", 1), MAIL])
        assert "auth" not in imported.source and imported.after()[-3:] == ["Known?", "Bill", "Mail"]


def test_a_test_of_the_timestamp_moves_to_the_source_since_a_retry_would_fail_it():
    fresh = flag("In time?", "Date.now() / 1000 - $json.headers['x-timestamp'] < 300")
    text = node("Text", "extractFromFile", operation="text")
    signed = "={{ $json.headers['x-timestamp'] }}.{{ $json.data }}"
    sign = node("Sign", "crypto", action="hmac", type="SHA256", value=signed, dataPropertyName="mac")
    imported = Imported([webhook(), fresh, text, sign, signature_matches(), effect()])
    assert (imported.source["signature"]["signs"], imported.after()) == ("{timestamp}.{body}", ["Text", "Bill"])

    imported = Imported([webhook(), fresh, hmac_of_raw_body(), signature_matches(), effect()])
    assert (imported.source["signature"]["timestamp_header"], imported.after()) == ("x-timestamp", ["Bill"])


def test_a_signature_in_python():
    program = f"""
request = _input.first().json
mac = hmac.new(b'{LITERAL}', raw_body, digestmod=hashlib.sha1).hexdigest()
if mac != request['headers']['x-signature']:
    raise ValueError()
return _input.all()
"""
    imported = Imported([webhook(), node("Check", "code", pythonCode=program), effect()])
    assert imported.source["signature"] == {"header": "x-signature", "algorithm": "hmac-sha1", "encoding": "hex"}
    assert imported.after() == ["Bill"]


@pytest.mark.parametrize(
    ("fields", "used", "stays"),
    [("body", "body.id", False), ("body: body.order", "body.id", True), ("sum: body.sum", "sum", True)],
)
def test_code_that_returns_early_goes_or_else_keeps_its_secret(fields, used, stays):
    program = f"""
const {{ headers, body }} = $input.first().json;
const mac = createHmac('sha256', '{LITERAL}').update(raw).digest('hex');
if (mac !== headers['x-signature']) return [{{ json: {{ valid: false }} }}];
return [{{ json: {{ valid: true, {fields} }} }}];
"""
    imported = Imported(
        [webhook(), code("Check", program), flag("Valid?", "$json.valid"), effect(body=f"$json.{used}")]
    )
    assert ("Check" in imported.after(), imported.holds(LITERAL)) == (stays, stays)


def test_code_that_judged_the_token_for_a_decision_still_gets_it():
    program = "if ($json.headers['x-token'] !== $env.T) return { ok: false };\nreturn { ok: $json.headers['x-token'] };"
    gate = decision("Ours?", "={{ $('Webhook').item.json.headers['x-token'] }}", "equals", "={{ $env.T }}")
    imported = Imported([webhook(), code("Check", program), gate, effect()])
    assert (imported.after(), imported.destination["headers"]["x-token"]) == (["Check", "Bill"], {"env": "T"})


def test_code_stays_if_later_code_reads_what_it_adds():
    program = (
        "if ($json.headers['x-token'] !== $env.T) throw 1;\nreturn [{ json: { ...$json, total: $json.body.sum } }];"
    )
    imported = Imported([webhook(), code("Check", program), code("Tax", "return { tax: $json.total / 5 };")])
    assert imported.after() == ["Check", "Tax"]


@pytest.mark.parametrize(("body", "stays"), [("{}", False), ("$json.shop_secret", True)])
def test_the_senders_secret_leaves_a_node_of_settings_unless_it_is_needed(body, stays):
    sign = hmac_of_raw_body()
    sign["parameters"]["secret"] = "={{ $json.shop_secret }}"
    imported = Imported([webhook(), assign("Setup", shop_secret=LITERAL), sign, signature_matches(), effect(body=body)])
    assert (imported.holds(LITERAL), '"Setup" holds a secret' in imported.to_do) == (stays, stays)


def test_a_node_that_would_hand_on_oncehooks_token_is_named():
    assert '"Bill" reads the Authorization' in Imported([guarded(), effect(body="$json.headers.authorization")]).to_do


@pytest.mark.parametrize(
    ("nodes", "key"),
    [
        ([claim()], "{{ body.id }}"),
        ([claim(values="={{ $execution.id }}, {{ $json.body.id }}")], "{{ body.id }}"),
        ([claim(CLAIM.replace("(id)", "(at, id)"), "={{ [$json.body.shop, $json.body.id] }}")],
         "{{ body.shop }}:{{ body.id }}"),
        ([claim("INSERT INTO seen VALUES ('{{ $json.body.id }}', '{{ $now }}') ON CONFLICT DO NOTHING RETURNING 1")],
         "{{ body.id }}"),
        ([claim("INSERT INTO seen VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING 1")], "{{ body.id }}"),
        ([paid(), history()], "{{ body.type }}:{{ body.id }}"),
        ([paid(), history("={{ $json.body.event_id }}")], "{{ body.event_id }}"),
    ],
)  # fmt: skip
def test_the_key_is_what_the_workflow_told_events_apart_by(nodes, key):
    assert Imported([guarded(), *nodes, effect()]).source["key"] == [key]


@pytest.mark.parametrize(
    "lines",
    [
        [[guarded(), node("Each", "splitOut", fieldToSplitOut="body.events"), history("={{ $json.id }}"), effect()]],
        [[guarded(), code("Each", "return $json.body.all.map(e => ({ id: e.id }));"), history("={{ $json.id }}")]],
        [[guarded(), node("Fetch", "httpRequest"), history("={{ $json.id }}"), effect()]],
        [[guarded(), paid(), history("={{ $json.body.email }}"), MAIL], [("Paid?", 1), effect()]],
    ],
)
def test_deduplication_that_is_not_of_requests_stays(lines):
    imported = Imported(*lines)
    assert (imported.source["key"], "Seen before" in imported.after()) == ("none", True)
    assert '"Seen before" was kept, because' in imported.to_do


def test_a_log_of_events_is_still_written_and_no_longer_stops_a_retry():
    query = "INSERT INTO webhook_events (id, payload) VALUES ($1, $2) ON CONFLICT (id) DO NOTHING RETURNING id"
    log = claim(query, "={{ [$json.body.id, JSON.stringify($json.body)] }}") | {"alwaysOutputData": False}
    imported = Imported([guarded(), log, decision("New?", "={{ $json.id }}", "exists"), effect()])
    assert (imported.source["key"], imported.after()) == (["{{ body.id }}"], ["Claim", "Bill"])
    assert imported.copy.nodes["Claim"].raw["alwaysOutputData"]


@pytest.mark.parametrize(("ttl", "window"), [(30, "30s"), (86400, None)])
def test_a_key_that_soon_expires_becomes_a_window(ttl, window, tmp_path):
    key = f"=seen:{ID[1:]}"
    look = [node("Get", "redis", key=key), decision("New?", "={{ $json.propertyName }}", "empty")]
    imported = Imported([webhook(), *look, node("Put", "redis", operation="set", key=key, expire=True, ttl=ttl), MAIL])
    assert (imported.source.get("window"), imported.after()) == (window, ["Mail"])
    assert imported.settings(tmp_path).sources


@pytest.mark.parametrize("written", ['={{ { "ok": "a: b" } }}', "={{ JSON.stringify({ ok: 'a: b' }) }}"])
def test_a_fixed_answer_in_an_expression_and_beside_a_refusal(written):
    thanks = node("Thanks", "respondToWebhook", respondWith="json", responseBody=written)
    imported = Imported([guarded("responseNode"), paid(), thanks, effect()], [("Paid?", 1), respond("No", 400)])
    assert imported.source["replies"]["accepted"]["body"] == '{"ok": "a: b"}'
    assert imported.after() == ["Paid?", "Bill", "Fail with 400"]


@pytest.mark.parametrize(("status", "codes", "last"), [(400, [400], "No"), (404, None, "Fail with 404")])
def test_a_refusal_reaches_a_sender_that_waits_unless_it_reads_as_n8ns_own(status, codes, last):
    answer = node("Answer", "respondToWebhook")
    imported = Imported([guarded("responseNode"), paid(), answer], [("Paid?", 1), respond("No", status)])
    assert (imported.destination.get("success_codes"), imported.after()[-1]) == (codes, last)


def test_an_answer_beside_the_work_is_not_passed_off_as_its_end():
    imported = Imported([guarded("responseNode"), node("Answer", "respondToWebhook")], ["Webhook", effect()])
    assert ("reply" in imported.source, imported.after()) == (False, ["Bill"])
