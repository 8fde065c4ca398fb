import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

from tests.dashboard.conftest import Api
from tests.support.gateway import ONCEHOOK, SECRET, destination, event, signed, source
from tests.support.waiting import until


def failing(gateway, sink, *keys, tables=""):
    """A running gateway in which these events have failed."""
    sink.answer = lambda arrival: 500
    api = Api(gateway.start(tables or source(to=["sink"]) + destination(sink)))
    for key in keys:
        gateway.send(event(key))
    api.wait_for(**dict.fromkeys(keys, "failed"))
    sink.answer = lambda arrival: 200
    return api


def test_retry_cancel_and_done_are_counted_first_and_recorded(either, sink):
    api = failing(either, sink, "a", "b", "c", "d")
    preview = api.post("/events/retry/preview", state="failed")
    assert (preview["count"], preview["groups"]) == (4, [{"destination": "sink", "state": "failed", "count": 4}])
    assert api.post("/events/cancel", key="a")["changed"] == api.post("/events/done", ids=[api.id("b")])["changed"] == 1
    assert api.post("/events/retry", text='"ID": "c"')["changed"] == 1
    api.wait_for(a="cancelled", b="delivered", c="delivered", d="failed")
    assert sink.ids[4:] == ["c"]
    assert len({each.headers["idempotency-key"] for each in sink.arrivals if each.json["id"] == "c"}) == 1
    done = [(each["action"], each["event"], each["actor"]) for each in api.get("/actions")]
    assert done == [("retry", api.id("c"), "API"), ("done", api.id("b"), "API"), ("cancel", api.id("a"), "API")]
    assert [each["action"] for each in either.records("events", "actions")] == ["retry", "done", "cancel"]


def test_an_action_takes_only_what_was_shown_and_only_once(either, sink):
    api = failing(either, sink, "shown")
    as_of = api.post("/events/retry/preview", state="failed")["as_of"]
    sink.answer = lambda arrival: 500
    either.send(event("later"))
    api.wait_for(later="failed")
    assert api.post("/events/retry", state="failed", as_of=as_of)["changed"] == 1
    sink.wait_for(3)
    api.wait_for(shown="failed")
    assert api.post("/events/retry", state="failed", as_of=as_of)["changed"] == 0
    assert sink.ids == ["shown", "later", "shown"]


def test_racing_replays_with_one_key_add_one_delivery_with_a_new_key(either, sink):
    api = Api(either.start(source(to=["sink"]) + destination(sink, 'order_by = "{{ body.type }}"')))
    either.send(event("a"))
    api.wait_for(a="delivered")
    with ThreadPoolExecutor(6) as pool:
        runs = list(pool.map(lambda _: api.post("/events/replay", {"Idempotency-Key": "k1"}, key="a"), range(6)))
    assert {run["id"] for run in runs} == {"k1"}
    sink.wait_for(2)
    api.wait_for(a="delivered")
    assert api.post("/events/replay", {"Idempotency-Key": "k1"}, key="a") == api.get("/runs/k1")
    keys = [each["idempotency_key"] for each in api.get(f"/events/{api.id('a')}")["deliveries"]]
    assert len(keys) == len(set(keys)) == len({each.headers["idempotency-key"] for each in sink.arrivals}) == 2
    assert api.request("POST", "/api/events/cancel", {"key": "a"}, **{"Idempotency-Key": "k1"}).status == 400


def test_a_replay_repeats_only_the_chosen_deliveries_or_goes_elsewhere(either, sink, new_sink):
    fine, extra = new_sink().start(), new_sink().start()
    others = destination(fine, name="fine") + destination(extra, name="extra")
    api = failing(either, sink, "a", tables=source(to=["sink", "fine"]) + destination(sink) + others)
    assert api.post("/events/replay", state="failed")["changed"] == 1
    assert "--yes" in either.run("events", "replay", api.id("a"), "--to", "extra").stderr
    assert either.records("events", "replay", api.id("a"), "--to", "extra", "--yes")[0]["deliveries"] == 1
    assert (len(sink.wait_for(2)), len(extra.wait_for(1)), len(fine.wait_for(1))) == (2, 1, 1)
    assert api.refusal("/events/replay", key="a", to="extar") == (
        404,
        'There is no destination "extar". Did you mean "extra"?',
    )


