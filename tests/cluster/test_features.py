"""What one gateway does, several do as one."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from tests.cluster.traffic import Traffic, in_state, settled
from tests.support.gateway import destination, event, source
from tests.support.servers import query
from tests.support.waiting import until

SPLIT = ["intake", "delivery"]


def test_roles_split_the_work(start_nodes, url, sink):
    intake, delivery = start_nodes(url, source() + destination(sink), roles=SPLIT)
    assert (delivery.send(event("a")).status, intake.send(event("a")).verdict) == (503, "accepted")
    intake.wait_for(a="delivered")
    assert (intake.children(), sink.ids) == ([], ["a"])
    assert delivery.stop() == 0
    assert query(url, "SELECT role FROM oncehook.nodes") == [("intake",)]


def test_a_role_needs_a_store_that_can_be_shared(gateway, sink):
    done = gateway.configure(source() + destination(sink), 'role = "intake"').run("serve")
    assert done.returncode == 1
    assert "server.role" in done.stderr


def test_a_pause_holds_everywhere_and_a_rate_is_shared(start_nodes, url, sink):
    nodes = start_nodes(url, source() + destination(sink, 'rate = "7/h"'), roles=["all"] * 3)
    nodes[0].cli("destinations", "pause", "sink")
    with Traffic(nodes) as traffic:
        traffic.flow(50)
    [(joined,)] = query(url, "SELECT max(seen_at) FROM oncehook.nodes")
    until(lambda: query(url, "SELECT min(seen_at) > $1 FROM oncehook.nodes", joined + 1500) == [(True,)])
    assert not sink.arrivals
    nodes[1].cli("destinations", "resume", "sink")
    sink.wait_for(7)
    with Traffic(nodes) as traffic:
        traffic.flow(200)
    assert len(in_state(url, "running", "delivered")) == 7


def test_concurrency_is_for_each_node(start_nodes, url, sink):
    released = threading.Event()
    sink.answer = lambda arrival: released.wait(60) and 200
    nodes = start_nodes(url, source() + destination(sink, "concurrency = 3"))
    for n in range(20):
        nodes[0].send(event(n))
    sink.wait_for(6)
    assert len(in_state(url, "running")) == 6
    released.set()


def test_a_stored_answer_reaches_callers_on_other_nodes(start_nodes, url, sink):
    sink.answer = lambda arrival: (200, b'{"link":"pay-7"}')
    tables = source(extra='reply = { from = "sink" }') + destination(sink)
    nodes = start_nodes(url, tables, roles=["intake", "intake", "delivery"])
    with ThreadPoolExecutor(6) as threads:
        answers = list(threads.map(lambda node: node.send(event("a")).json, nodes[:2] * 3))
    assert (answers, sink.ids) == ([{"link": "pay-7"}] * 6, ["a"])


def test_callbacks_and_steps_work_through_any_node(start_nodes, url, sink):
    tables = source() + destination(sink, 'confirm = "callback"\nsteps = true')
    intake, delivery = start_nodes(url, tables, roles=SPLIT)

    def call(node, arrival, header, verb, **body):
        return node.request("POST", f"{urlsplit(arrival.headers[header]).path}/{verb}", json.dumps(body)).json

    for n in range(2):
        intake.send(event(n))
    first, second = sorted(sink.wait_for(2), key=lambda arrival: arrival.json["id"])
    with ThreadPoolExecutor(6) as threads:
        claims = threads.map(
            lambda node: call(node, first, "oncehook-steps", "claim", name="bill"), [intake, delivery] * 3
        )
        assert sorted(each["status"] for each in claims) == ["busy"] * 5 + ["go"]
    call(intake, first, "oncehook-steps", "finish", name="bill", result=7)
    assert call(delivery, first, "oncehook-steps", "claim", name="bill") == {"status": "done", "result": 7}
    assert call(intake, first, "oncehook-callback", "done")["status"] == "recorded"
    assert call(delivery, second, "oncehook-callback", "failed")["status"] == "recorded"
    assert intake.states() == {"0": "delivered", "1": "failed"}


def test_one_alert_goes_out_for_several_nodes(start_nodes, url, sink, new_sink):
    told, pulse, sink.answer = new_sink().start(), new_sink().start(), lambda arrival: 500
    alerts = f"""
[alerts]
to = ["json://127.0.0.1:{told.port}/"]
check_every = "100ms"
heartbeat = "{pulse.url}"
heartbeat_every = "100ms"
"""
    nodes = start_nodes(url, source() + destination(sink) + alerts, roles=["all"] * 3)
    nodes[0].send(event("a"))
    told.wait_for(1)
    pulse.wait_for(len(pulse.arrivals) + 45)  # by when every node has looked many times
    assert len(told.arrivals) == 1


def test_pruning_by_several_nodes_keeps_up_and_spares_what_is_undelivered(start_nodes, url, sink):
    sink.answer = lambda arrival: 500 if arrival.json["id"] == 0 else 200
    nodes = start_nodes(url, source() + destination(sink), server='keep_bodies = "1s"\nkeep_keys = "3s"')
    with Traffic(nodes) as traffic:
        traffic.flow(300)
    settled(url)
    counts = ", ".join(
        f"(SELECT count(*) FROM oncehook.{name})" for name in ("events", "deliveries", "attempts", "keys")
    )
    until(lambda: query(url, f"SELECT {counts}") == [(1, 1, 1, 0)], 60)
    assert (in_state(url, "failed"), sorted(sink.ids)) == ({"0"}, sorted(traffic.acknowledged))


def test_a_node_that_is_stopping_leaves_its_share_of_a_rate_to_the_others(start_nodes, url, sink, gate, new_sink):
    paced = new_sink().start()
    tables = source() + destination(sink) + source("paced", "paced") + destination(paced, 'rate = "1/s"', "paced")
    [older] = start_nodes(url, tables, ["all"])
    older.send(event("slow"))
    sink.wait_for(1)
    [younger] = start_nodes(url, tables, ["all"])
    older.process.terminate()
    until(lambda: "Stopping" in older.log)
    younger.send(event("e"), path="/hooks/paced")
    paced.wait_for(1)
    assert older.process.poll() is None
