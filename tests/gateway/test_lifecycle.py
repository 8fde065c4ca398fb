"""Starting, stopping, crashing and running out of disk."""

import contextlib
import os
import resource
import signal
import sqlite3
from pathlib import Path

import pytest

from tests.support.gateway import FAST_RETRY, destination, event, source
from tests.support.waiting import until


def is_gone(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    return True


def test_sigterm_finishes_what_is_in_flight_and_starts_nothing(gateway, sink, gate):
    gateway.start(source() + destination(sink, "concurrency = 2"))
    for n in range(5):
        gateway.send(event(n))
    sink.wait_for(2)
    for pid in (gateway.process.pid, *gateway.children()):  # as a service manager does
        os.kill(pid, signal.SIGTERM)
    until(lambda: "Stopping" in gateway.log)
    assert gateway.send(event(5)).verdict == "accepted"
    gate.set()
    assert gateway.process.wait(30) == 0
    assert list(gateway.states().values()) == ["delivered"] * 2 + ["pending"] * 4
    gateway.start().settled()
    assert sorted(sink.ids) == list(range(6))


@pytest.mark.parametrize(("settings", "state", "arrivals"), [("", "held", 1), (FAST_RETRY, "delivered", 2)])
def test_after_sigkill_only_the_attempt_in_flight_is_in_doubt(gateway, sink, gate, settings, state, arrivals):
    gateway.start(source() + destination(sink, f"concurrency = 1\n{settings}"))
    for key in ("flying", "waiting"):
        gateway.send(event(key))
    sink.wait_for(1)
    children = gateway.children()
    gateway.kill()
    until(lambda: all(map(is_gone, children)))
    gate.set()
    gateway.start().wait_for(flying=state, waiting="delivered")
    assert (sink.ids.count("flying"), sink.ids.count("waiting")) == (arrivals, 1)
    assert gateway.send(event("flying")).verdict == "duplicate_ignored"


def test_a_dead_worker_is_replaced(gateway, sink, gate):
    gateway.start(source() + destination(sink)).send(event("flying"))
    sink.wait_for(1)
    os.kill(*gateway.children(), signal.SIGKILL)
    gateway.wait_for(flying="held")
    gate.set()
    gateway.send(event("next"))
    gateway.wait_for(next="delivered")


def test_a_retry_falls_due_across_a_restart(gateway, sink):
    sink.answer = lambda arrival: 500 if len(sink.arrivals) == 1 else 200
    gateway.start(source() + destination(sink, 'idempotent = true\nretry = ["3s"]')).send(event("e"))
    sink.wait_for(1)
    gateway.stop()
    gateway.start().wait_for(e="delivered")


def test_a_full_disk_refuses_and_then_recovers_without_a_restart(gateway, sink):
    gateway.start(source() + destination(sink))
    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (2_000_000, resource.RLIM_INFINITY))
    answers = {n: gateway.send(event(n, pad=os.urandom(50_000).hex())) for n in range(60)}
    refused = [n for n, each in answers.items() if each.status != 200]
    assert {(answers[n].status, answers[n].headers["Retry-After"]) for n in refused} == {(503, "5")}
    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    until(lambda: gateway.request("GET", "/healthz").status == 200)  # with no sender's help
    assert {gateway.send(event(n)).verdict for n in refused} == {"accepted"}
    gateway.wait_for(**{str(n): "delivered" for n in answers})
    assert sorted(sink.ids) == list(answers)


def test_a_store_that_cannot_write_does_not_hold_up_a_stop(gateway, sink):
    gateway.start(source() + destination(sink))
    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (2_000_000, resource.RLIM_INFINITY))
    assert gateway.send(event("big", pad="x" * 3_000_000)).status == 503
    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    until(lambda: gateway.send(event("small")).status == 503)
    assert gateway.stop() == 0


def test_a_second_server_on_the_same_store_is_refused(new_gateway, sink):
    tables = source() + destination(sink)
    first = new_gateway().start(tables)
    (first.folder / "alias.db").symlink_to("oncehook.db")
    done = new_gateway(store="alias.db").configure(tables).run("serve")
    assert (done.returncode, "Another oncehook is serving" in done.stderr) == (1, True)
    assert first.send(event(1)).verdict == "accepted"


def write_sql(path, sql):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(sql)


@pytest.mark.parametrize("kind", ["text", "database", "newer"])
def test_a_file_that_is_not_ours_to_open_is_left_untouched(gateway, sink, kind):
    store = gateway.configure(source() + destination(sink)).folder / "oncehook.db"
    if kind == "text":
        store.write_text("name,amount\n" * 100)
    elif kind == "database":
        write_sql(store, "CREATE TABLE events (id)")
    else:
        gateway.start().stop()
        write_sql(store, "PRAGMA user_version = 99")
    before = store.read_bytes()
    for command in (["serve"], ["events", "list"]):
        done = gateway.run(*command)
        assert done.returncode == 1
        assert ("store format 99" if kind == "newer" else "is not a oncehook store") in done.stderr
    assert store.read_bytes() == before


def test_a_port_in_use_is_named(gateway, sink):
    gateway.env["ONCEHOOK_LISTEN"] = f"127.0.0.1:{sink.port}"
    done = gateway.configure(source() + destination(sink)).run("serve")
    assert (done.returncode, f"Cannot listen on 127.0.0.1:{sink.port}" in done.stderr) == (1, True)


def test_from_init_to_a_delivered_event_and_an_ignored_duplicate(gateway):
    gateway.env |= {"ONCEHOOK_LISTEN": str(gateway.port), "ONCEHOOK_ADMIN_LISTEN": str(gateway.admin_port)}
    del gateway.env["ORDERS_SECRET"]
    (gateway.folder / ".env").write_text("OTHER=kept")
    gateway.cli("init")
    assert gateway.run("init").returncode == 1
    assert (gateway.folder / ".env").read_text().startswith("OTHER=kept\nORDERS_SECRET=")
    assert "is fine" in gateway.cli("check")
    assert "Is the gateway running?" in gateway.run("send").stderr
    answers = gateway.start().cli("send", "--times", 5, "--at-once")
    assert (answers.count('"accepted"'), answers.count('"duplicate_ignored"')) == (1, 4)
    (gateway.folder / "order.json").write_bytes(event("from-a-file"))
    gateway.cli("send", "orders", "order.json")
    gateway.settled()
    assert list(gateway.states().values()) == ["delivered"] * 2
    assert "The example destination got event 2: from-a-file" in gateway.log
