import re
import shutil
import stat
import subprocess
import threading
from contextlib import closing
from pathlib import Path

import apsw
import pytest

from oncehook.model import Problem
from oncehook.store import open_store
from oncehook.store.sqlite import file
from tests.support.gateway import FAST_RETRY, destination, event, source
from tests.support.servers import program, query
from tests.support.waiting import until
from tests.upkeep.history import History


def test_a_backup_under_traffic_restores(gateway, sink):
    gateway.start(source() + destination(sink, FAST_RETRY))
    answered, stop = [], threading.Event()

    def traffic():
        while not stop.is_set():
            assert gateway.send(event(f"e{len(answered)}")).verdict == "accepted"
            answered.append(f"e{len(answered)}")

    sender = threading.Thread(target=traffic)
    sender.start()
    until(lambda: len(answered) > 20)
    before = list(answered)
    try:
        gateway.cli("backup", "copy.backup")
    finally:
        stop.set()
        sender.join()
    assert stat.S_IMODE((gateway.folder / "copy.backup").stat().st_mode) == 0o600
    assert [each.name for each in gateway.folder.glob("*copy*")] == ["copy.backup"]
    assert "Another oncehook is serving" in gateway.run("restore", "copy.backup", "--yes").stderr
    gateway.send(event("after"))
    gateway.kill()  # leaves a write-ahead log, which must not be applied to the backup
    assert "--yes" in gateway.run("restore", "copy.backup").stderr
    gateway.cli("restore", "copy.backup", "--yes")
    gateway.start().settled()
    states = gateway.states()
    assert {states[key] for key in before} == {"delivered"}
    assert "after" not in states
    assert gateway.send(event("e0")).verdict == "duplicate_ignored"
    [aside] = gateway.folder.glob("oncehook.db.replaced-*[0-9]")
    with closing(apsw.Connection(str(aside))) as replaced:
        assert replaced.execute("SELECT count(*) FROM events WHERE key = 'after'").get == 1


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_restore_repeats_no_work(gateway, new_sink, by_hand):
    invoices, cache = new_sink(), new_sink()
    tables = destination(invoices, 'order_by = "{{ body.type }}"', "invoices") + destination(cache, FAST_RETRY, "cache")
    gateway.start(source(to=["invoices", "cache"]) + tables)
    for name in ("invoices", "cache"):
        gateway.cli("destinations", "pause", name)
    gateway.send(event("a"))
    gateway.send(event("b"))
    [backup] = gateway.records("backup", "new/folder/")
    assert backup["held"] == 2
    gateway.stop()
    invoices.start(), cache.start()
    if by_hand:
        for each in gateway.folder.glob("oncehook.db*"):
            each.unlink()
        shutil.copy(gateway.folder / backup["path"], gateway.folder / "oncehook.db")
    else:
        gateway.cli("restore", backup["path"], "--yes")
    gateway.start()
    for name in ("invoices", "cache"):
        gateway.cli("destinations", "resume", name)
    gateway.settled()
    assert (gateway.states(), invoices.ids, sorted(cache.ids)) == ({"a": "held", "b": "held"}, [], ["a", "b"])
    assert "restored from a backup" in gateway.cli("events", "show", 1)
    gateway.cli("events", "retry", "--state", "held", "--yes")
    assert [each.json["id"] for each in invoices.wait_for(2)] == ["a", "b"]


def test_a_restore_holds_what_only_its_steps_made_safe_to_repeat(gateway, sink, gate):
    (gateway.folder / "billing.py").write_text("def handle(event): pass")
    handler = '[destinations.billing]\nhandler = "billing:handle"\nidempotent = true\n'
    gateway.start(source(to=["billing", "sink"]) + destination(sink, f"steps = true\n{FAST_RETRY}") + handler)
    gateway.cli("destinations", "pause", "billing")
    gateway.send(event("a"))
    sink.wait_for(1)
    [backup] = gateway.records("backup")
    gate.set()
    gateway.stop()
    gateway.cli("restore", backup["path"], "--yes")
    gateway.start().cli("destinations", "resume", "billing")
    gateway.settled()
    assert ([each["state"] for each in gateway.events()[0]["deliveries"]], sink.ids) == (["held", "held"], ["a"])


