import pytest

from oncehook import Problem
from oncehook.notation.tables import Mistake, Reading, read_table
from oncehook.verify import Sender, Verifier
from tests.verify.keys import SECRET, mac
from tests.verify.sources import NOW, PLAIN, event, post, preset, preset_settings, refusal, signed, verifier


def read(settings, folder):
    reading = Reading(folder, {})
    return read_table(Sender, settings, reading), reading.mistakes


def signing(**settings):
    return {**PLAIN, "signature": {"header": "X-S", **settings}}


@pytest.mark.parametrize(
    ("settings", "place", "words"),
    [
        ({"key": "digest"}, "signature", "unverified = true"),
        ({"unverified": True}, "key", 'key = "digest"'),
        ({**PLAIN, "unverified": True}, "unverified", "Remove"),
        ({"unverified": True, "key": "none", "secret": "x"}, "secret", "no check uses"),
        ({"preset": "stripe"}, "secret", "whsec_"),
        ({"preset": "strpe"}, "preset", 'Did you mean "stripe"'),
        ({"preset": "../presets/stripe"}, "preset", "no preset"),
        ({"preset": "absent.toml"}, "preset", "cannot read"),
        ({"preset": "paypal"}, "values.webhook_id", "developer dashboard"),
        ({**PLAIN, "key": "body.id"}, "key", "same for every event"),
        ({**PLAIN, "key": "{{ body.id | upper }}"}, "key", "not a plain path"),
        ({**PLAIN, "key": "{{ bdy.id }}"}, "key", 'Did you mean "body"'),
        ({**PLAIN, "key": "{{ item.id }}"}, "split", "no batch is split"),
        ({**PLAIN, "split": "body.events"}, "key", "whole batch"),
        ({**PLAIN, "auth": {"token": {"header": "X-T"}}}, "auth.token", "share its secret"),
        ({**PLAIN, "addresses": "10.0.0"}, "addresses", "not an IP address"),
        ({**PLAIN, "fetch_from": "http://host/"}, "fetch_from", "https://"),
        ({**PLAIN, "fetch_from": "https://host"}, "fetch_from", "end with a slash"),
        ({**PLAIN, "handshakes": {"signed": False}}, "handshakes.when", "every event"),
        (
            {**PLAIN, "handshakes": {"matches": "x", "signed": False, "reply": {"recipe": "zoom"}}},
            "handshakes.signed",
            "stranger",
        ),
        ({**PLAIN, "replies": {"rejected": {"body": "{{ body.x }}"}}}, "replies.rejected", "fixed text"),
        ({**PLAIN, "signature": {}}, "signature.header", "exactly one place"),
        (signing(header="X-S: abc"), "signature.header", "header's name"),
        (signing(algorithm="sha256"), "signature.signs", "anyone can compute"),
        (signing(algorithm=["hmac-sha256", "ed25519"]), "signature.algorithm", "shared secret"),
        (signing(signs="{timestamp}.{body}"), "signature.timestamp_header", "where it is"),
        (signing(signs="{{ body }}"), "signature.signs", "braces are single"),
        (signing(signs="body"), "signature.signs", "signs nothing"),
        (signing(signs="{bdy}"), "signature.signs", 'Did you mean "body"'),
        ({"key": "none", "secret": "x", "auth": {"jwt": {}}}, "auth.jwt.algorithms", "Pin it"),
        (
            {"key": "none", "auth": {"jwt": {"algorithms": "RS256", "jwks_url": "https://h/k", "issuer": "i"}}},
            "auth.jwt.audience",
            "anyone else",
        ),
    ],
)
def test_a_mistake_is_reported_once_with_its_place_and_fix(tmp_path, settings, place, words):
    _, mistakes = read(settings, tmp_path)
    assert [each.place for each in mistakes] == [place]
    assert words in str(mistakes[0])


def test_reading_reveals_no_secret(tmp_path):
    sender, mistakes = read({"preset": "stripe", "secret": {"env": "UNSET"}}, tmp_path)
    assert mistakes == []
    with pytest.raises(Mistake, match="secret: UNSET is not set"):
        Verifier(sender)


