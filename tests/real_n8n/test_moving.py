"""docs/n8n-migration.md, step by step, with the sender's retries landing on the wrong side of each switch."""

from tests.n8n.workflows import effect, recipe
from tests.real_n8n.trials import Sender, move_over
from tests.support.gateway import SECRET
from tests.support.servers import query


def test_a_live_workflow_moves_over_and_back_and_each_event_is_done_once(gateway, n8n, sink, postgres):
    database = postgres.new_database()
    query(database, "CREATE TABLE handled_events (event text PRIMARY KEY)")
    access = n8n.credential(
        "postgres", host="127.0.0.1", port=postgres.port, user="postgres", database=database.rpartition("/")[2]
    )
    signing = n8n.credential("crypto", hmacSecret=SECRET)
    live = n8n.publish(recipe("postgres", "moving", [effect(url=sink.url)], signing, access))
    original, behind_oncehook = Sender(n8n.port, "/webhook/moving"), Sender(gateway.port, "/webhook/moving")

    def send(sender, *keys):
        assert [sender.send(key) for key in keys] == [200] * len(keys)

    def handled():
        return {key for (key,) in query(database, "SELECT event FROM handled_events")}

    def import_handled():
        (file := gateway.folder / "handled.csv").write_text("\n".join(handled()))
        gateway.cli("keys", "import", file, "--source", "moving")

    def hand_over(keys):
        for key in keys:
            query(database, f"INSERT INTO handled_events VALUES ('{key}') ON CONFLICT DO NOTHING")

    def cancel(keys):
        for each in gateway.events("--state", "pending"):
            if each["key"] in keys:
                gateway.cli("events", "cancel", each["id"])

    send(original, "e1")
    move_over(gateway, n8n, n8n.api("GET", f"workflows/{live['id']}"), MOVING_SECRET=SECRET)

    gateway.cli("destinations", "pause", "moving")
    import_handled()
    send(original, "e2", "e3")
    send(behind_oncehook, "e1", "e2", "e4")
    import_handled()
    send(behind_oncehook, "e3")
    cancel(handled())
    gateway.cli("destinations", "resume", "moving")
    gateway.wait_for(e2="cancelled", e4="delivered")

    gateway.cli("destinations", "pause", "moving")
    hand_over(given := gateway.states().keys())
    send(behind_oncehook, "e5", "e6")
    send(original, "e4", "e5", "e7")
    since = gateway.states().keys() - given
    cancel(since & handled())
    hand_over(since)
    gateway.cli("destinations", "resume", "moving")
    send(original, "e6")
    gateway.wait_for(e5="cancelled", e6="delivered")
    send(original, "e8")
    assert sorted(arrival.json["id"] for arrival in sink.wait_for(8)) == [f"e{n}" for n in range(1, 9)]