def test_what_is_no_sound_backup_changes_nothing(gateway, sink):
    gateway.configure(source() + destination(sink))
    assert "nothing to back up" in gateway.run("backup").stderr
    gateway.start().send(event("a"))
    gateway.cli("backup", "good")
    assert "replaces nothing" in gateway.run("backup", "oncehook.db").stderr
    assert "No such file or directory" in gateway.run("backup", "no/folder").stderr
    gateway.stop()
    good, store = (gateway.folder / "good").read_bytes(), (gateway.folder / "oncehook.db").read_bytes()
    bad = {
        "empty": b"",
        "text": b"id\n" * 999,
        "cut": good[:20_000],
        "holed": good[:8192] + b"\7" * 4096 + good[12288:],
    }
    for name, content in bad.items():
        (gateway.folder / name).write_bytes(content)
    for name in (*bad, "missing", "oncehook.db"):
        done = gateway.run("restore", name, "--yes")
        assert (done.returncode, name in done.stderr, "Traceback" in done.stderr) == (1, True, False), done.stderr
    assert (gateway.folder / "oncehook.db").read_bytes() == store
    assert not list(gateway.folder.glob("*.partial-*")) + list(gateway.folder.glob("*.replaced-*"))


def test_postgres_is_pointed_to_its_own_tools(new_gateway):
    gateway = new_gateway(store="postgresql://user:hunter22@127.0.0.1:1/db").configure(source(to=[]))
    backup, restore = gateway.run("backup"), gateway.run("restore", "x")
    assert (backup.returncode, "pg_dump" in backup.stderr, "pg_restore" in restore.stderr) == (1, True, True)
    assert "hunter22" not in backup.stderr + restore.stderr


def test_the_documented_way_to_restore_postgres(new_gateway, postgres, new_sink, tmp_path):
    sink, old, new = new_sink(), postgres.new_database(), postgres.new_database()
    first = new_gateway(store=old).start(source() + destination(sink))
    first.cli("destinations", "pause", "sink")
    first.send(event("a"))
    dump = tmp_path / "oncehook.dump"
    subprocess.run([program("pg_dump", "postgresql"), "--format=custom", f"--file={dump}", old], check=True)
    first.kill()
    subprocess.run([program("pg_restore", "postgresql"), "--no-owner", f"--dbname={new}", dump], check=True)
    page = (Path(__file__).parents[2] / "docs" / "operations.md").read_text(encoding="utf-8")
    query(new, re.findall(r"```sql\n(.*)\n```", page)[0])
    second = new_gateway(store=new).start(source() + destination(sink.start()))
    second.cli("destinations", "resume", "sink")
    assert [second.send(event(key)).verdict for key in "ab"] == ["duplicate_ignored", "accepted"]
    second.wait_for(a="held", b="delivered")
    assert sink.ids == ["b"]


@pytest.fixture
async def outdated(tmp_path, monkeypatch):
    """A store with one event, and a release that has one more migration."""
    store = await open_store(tmp_path / "oncehook.db", serving=True)
    await History(store).send("a")
    await store.close()
    assert not list(tmp_path.glob("*.backup"))
    (tmp_path / str(file.VERSION + 1)).mkdir()
    (tmp_path / str(file.VERSION + 1) / "new.sql").write_text("ALTER TABLE events RENAME key TO renamed;")
    monkeypatch.setattr(file, "MIGRATIONS", tmp_path)
    monkeypatch.setattr(file, "VERSION", file.VERSION + 1)
    return tmp_path / "oncehook.db", tmp_path / f"oncehook.db.format-{file.VERSION - 1}.backup"


async def test_a_migration_starts_with_a_backup(outdated):
    path, kept = outdated
    with closing(file.connect(path)) as connection:
        file.migrate(connection)
        assert connection.execute("SELECT renamed, state FROM events, deliveries").get == ("a", "pending")
    with closing(apsw.Connection(str(kept))) as backup:
        assert backup.execute("SELECT key, user_version FROM events, pragma_user_version").get == (
            "a",
            file.VERSION - 1,
        )


async def test_no_backup_no_migration(outdated):
    path, kept = outdated
    kept.mkdir()
    with pytest.raises(Problem, match="Cannot copy"):
        await open_store(path, serving=True)
    assert file.version_of(path) == file.VERSION - 1