@pytest.mark.parametrize(
    ("name", "secret", "words"),
    [("adyen", "not-hex-at-all", "not valid hex"), ("svix", "whsec_!!bad!!", "not valid base64"),
     ("svix", "whsec_", "empty"), ("discord", "abcdef12", "not a public key"),
     ("github", "-----BEGIN PUBLIC KEY-----", "key pair")],
)  # fmt: skip
def test_an_unusable_secret_is_named_but_not_shown(name, secret, words):
    with pytest.raises(Mistake, match=words) as caught:
        preset(name, secret=secret)
    assert caught.value.place == "secret"
    assert secret not in str(caught.value)


def test_a_topic_that_is_no_arn_is_refused():
    with pytest.raises(Mistake, match="arn:aws:sns"):
        preset("sns", values={"topic_arn": "orders"})


def test_any_part_of_a_preset_can_be_overridden():
    source = preset("stripe", key="{{ body.data.id }}", signature={"Tolerance": "1h"})
    assert source.admit(signed(source, b'{"id":1,"data":{"id":2}}'), NOW + 3000).events[0].key == "2"
    assert "sig=" in signed(preset("github", signature={"query": "sig"})).url
    assert (
        len(
            preset("robokassa", signature={"algorithm": "sha512"})
            .admit(signed(preset("robokassa", signature={"algorithm": "sha512"})), NOW)
            .events
        )
        == 1
    )
    assert verifier({"preset": "tilda", "auth": False, "unverified": True}).admit(post(b"tranid=1"), NOW).events


def test_a_users_preset_may_build_on_another(tmp_path):
    (tmp_path / "mine.toml").write_text('preset = "github"\nkey = "{{ body.n }}"\nsignature.header = "X-Mine"\n')
    sender, mistakes = read({"preset": "mine.toml", "secret": SECRET}, tmp_path)
    assert mistakes == []
    request = post(b'{"n":5}', {"x-mine": "sha256=" + mac(b'{"n":5}').hex()})
    assert Verifier(sender).admit(request, NOW).events[0].key == "5"


def test_presets_in_a_circle(tmp_path):
    (tmp_path / "a.toml").write_text('preset = "a.toml"')
    assert "circle" in str(read({"preset": "a.toml"}, tmp_path)[1][0])


CHECKS = """
from oncehook import Rejected

def verify(request, secret, now):
    if request.headers["x-pass"] == "explain":
        raise Rejected(f"it is not {secret}")
    if request.headers["x-pass"] != "forget":
        return request.headers["x-pass"] == secret
"""


def test_a_users_function_must_return_true(tmp_path):
    (tmp_path / "checks.py").write_text(CHECKS)
    source = Verifier(read({"verifier": "checks:verify", "secret": ["old-one", SECRET], "key": "digest"}, tmp_path)[0])
    assert source.admit(post(headers={"x-pass": SECRET}), NOW).events
    assert [
        str(refusal(source, post(headers=headers)))
        for headers in ({"x-pass": "no"}, {"x-pass": "forget"}, {"x-pass": "explain"}, {})
    ] == [
        "checks:verify did not return True",
        "checks:verify did not return True",
        "it is not [secret]",
        "checks:verify raised KeyError",
    ]
    with pytest.raises(Problem, match="only the sender can sign"):
        event(source, None)
    with pytest.raises(Mistake, match="no function other"):
        Verifier(read({"verifier": "checks:other", "key": "digest"}, tmp_path)[0])


def test_only_a_signed_and_checked_timestamp_resists_replay():
    names = ["stripe", "hubspot", "linear", "github", "sendgrid", "mailgun", "telegram"]
    assert [name for name in names if Sender.of(preset_settings(name)).resists_replay] == [
        "stripe",
        "hubspot",
        "linear",
    ]
    assert not Sender.of(signing(timestamp_header="X-T")).resists_replay