def test_a_replay_takes_the_place_of_a_failed_delivery(either, sink):
    api = failing(either, sink, "first", tables=source() + destination(sink, 'order_by = "{{ body.type }}"'))
    either.send(event("second"))
    assert api.post("/events/replay", state="failed")["changed"] == 1
    api.wait_for(first="delivered", second="delivered")
    assert [api.post("/events/retry", state=state)["changed"] for state in ("failed", "cancelled")] == [0, 0]
    assert sink.ids == ["first", "first", "second"]


def test_a_retry_can_use_the_original_settings(gateway, sink):
    def tables(version):
        return source(to=["sink"]) + destination(sink, f'headers = {{ X-Version = "{version}" }}')

    api = failing(gateway, sink, "old", "new", tables=tables(1))
    gateway.stop()
    gateway.start(tables(2))
    gateway.cli("events", "retry", api.id("old"), "--original-settings")
    api.post("/events/retry", key="new")
    assert {each.json["id"]: each.headers["x-version"] for each in sink.wait_for(4)[2:]} == {"old": "1", "new": "2"}


def test_a_delivery_that_awaits_its_report_is_shown_so_and_not_retried(gateway, sink):
    api = Api(gateway.start(source(to=["sink"]) + destination(sink, 'confirm = "callback"')))
    gateway.send(event("a"))
    until(lambda: api.get("/events")["events"][0]["deliveries"][0]["report_due_at"])
    assert api.post("/events/retry", state="pending")["changed"] == 0
    assert "report back" in gateway.cli("events", "list")
    assert b"is to report back by" in api.request("GET", "/events/1").body
    assert api.post("/events/done", state="pending")["changed"] == 1


def test_conflicts_are_compared_released_and_dismissed(either, sink):
    api = Api(either.start(source(to=["sink"]) + destination(sink)))
    for amount in (1, 9000000000000000001, 3, 4):
        either.send(event("x", amount=amount))
    four, three, large = (each["id"] for each in api.get("/events", state="conflict")["events"])
    assert '+  "amount": 9000000000000000001' in api.get(f"/events/{large}")["diff"]
    assert len(api.keys(key="x")) == 4
    assert api.post("/events/release", ids=[large])["changed"] == 1
    assert api.post("/events/dismiss", source="orders")["changed"] == 2
    assert "is released" in either.cli("events", "release", three)
    assert "was released before" in either.cli("events", "release", three)
    assert sorted(each.json["amount"] for each in sink.wait_for(3)) == [1, 3, 9000000000000000001]
    assert api.get(f"/events/{four}")["state"] == "dismissed"


def test_an_erased_event_is_never_sent(either, sink):
    api = failing(either, sink, "gone", "waiting")
    api.post("/events/cancel", key="gone")
    assert "1 undelivered" in api.post("/events/erase/preview", source="orders")["left_out"]
    assert either.records("events", "erase", "--source", "orders", "--yes") == [{"action": "erase", "bodies": 1}]
    for action, more in (("retry", {"state": "cancelled"}), ("replay", {}), ("replay", {"to": "sink"})):
        assert api.post(f"/events/{action}", key="gone", **more)["changed"] == 0
    assert "erased" in either.run("events", "retry", api.id("gone"), "--state", "cancelled").stderr
    assert "were erased at" in either.cli("events", "show", api.id("gone"))
    assert either.send(event("gone")).verdict == "duplicate_ignored"
    assert len(sink.arrivals) == 2


