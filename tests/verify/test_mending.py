"""The usual mistakes, as a user meets them: a rejection at a running gateway, `explain`, the fix, and `reverify`."""

import time
from typing import NamedTuple
from urllib.parse import urlsplit

import pytest

from oncehook.verify import Sender, sign_for
from tests.support.gateway import Gateway
from tests.support.waiting import until
from tests.verify.keys import b64
from tests.verify.sources import TOPIC, table

PUBLIC = "https://shop.example/hooks/url"
PLAIN = {"signature": {"header": "X-Signature"}, "key": "{{ body.id }}"}


class Case(NamedTuple):
    configured: dict
    right: dict
    advice: str
    age: int = 0


def secret(name):
    return b64(f"the secret of {name}".encode())


def signature(advice, age=0, both=None, **truth):
    mistaken = {**PLAIN["signature"], **(both or {})}
    return Case({**PLAIN, "signature": mistaken}, {**PLAIN, "signature": mistaken | truth}, advice, age)


TIMED = {"timestamp_header": "X-Time", "signs": "{timestamp}.{body}"}
CASES = {
    "encoding": signature('encoding = "base64"', encoding="base64"),
    "algorithm": signature('algorithm = "hmac-sha512"', algorithm="hmac-sha512"),
    "decoded": signature('secret_encoding = "base64"', secret_encoding="base64"),
    "stamped": signature('signs = "{timestamp}.{body}"', **TIMED),
    "skew": signature('tolerance = "12m"', age=630, both=TIMED, tolerance="12m"),
    "spaced": Case({**PLAIN, "secret": secret("spaced") + " "}, PLAIN, "a space or a line end around it"),
    "swapped": Case(PLAIN, {**PLAIN, "secret": secret("token")[::-1]}, 'the source "spare"'),
    "preset": Case({"preset": "github"}, {"preset": "stripe"}, 'preset = "stripe"'),
    "url": Case({"preset": "square"}, {"preset": "square", "public_url": PUBLIC}, f'public_url = "{PUBLIC}"'),
    "token": Case({"preset": "telegram", "secret": "an-outdated-token"}, {"preset": "telegram"}, "not the sender's"),
    "query": Case({"preset": "tilda", "secret": "another-outdated-one"}, {"preset": "tilda"}, "not the sender's"),
}
SPARE = {"preset": "github", "secret": secret("token")[::-1]}


def settings(name, side):
    return {"secret": secret(name), **getattr(CASES[name], side)}


def config(side):
    return "".join(table(name, settings(name, side)) for name in CASES) + table("spare", SPARE)


def genuine(name, side, url):
    sender = Sender.of({each: value for each, value in settings(name, side).items() if each != "public_url"})
    return sign_for(sender, None, url=url, now=time.time() - CASES[name].age)


@pytest.fixture(scope="module")
def rejected(tmp_path_factory):
    """A gateway that has rejected one genuine request for each mistake. For each, the request, answer and id."""
    gateway = Gateway(tmp_path_factory.mktemp("mending"))
    try:
        gateway.start(config("configured"))
        sent = {}
        for name in CASES:
            request = genuine(name, "right", settings(name, "right").get("public_url", f"https://x/hooks/{name}"))
            target = f"/hooks/{name}?{urlsplit(request.url).query}".rstrip("?")
            headers = {**request.headers, "host": "shop.example"}
            sent[name] = request, gateway.request("POST", target, request.body, headers)
        rows = until(lambda: len(found := gateway.records("rejected", "list")) == len(CASES) and found)
        yield gateway, {row["source"]: (*sent[row["source"]], row["id"]) for row in rows}
    finally:
        gateway.kill()


@pytest.mark.parametrize("name", CASES)
def test_explain_names_the_fix_and_nothing_that_would_pass(rejected, name):
    gateway, sent = rejected
    request, answer, number = sent[name]
    assert answer.status == 401
    assert answer.json == {
        "ok": False,
        "message": "unauthorized" if name in ("token", "query") else "signature mismatch",
    }
    told = gateway.configure(config("configured")).cli("rejected", "explain", number)
    assert CASES[name].advice in told
    secrets = [settings(each, side)["secret"].strip() for each in CASES for side in ("configured", "right")]
    signatures = [value[-20:] for header, value in request.headers.items() if "signature" in header]
    assert not any(each in told + gateway.log for each in secrets + signatures)


def test_reverify_admits_them_after_the_fix_and_only_once(rejected):
    gateway, _ = rejected
    total = len(CASES)
    [before] = gateway.configure(config("configured")).records("rejected", "reverify", "--yes")
    assert (before["accepted"], before["still_rejected"], gateway.events()) == (0, total, [])
    [after] = gateway.configure(config("right")).records("rejected", "reverify", "--yes")
    assert (after["accepted"], after["still_rejected"]) == (total, 0)
    assert gateway.records("rejected", "reverify", "--yes")[0]["accepted"] == 0
    assert sorted(each["source"] for each in gateway.events()) == sorted(CASES)


def test_only_reverify_confirms_a_subscription(gateway, host):
    def sns(topic):
        return table("sns", {"preset": "sns", "values": {"topic_arn": topic}, **host.settings})

    gateway.start(sns(TOPIC + "-old"))
    assert gateway.request("POST", "/hooks/sns", host.sns_body("SubscriptionConfirmation")).status == 401
    [row] = until(lambda: gateway.records("rejected", "list"))
    gateway.stop()
    assert "reverify" in gateway.configure(sns(TOPIC)).cli("rejected", "explain", row["id"])
    assert "/?Token=t0" not in host.asked
    gateway.cli("rejected", "reverify", row["id"])
    assert host.asked.count("/?Token=t0") == 1
