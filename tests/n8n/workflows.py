"""Workflows as people build them without oncehook, for the audit, the import and the benchmark."""

import json

from oncehook.n8n.canvas import stable_id

_VERSIONS = {
    "code": 2, "crypto": 2, "dataTable": 1.1, "httpRequest": 4.2, "if": 2.2, "postgres": 2.6, "removeDuplicates": 2,
    "respondToWebhook": 1.4, "set": 3.4, "wait": 1.1, "webhook": 2,
}  # fmt: skip
CLAIM = "INSERT INTO seen (at, id) VALUES ($1, $2) ON CONFLICT (id) DO NOTHING RETURNING id"
LITERAL = "a-secret-that-must-not-be-shown"
ID = "={{ $('Webhook').first().json.body.id }}"


def node(name, kind, settings=None, **parameters):
    full = kind if "." in kind else f"n8n-nodes-base.{kind}"
    return {"name": name, "type": full, "typeVersion": _VERSIONS.get(kind, 1), "parameters": parameters} | (
        settings or {}
    )


def flow(name, *lines):
    """Each line is a chain of nodes. A name stands for an earlier node, and (name, 1) for its second output."""
    nodes, connections = [], {}
    for row, line in enumerate(lines):
        previous = None
        for column, each in enumerate(line):
            if isinstance(each, dict):
                nodes.append({"id": stable_id(name, each["name"]), "position": [column * 224, row * 192], **each})
            here = (each["name"], 0) if isinstance(each, dict) else (each, 0) if isinstance(each, str) else each
            if previous:
                outputs = connections.setdefault(previous[0], {"main": []})["main"]
                outputs += [[] for _ in range(previous[1] + 1 - len(outputs))]
                outputs[previous[1]].append({"node": here[0], "type": "main", "index": 0})
            previous = here
    return {"name": name, "nodes": nodes, "connections": connections, "settings": {"executionOrder": "v1"}}


def webhook(path="orders", mode="onReceived", name="Webhook", settings=None, **more):
    parameters = {"httpMethod": "POST", "path": path, "responseMode": mode, "options": {}, **more}
    return node(name, "webhook", {"webhookId": stable_id(path), **(settings or {})}, **parameters)


def guarded(mode="onReceived", **more):
    return webhook(mode=mode, authentication="headerAuth", **more)


def effect(
    name="Bill", url="https://billing.example/invoices", body="{ id: $('Webhook').first().json.body.id }", **more
):
    request = {"method": "POST", "url": url, "sendBody": True, "specifyBody": "json", "options": {}}
    return node(name, "httpRequest", **(request | {"jsonBody": f"={{{{ JSON.stringify({body}) }}}}"} | more))


def decision(name, left, operation="equals", right="", kind="string"):
    test = {"id": stable_id(name), "leftValue": left, "rightValue": right}
    test["operator"] = {"type": kind, "operation": operation, "singleValue": "quals" not in operation}
    options = {"caseSensitive": True, "leftValue": "", "typeValidation": "loose", "version": 2}
    return node(name, "if", conditions={"options": options, "conditions": [test], "combinator": "and"}, options={})


def flag(name, script, operation="true"):
    return decision(name, f"={{{{ {script} }}}}", operation, kind="boolean")


def both(first, second):
    """One IF node with the conditions of two."""
    first["parameters"]["conditions"]["conditions"] += second["parameters"]["conditions"]["conditions"]
    return first


def assign(name, **values):
    rows = [{"id": stable_id(key), "name": key, "value": value, "type": "string"} for key, value in values.items()]
    return node(name, "set", assignments={"assignments": rows}, options={})


def respond(name, status=200, **body):
    text = json.dumps(body or {"received": True})
    return node(name, "respondToWebhook", respondWith="json", responseBody=text, options={"responseCode": status})


def code(name, program):
    return node(name, "code", jsCode=program)


def hmac_of_raw_body(credentials=None):
    settings = {"credentials": credentials or {"crypto": {"id": "1", "name": "Shop"}}}
    return node("Sign", "crypto", settings, action="hmac", type="SHA256", binaryData=True, dataPropertyName="mac")


def signature_matches(header="x-signature"):
    return decision("Genuine?", f"={{{{ $json.headers['{header}'] }}}}", "equals", "={{ $json.mac }}")


def history(key=ID):
    return node("Seen before", "removeDuplicates", operation="removeItemsSeenInPreviousExecutions", dedupeValue=key)


def table(name, operation, called="handled_events", **columns):
    which = {"resource": "row", "operation": operation, "dataTableId": {"__rl": True, "mode": "name", "value": called}}
    if operation == "get":
        filters = {"conditions": [{"keyName": "event", "condition": "eq", "keyValue": ID}]}
        return node(name, "dataTable", {"alwaysOutputData": True}, **which, filters=filters)
    values = {"event": ID, **columns}
    schema = [{"id": column, "displayName": column, "type": "string"} for column in values]
    return node(name, "dataTable", **which, columns={"mappingMode": "defineBelow", "value": values, "schema": schema})


def sql(name, query, credentials=None, values=ID):
    settings = {"alwaysOutputData": True, "credentials": credentials or {"postgres": {"id": "1", "name": "Shop"}}}
    return node(name, "postgres", settings, operation="executeQuery", query=query, options={"queryReplacement": values})


def recipe(kind, path="orders", work=None, crypto=None, postgres=None):
    """The usual idempotent webhook: check the signature, skip what was seen, answer, then work."""
    claim = "INSERT INTO handled_events (event) VALUES ($1) ON CONFLICT DO NOTHING RETURNING event"
    *deduplication, gate = {
        "history": [history()],
        "table": [table("Find", "get"), decision("New?", "={{ $json.event }}", "notExists")],
        "postgres": [sql("Claim", claim, postgres), decision("New?", "={{ $json.event }}", "exists")],
    }[kind]
    record = [table("Remember", "insert")] if kind == "table" else []
    start = [webhook(path, "responseNode", options={"rawBody": True}), hmac_of_raw_body(crypto), signature_matches()]
    return flow(
        path,
        [*start, *deduplication, gate, *record, respond("Thanks"), *(work or [effect()])],
        [(gate["name"], 1), respond("Known", known=True)],
        [("Genuine?", 1), respond("Forged", 401, forged=True)],
    )
