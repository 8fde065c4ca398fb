from oncehook.admin.find.finder import Finder
from oncehook.admin.recover.moves import Move
from oncehook.admin.recover.recovery import Recovery
from oncehook.store.batch import Novelty
from oncehook.store.queries import Selection
from tests.support.gateway import destination, event, source


def recovery(history):
    return Recovery(Finder(history.store), "a test", history.clock)


async def plan(history, ids):
    return await recovery(history).plan(Move.ERASE, Selection(ids=ids))


async def carry_out(history, erasure):
    return sum([n async for n in recovery(history).carry_out(erasure)])


async def test_the_words_go_and_the_key_stays(history):
    chosen, other = await history.add("a", "delivered", body=b'"Ada"'), await history.add("b", "delivered")
    await history.furnish(chosen)
    await history.furnish(other, b'"Bob"')
    erasure = await plan(history, [chosen, 999])
    assert (await carry_out(history, erasure), await carry_out(history, erasure)) == (1, 0)
    events = await history.sql("SELECT key, erased_at, query, headers, body FROM events ORDER BY id")
    assert events == [("a", history.now, "", b"{}", b""), ("b", None, "name=Ada", b'{"x-name":"Ada"}', b"{}")]
    for table in ("attempts", "steps", "answers"):
        left = str(await history.sql(f"SELECT * FROM {table}"))
        assert "Ada" not in left
        assert "Bob" in left
    assert await history.sql("SELECT event_id FROM actions WHERE action = 'erase'") == [(chosen,)]
    assert (await history.send("a", body=b'"Ada"')).novelty is Novelty.DUPLICATE


async def test_what_still_waits_is_left_alone(history):
    waiting = [await history.add(state, state) for state in ("pending", "running", "failed", "held")]
    waiting += [await history.add("compared", "delivered"), (await history.send("compared", body=b"[]")).conflict_id]
    cancelled = await history.add("cancelled", "cancelled")
    erasure = await plan(history, [*waiting, cancelled])
    assert erasure.ids == [cancelled]
    assert erasure.left_out.startswith(f"Left out: {len(waiting)} ")
    await history.move(cancelled, "pending")
    assert await carry_out(history, erasure) == 0


def test_an_erased_body_is_in_none_of_the_files(gateway, sink):
    sink.answer = lambda arrival: (200, arrival.body)
    gateway.start(source() + destination(sink))
    for n in range(30):
        gateway.send(event(f"e{n}", name=("Lovelace" if n in (3, 20) else "Babbage") * (3000 if n == 20 else 20)))
    gateway.settled()

    def on_disk():
        return b"".join(file.read_bytes() for file in gateway.folder.glob("oncehook.db*"))

    assert b"Lovelace" in on_disk()
    gateway.cli("events", "erase", 4, 21, "--yes")
    assert b"Lovelace" not in on_disk()
    assert b"Babbage" in on_disk()


def test_an_erased_event_is_never_delivered(gateway, sink):
    sink.answer = lambda arrival: 500 if arrival.json["id"] == "cancelled" else 200
    gateway.start(source() + destination(sink))
    for body in (event("delivered"), event("cancelled"), event("delivered", changed=True)):
        gateway.send(body)
    gateway.settled()
    gateway.cli("events", "cancel", 2, "--yes")
    gateway.cli("events", "dismiss", 3)
    gateway.cli("events", "erase", 1, 2, 3, "--yes")
    for words in (("replay", 1, "--yes"), ("retry", 2, "--state", "cancelled", "--yes"), ("release", 3)):
        done = gateway.run("events", *words)
        assert "erased" in done.stdout + done.stderr, words
    gateway.send(event("last"))
    gateway.settled()
    assert sorted(sink.ids) == ["cancelled", "delivered", "last"]