def test_a_long_run_is_carried_out_in_pieces(either, sink):
    api = Api(
        either.start(source(to=["sink"], extra='split = "body.items"', key='"{{ item.id }}"') + destination(sink))
    )
    assert api.post("/destinations/sink/pause") == {"changed": True}
    for start in (0, 600):
        either.send(json.dumps({"items": [{"id": n} for n in range(start, start + 600)]}).encode())
    run = api.post("/events/cancel", destination="sink")
    until(lambda: api.get(f"/runs/{run['id']}")["finished"])
    assert (run["total"], api.get(f"/runs/{run['id']}")["changed"], api.keys(state="pending")) == (1200, 1200, [])
    assert len(api.request("GET", "/api/events/export").body.splitlines()) == 1200
    assert len(either.cli("events", "export", "--format", "csv").splitlines()) == 1201
    assert len(either.events()) == 1200


def test_a_rejected_request_is_diagnosed_and_admitted_after_the_fix(either, sink):
    tables = source(to=["sink"]) + destination(sink)
    api = Api(either.start(tables.replace('encoding = "hex"', 'encoding = "base64"')))
    either.send(event("a"))
    either.send(event("forged"), signed(b"", "another secret"))
    until(lambda: len(api.get("/rejected")["requests"]) == 2)
    assert "hex" in api.get("/rejected/1")["findings"][0]["fix"]
    either.stop()
    either.start(tables)
    assert api.post("/rejected/reverify/preview") == {"ids": [1], "still_rejected": 1, "up_to": 1}
    assert [api.post("/rejected/reverify")["changed"] for _ in range(2)] == [1, 0]
    assert sink.wait_for(1)[0].json["id"] == "a"


def test_the_overview_counts_what_happened_across_a_restart(either, sink):
    api = failing(either, sink, "bad")
    either.stop()
    either.start()
    for body in (event("a"), event("a"), event("a", n=2)):
        either.send(body)
    either.send(event("forged"), signed(b""))
    expected = {"accepted": 2, "duplicate": 1, "conflict": 1, "rejected": 1, "delivered": 1, "failed": 1}
    for period in ("1h", "24h", "7d", "30d"):
        until(
            lambda p=period: (
                expected.items() <= {k: sum(v) for k, v in api.get("/overview", period=p)["series"].items()}.items()
            )
        )
    overview = api.get("/overview")
    assert (overview["failed"], overview["conflicts"], overview["sources"][0]["accepted"]) == (1, 1, 2)
    assert overview["destinations"][0]["mean_wait_ms"] is not None
    assert len(overview["nodes"]) == either.store.startswith("postgres")
    sink.stop()
    either.send(event("b"))
    until(lambda: api.get("/destinations")[0]["down_since"])
    assert b"sink is down" in api.request("GET", "/").body


def test_two_nodes_add_up(new_gateway, postgres):
    database = postgres.new_database()
    nodes = [new_gateway(store=database).start(source(to=[])) for _ in range(2)]
    for n in range(6):
        nodes[n % 2].send(event(n))
    until(lambda: Api(nodes[0]).get("/sources")[0]["accepted"] == 6)
    assert Api(nodes[1]).request("GET", "/").body.count(b"<td>all</td>") == 2


def test_keys_are_found_where_the_index_has_forgotten_them(gateway):
    api = Api(gateway.start(source(to=[]) + source("clicks", to=[], extra='window = "1ms"')))
    gateway.send(event("k"))
    for _ in range(2):
        until(lambda: gateway.send(event("k"), path="/hooks/clicks").verdict == "accepted")
    assert (len(api.keys(key="k")), len(api.keys(key="k", source="orders"))) == (3, 1)
    gateway.stop()
    gateway.start(source("renamed", to=[]))
    assert len(api.keys(key="k")) == len(gateway.events("--key", "k")) == 3


