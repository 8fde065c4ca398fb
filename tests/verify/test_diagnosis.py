import tomllib

import pytest
from msgspec.structs import replace

from oncehook.verify import explain
from tests.verify.keys import DIGEST_KEY, SECRET, WHSEC
from tests.verify.sources import NOW, URL, post, preset, refusal, signed, verifier, with_headers

BODY = b'{"id":"e1"}'


def findings(source, request, now=NOW, **others):
    refusal(source, request, now)
    neighbours = {name: other.sender for name, other in others.items()}
    found = explain(source.redact(request, DIGEST_KEY), now, DIGEST_KEY, source.sender, neighbours)
    told = " ".join(each.cause + each.fix for each in found)
    assert not any(secret in told for each in (source, *others.values()) for secret in each.secrets)
    assert not any(value[-20:] in told for name, value in request.headers.items() if "sig" in name)
    return found


@pytest.mark.parametrize(
    ("truth", "cause"),
    [
        ({"encoding": "base64"}, "another encoding"),
        ({"algorithm": "hmac-sha512"}, "another algorithm"),
        ({"prefix": "sha256="}, "another prefix"),
        ({"header": "x-acme-signature"}, "another header"),
        ({"secret_encoding": "base64", "secret_prefix": "whsec_"}, "decodes the secret"),
        ({"timestamp_header": "x-time", "signs": "{timestamp}.{body}"}, "signs other text"),
        ({"timestamp_prefix": "t=", "prefix": "v1=", "signs": "{timestamp}:{body}"}, "signs other text"),
        ({"header": "x-sig", "algorithm": "hmac-sha1", "encoding": "base64", "signs": "{url}{body}"}, "another header"),
    ],
)
def test_the_fix_is_the_smallest_change_that_passes(truth, cause):
    request = signed(verifier(secret=WHSEC, signature={"header": "X-Signature", **truth}), BODY)
    first = findings(verifier(secret=WHSEC), request)[0]
    assert cause in first.cause
    assert tomllib.loads(first.fix.partition("\n")[2]) == truth


def test_a_timestamp_that_is_not_signed_after_all():
    source = verifier(signature={"header": "X-Signature", "timestamp_header": "X-T", "signs": "{timestamp}.{body}"})
    assert findings(source, signed(verifier(), BODY))[0].fix.splitlines()[1:] == [
        'signs = "{body}"',
        "remove timestamp_header",
    ]


@pytest.mark.parametrize(
    ("configured", "used", "cause"),
    [
        (SECRET + " ", SECRET, "space"),
        (f'"{SECRET}"', SECRET, "quotation"),
        (SECRET, SECRET + "\n", "sender's copy"),
        (SECRET, "whsec_" + SECRET, "prefix"),
    ],
)
def test_a_slip_in_the_secret(configured, used, cause):
    assert cause in findings(verifier(secret=configured), signed(verifier(secret=used), BODY))[0].cause


def test_another_sources_secret():
    other = preset("github", secret="the-other-secret")
    [found] = findings(verifier(), signed(verifier(secret="the-other-secret"), BODY), code=other)
    assert found.cause == 'it was made with the secret of the source "code"'


def test_a_request_meant_for_another_source():
    other = preset("telegram", secret="the-other-secret")
    assert 'checks of the source "bot"' in findings(preset("gitlab"), signed(other), bot=other)[0].cause


@pytest.mark.parametrize("name", ["github", "shopify", "stripe", "midtrans", "vk"])
def test_another_preset(name):
    fixes = [each.fix for each in findings(preset("razorpay"), signed(preset(name)))]
    assert any(fix.startswith(f'Set preset = "{name}"') for fix in fixes)


@pytest.mark.parametrize(("skew", "cause"), [(3600, "3600 s old"), (-3600, "3600 s in the future")])
def test_clock_skew(skew, cause):
    [found] = findings(preset("stripe"), signed(preset("stripe")), NOW + skew)
    assert cause in found.cause
    assert 'tolerance = "61m"' in found.fix


def test_the_public_url():
    source = preset("twilio")
    arrived = replace(signed(source, url=URL + "?a=1"), url="http://127.0.0.1:8470/hooks/in?a=1")
    [found] = findings(source, with_headers(arrived, {"x-forwarded-host": "shop.example"}))
    assert found.fix == f'Set public_url = "{URL}" in the source.'


@pytest.mark.parametrize(
    ("arrived", "cause"), [(BODY + b"\n", "line end was added"), (b'{"id": "e1"}', "written out again")]
)
def test_a_body_changed_on_the_way(arrived, cause):
    assert cause in findings(verifier(), replace(signed(verifier(), BODY), body=arrived))[0].cause


def test_a_token_in_another_place():
    first = findings(preset("gitlab"), post(headers={"authorization": f"Bearer {SECRET}"}))[0]
    assert first.fix == 'Set auth.token = { header = "authorization", prefix = "Bearer " }'


def test_a_proxy_that_is_not_trusted():
    [found] = findings(preset("yookassa"), post(headers={"x-forwarded-for": "185.71.76.1\x1b[2J"}, address="10.0.0.1"))
    assert "trusted_proxies" in found.fix
    assert found.fix.isprintable()


def test_a_wrong_secret_is_the_last_guess():
    [found] = findings(preset("stripe"), signed(preset("stripe", secret="somebody-elses")))
    assert "whsec_" in found.fix


@pytest.mark.parametrize("name", ["stripe", "polar", "midtrans", "telegram"])
def test_a_request_with_no_signature_says_nothing_of_the_secret(name):
    [found] = findings(preset(name), post())
    assert "missing" in found.cause
    assert found.fix.startswith("Nothing was compared with the secret.")


def test_a_missing_timestamp_says_nothing_of_the_secret():
    [found] = findings(preset("slack"), post(headers={"x-slack-signature": "v0=" + "0" * 64}))
    assert "secret" not in found.fix


def test_a_request_that_passes_now():
    source = preset("telegram")
    [found] = explain(source.redact(signed(source), DIGEST_KEY), NOW, DIGEST_KEY, source.sender, {})
    assert "reverify" in found.fix
