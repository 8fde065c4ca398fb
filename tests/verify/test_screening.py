"""A request that is slow to unmask is checked away from the event loop."""

import asyncio
import gzip
import json
import os
import signal
import time

import pytest
from msgspec.structs import replace

from oncehook import Rejected
from oncehook.ingest import screening
from oncehook.notation.bodies import QUICK_TO_PARSE
from oncehook.verify import Costly, Sender, sign_for
from oncehook.verify.verifier import QUICK_TO_HASH
from tests.support.waiting import until
from tests.verify.sources import NOW, SIGNABLE, URL, post, preset, preset_settings, signed, table, verifier

DENSE = b"[" + b"1.0," * QUICK_TO_PARSE + b"1]"
LARGE = json.dumps({"event_id": "e1", "text": "x" * 200_000}).encode()


@pytest.mark.parametrize("name", SIGNABLE)
@pytest.mark.parametrize("body", [DENSE, gzip.compress(DENSE, mtime=0)], ids=["plain", "packed"])
def test_in_a_hurry_no_strangers_large_body_is_parsed(name, body, parsed_sizes):
    source = preset(name)
    headers = dict.fromkeys((each.header.lower() for each in source.sender.signature if each.header), "AAAA")
    with pytest.raises((Costly, Rejected)):
        source.admit(post(body, headers), NOW, hurried=True)
    assert parsed_sizes == []


@pytest.mark.parametrize("name", SIGNABLE)
def test_a_usual_event_is_not_costly(name):
    assert preset(name).admit(signed(preset(name)), NOW, hurried=True).events


@pytest.mark.parametrize(
    ("name", "costly"),
    [
        ("github", post(b" " * (QUICK_TO_HASH + 1))),
        ("discord", post(b" " * (QUICK_TO_HASH // 4))),
        ("amocrm", post(url=URL + "?" + "%&" * 300)),
        ("vk", post(b"a=1&" * 600)),
    ],
    ids=["hash", "public key", "query", "many fields"],
)
def test_other_long_work_is_costly_too(name, costly):
    with pytest.raises(Costly):
        preset(name).admit(costly, NOW, hurried=True)


def test_nothing_is_costly_once_a_check_has_passed():
    source = preset("vk", auth={"basic": {"password": "another"}})
    token_first = verifier(auth={"token": {"header": "X-Token", "secret": "another"}})
    assert token_first.admit(signed(token_first, b" " * 2 * QUICK_TO_HASH), NOW, hurried=True).events
    assert source.admit(signed(source, LARGE), NOW, hurried=True).events


def test_an_unsigned_handshake_is_small():
    source = verifier(handshakes=[{"when": {"body": {"ping": "*"}}, "signed": False}])
    assert source.admit(post(b'{"ping":1}'), NOW).events == []
    for body in (b'{"ping":%b}' % DENSE, gzip.compress(b'{"ping":1}')):
        with pytest.raises(Rejected):
            source.admit(post(body), NOW)


@pytest.fixture
async def screen(monkeypatch):
    monkeypatch.setattr(screening, "IDLE_SECONDS", 0.2)
    made = screening.Screen()
    yield made
    await made._retirement
    assert made._child is None


async def status(screen, name, request, source="a"):
    try:
        await screen.check(source, preset(name), request, NOW)
    except Rejected as error:
        return error.status
    return 200


async def test_each_of_many_requests_gets_its_own_answer(screen):
    genuine = signed(preset("vk"), LARGE)
    huge = signed(preset("github"), b" " * 3 * QUICK_TO_HASH)
    cases = [("vk", genuine), ("vk", post(LARGE)), ("github", huge), ("github", replace(huge, body=huge.body[1:]))]
    cases.append(("vk", post(LARGE * 2)))
    found = await asyncio.gather(*(status(screen, name, request, name) for name, request in cases * 2))
    assert found == [200, 401, 200, 401, 413] * 2


async def test_a_flood_at_one_source_is_turned_away_and_lets_another_through(screen, monkeypatch):
    monkeypatch.setattr(screening, "MOST_WAITING_AT_SOURCE", 2.5 * len(LARGE))
    flood = [status(screen, "vk", post(LARGE)) for _ in range(5)]
    other = status(screen, "vk", signed(preset("vk"), LARGE), "b")
    tasks = [asyncio.create_task(each) for each in (*flood, other)]
    assert [await each for each in asyncio.as_completed(tasks)] == [503, 503, 401, 200, 401, 401]


async def test_an_abandoned_requests_pass_is_not_given_to_the_next(screen):
    abandoned = asyncio.create_task(status(screen, "vk", signed(preset("vk"), LARGE)))
    await asyncio.sleep(0.02)
    abandoned.cancel()
    assert await status(screen, "vk", post(LARGE)) == 401


async def test_no_answer_is_no_pass(screen, monkeypatch):
    genuine = signed(preset("vk"), LARGE)
    with monkeypatch.context() as patch:
        patch.setattr(screening, "SECONDS_TO_CHECK", 0)
        assert await status(screen, "vk", genuine) == 503
    assert await status(screen, "vk", genuine) == 200


def test_through_the_gateway(gateway):
    settings = preset_settings("vk")
    gateway.start(table("vk", settings))
    workers = set(gateway.children())
    genuine = sign_for(Sender.of(settings), LARGE, url=URL, now=time.time())
    assert gateway.request("POST", "/hooks/vk", DENSE).status == 401
    [screener] = set(gateway.children()) - workers
    os.kill(screener, signal.SIGKILL)
    until(lambda: gateway.request("POST", "/hooks/vk", genuine.body).status == 200)
    assert [each["key"] for each in gateway.events()] == ["e1"]
    assert "body.secret is missing" in gateway.cli("rejected", "list", "--json")