def test_tails_follow_new_events(gateway):
    api = Api(gateway.start(source(to=[])))
    gateway.send(event("old"))
    command = [ONCEHOOK, "events", "tail", "--json", "--config", gateway.config]
    with subprocess.Popen(command, env=gateway.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as tail:
        tail.stderr.readline()
        gateway.send(event("new"))
        line = tail.stdout.readline()
        tail.send_signal(signal.SIGINT)
    assert (json.loads(line)["key"], tail.returncode) == ("new", 0)
    answer = api.get("/events/tail", after=1)
    assert ([each["key"] for each in answer["events"]], answer["after"]) == (["new"], 2)


def test_bad_requests_are_told_why_and_change_nothing(gateway, sink):
    api = failing(gateway, sink, "a")
    assert "stat" in api.refusal("/events/retry", stat="held", source="orders")[1]
    assert "choose some" in api.refusal("/events/cancel")[1]
    assert "not delivered" in api.refusal("/events/retry", state="delivered")[1]
    assert "as_of" in api.refusal("/events/retry", state="failed", as_of="1-2-x")[1]
    assert "ids" in api.refusal("/events/replay", ids=[], source="orders")[1]
    assert "ids" in api.refusal("/rejected/reverify", ids=[])[1]
    assert "no state" in api.refusal("/events/replay", state="", source="orders")[1]
    assert "is empty" in gateway.run("events", "replay", 1, "--to", "", "--yes").stderr
    assert 'Did you mean "orders"' in api.refusal("/events/retry", source="order")[1]
    assert 'Did you mean "sink"' in gateway.run("events", "retry", "--destination", "sinkk", "--yes").stderr
    assert "could reach sink" in api.refusal("/sources/orders/test")[1]
    assert api.refusal("/events/1/steps/done", step="\0\ud800")[0] == 400
    for path, status in {
        "/events/9": 404,
        f"/events/{10**30}": 400,
        "/events?limit=0": 400,
        "/events?since=9999999y": 400,
        "/events?since=0001-01-01": 400,
        "/events?since=1900-01-01&until=9000-12-31": 200,
        "/events?key=%00%ff&source=%00": 200,
        "/rejected/9": 404,
        "/rejected?source=%00": 200,
        "/runs/%00": 404,
        "/nothing": 404,
    }.items():
        assert api.request("GET", f"/api{path}").status == api.request("GET", path).status == status, path
    assert api.keys(state="failed") == ["a"]
    assert [json.loads(each["body"])["status"] for each in api.post("/sources/orders/test", confirm=True)] == [
        "accepted",
        "duplicate_ignored",
    ]
    assert "Traceback" not in gateway.log


def test_secrets_are_masked_wherever_a_body_is_shown(gateway, sink):
    sink.answer = lambda arrival: (500, arrival.body)
    api = Api(gateway.start(source(to=["sink"], extra='mask = ["token"]') + destination(sink)))
    for n in range(2):
        gateway.send(event("a", token=f"body-token-{n}", leak=SECRET), {"X-Leak": SECRET})
    gateway.send(event("b", token="body-token-3", leak=SECRET), signed(b""))
    api.wait_for(a="conflict")
    until(lambda: api.get("/rejected")["requests"] and api.keys(state="failed"))
    for path in ("/events/1", "/events/2", "/events?text=token", "/rejected/1", "/export", "/act/retry?ids=1"):
        shown = api.request("GET", path).body.decode()
        assert "[secret]" in shown, path
        assert SECRET not in shown
        assert "body-token" not in shown


def test_ids_with_a_nul_or_many_digits_stay_apart_on_every_page(either):
    api = Api(either.start(source(to=[])))
    for key in ("a\0b", "a\0c", 9000000000000000001, 9000000000000000002):
        assert either.send(event(key)).verdict == "accepted"
    keys = api.keys()
    assert (len(set(keys)), keys[:2]) == (4, ["9000000000000000002", "9000000000000000001"])
    for key in keys:
        assert api.keys(key=key) == [key]
        for path in (f"/events/{api.id(key)}", f"/events?q={quote(key)}"):
            assert key in api.request("GET", path).body.decode()
