"""The search, on each engine, against plain filtering in Python."""

import csv
import gzip
import io
import json
import random

import pytest

from oncehook.admin.find import exporting
from oncehook.admin.find.finder import Finder, select
from oncehook.config import load_settings
from oncehook.model import Problem, Standing, State
from oncehook.store import actions, open_store, search
from oncehook.store.actions import Deed
from oncehook.store.queries import Selection
from tests.support.gateway import source
from tests.support.stores import DAY, NOW, accept, arrival, claim, finish

MINUTE = 60_000


@pytest.fixture(params=["sqlite", "postgres"])
async def store(request, tmp_path):
    location = tmp_path / "s.db" if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
    opened = await open_store(location, serving=True)
    yield opened
    await opened.close()


async def keys(finder, **filters):
    return [each.key for each in (await finder.page(select(**filters), 1000)).events]


@pytest.mark.parametrize("few", [0, 5000])
async def test_pages_add_up_to_every_match_however_short_the_time(store, monkeypatch, few):
    monkeypatch.setattr(search, "_FEW", few)
    monkeypatch.setattr("oncehook.admin.find.finder._FIRST_WIDTH", 16)
    dice, finder = random.Random(5), Finder(store)
    made = [
        arrival(n, b"word%d" % (n % 7), source=dice.choice("ab"), to=dice.sample("xy", n % 3), at=NOW + n * MINUTE)
        for n in range(400)
    ]
    await accept(store, *made)
    await finish(store, *await claim(store, 30, destination="x"), state=State.FAILED)
    await finish(store, *await claim(store, 100, destination="x"))
    [late] = await accept(store, arrival("late", b"word1", source="a", at=NOW + 50 * MINUTE))
    await store.change(lambda session: actions.record(session, Deed("reverify", "", NOW), [(late.event_id, None)]))
    everything = (await finder.page(Selection(), 1000)).events
    assert len(everything) == 401

    def matches(event, s):
        state = s.state if isinstance(s.state, State) else None
        owed = any(state in (None, d.state) and s.destination in (None, d.destination) for d in event.deliveries)
        return (
            s.source in (None, event.source)
            and (s.since or 0) <= event.received_at < (s.until or 2**62)
            and (owed or not (state or s.destination))
            and (s.state is not Standing.UNWANTED or not event.deliveries)
            and s.text in (None, "word1" if event.key == "late" else f"word{int(event.key) % 7}")
        )

    for _ in range(40):
        selection = Selection(
            state=dice.choice([None, State.FAILED, State.PENDING, State.DELIVERED, Standing.UNWANTED]),
            source=dice.choice([None, "a"]),
            destination=dice.choice([None, None, "x"]),
            text=dice.choice([None, None, "word1"]),
            since=dice.choice([None, NOW + dice.randrange(200) * MINUTE]),
            until=dice.choice([None, NOW + dice.randrange(40, 420) * MINUTE]),
        )
        found, before, seconds = [], None, dice.choice([0, 10])
        while (page := await finder.page(selection, 25, before, seconds)).before:
            assert len(page.events) == 25 or page.looked_back_to
            found, before = found + page.events, page.before
        assert [each.id for each in found + page.events] == [e.id for e in everything if matches(e, selection)]


async def test_a_key_finds_an_undelivered_event_that_has_outlived_it(store, tmp_path):
    (tmp_path / "oncehook.toml").write_text(source(to=[]))
    finder, now = Finder(store, lambda: load_settings(tmp_path / "oncehook.toml")), store.clock()
    for age in (200, 1):
        at = now - age * DAY
        await accept(store, arrival("k", at=at, keep=90 * DAY), arrival(age, at=at), now=at)
    assert await keys(finder, key="k") == ["k", "k"]


async def test_text_is_found_however_the_sender_spelled_it(store):
    bodies = {
        "plain": '{"name":"Иван","mail":"Ann+1@Example.com"}'.encode(),
        "escaped": json.dumps({"name": "ИВАН", "url": "a/b"}).replace("/", "\\/").encode(),
        "form": b"name=%D0%98%D0%B2%D0%B0%D0%BD&mail=ann%2B1%40example.com",
        "packed": gzip.compress("иван".encode()),
        "binary": b"\0\xff\\ 100%_sure",
        "other": gzip.compress(b"nothing"),
    }
    await accept(store, *(arrival(key, body) for key, body in bodies.items()))
    finder = Finder(store, mask=lambda _, body: gzip.decompress(body) if body.startswith(b"\x1f") else body)
    assert await keys(finder, text="иван") == ["packed", "form", "escaped", "plain"]
    assert await keys(finder, text=" ann+1@example.COM ") == ["form", "plain"]
    assert await keys(finder, text="a/b") == await keys(finder, text="SCAPE") == ["escaped"]
    assert await keys(finder, text="%_") == ["binary"]
    assert await keys(finder, text="' OR 1=1 --") == await keys(finder, text="\0\ud800") == []


async def test_a_masked_secret_cannot_be_found(store):
    await accept(store, arrival("k", b"token=sesame&order=7"))
    finder = Finder(store, mask=lambda _, body: body.replace(b"sesame", b"[secret]"))
    assert await keys(finder, text="sesa") == []
    assert (await finder.page(select(text="order"), 9)).excerpts == {1: "token=[secret]&order=7"}


async def test_large_bodies_are_read_a_few_at_a_time(store, monkeypatch):
    monkeypatch.setattr(search, "MOST_BYTES_AT_ONCE", 1000)
    await accept(store, *(arrival(n, b"x" * 700_000 + b"end") for n in range(5)))
    assert await keys(Finder(store), text="xend") == ["4", "3", "2", "1", "0"]


async def test_a_tail_gives_each_new_event_once(store):
    await accept(store, arrival("old"))
    looks = Finder(store).tail(Selection(source="orders"))
    assert await anext(looks) == []
    await accept(store, arrival("a"), arrival("elsewhere", source="other"), arrival("b"))
    assert [each.key for each in await anext(looks)] == ["a", "b"]
    await accept(store, arrival("c"))
    assert [each.key for each in await anext(looks)] == ["c"]


async def test_exports_keep_text_as_text(store):
    names = ["=1+1", " @x", "9000000000000000001", "007", "1.10", "12-Mar", "3/4", 'a,"b"\nc', "é", "42", "evt_1.10"]
    await accept(store, *(arrival(key, b"-cmd \0\xff") for key in names))

    async def export(kind):
        return b"".join([piece async for piece in exporting.export(Finder(store), Selection(), kind)])

    rows = list(csv.DictReader(io.StringIO((await export(exporting.Format.CSV)).decode("utf-8-sig"), newline="")))
    assert [row["key"] for row in rows[::-1]] == [*(f"'{each}" for each in names[:7]), *names[7:]]
    assert rows[0]["body"] == "'-cmd \\u0000\\xff"
    assert [json.loads(line)["key"] for line in (await export(exporting.Format.JSONL)).splitlines()] == names[::-1]


@pytest.mark.parametrize(
    ("typed", "fault"),
    [
        ({"state": "faild"}, "failed"),
        ({"since": "soon"}, "not a time"),
        ({"state": ""}, "no state"),
        ({"key": ""}, "empty"),
        ({"text": " "}, "200"),
        ({"ids": [2**63]}, "no event"),
    ],
)
def test_a_mistyped_filter_is_named(typed, fault):
    with pytest.raises(Problem, match=fault):
        select(**typed)
