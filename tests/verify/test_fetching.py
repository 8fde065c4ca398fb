import asyncio
import json
import subprocess
import sys
import zlib

import jwt
import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding

import oncehook
from oncehook.verify import FetchNeeded, fetching
from tests.verify.certificates import RSA, certificate
from tests.verify.keys import b64
from tests.verify.sources import NOW, TOPIC, URL, VALUES, post, preset, refusal


class Clock:
    def __init__(self, source):
        self.now = 0.0
        source.fetcher.clock = lambda: self.now


def keys(source, request):
    return [event.key for event in source.admit_blocking(request, NOW).events]


def needed(source, request):
    with pytest.raises(FetchNeeded) as caught:
        source.admit(request, NOW)
    return caught.value


@pytest.mark.parametrize("digest", [hashes.SHA1, hashes.SHA256])
def test_sns_fetches_its_certificate_once(host, digest):
    source, body = preset("sns", **host.settings), host.sns_body(digest=digest)
    assert keys(source, post(body)) == keys(source, post(body)) == ["m1"]
    assert refusal(source, post(body.replace(b"m1", b"m2"))).status == 401
    assert host.asked == ["/cert.pem"]


def test_sns_for_another_topic_fetches_nothing(host):
    assert "TopicArn" in str(refusal(preset("sns", **host.settings), post(host.sns_body(TopicArn=TOPIC + "2"))))
    assert host.asked == []


def test_an_sns_subscription_is_confirmed_only_when_signed_and_at_home(host):
    source, body = preset("sns", **host.settings), host.sns_body("SubscriptionConfirmation")
    assert refusal(source, post(body.replace(b"t0", b"t1"))).status == 401
    elsewhere = host.sns_body("SubscriptionConfirmation", SubscribeURL=host.url.replace("https", "http"))
    assert "not under fetch_from" in str(refusal(source, post(elsewhere)))
    assert keys(source, post(body)) == []
    assert host.asked == ["/cert.pem", "/?Token=t0"]


def test_a_failed_confirmation_does_not_show_its_token(host):
    del host.pages["/?Token=t0"]
    error = refusal(preset("sns", **host.settings), post(host.sns_body("SubscriptionConfirmation")))
    assert (error.status, "t0" in str(error)) == (503, False)


@pytest.mark.parametrize(
    "url",
    [
        "http://sns.eu-west-1.amazonaws.com/c.pem",
        "https://sns.us-east-1.amazonaws.com/c.pem",
        "https://sns.s3.amazonaws.com/c.pem",
        "https://sns.eu-west-1.amazonaws.com.example/c.pem",
        "https://sns.eu-west-1.amazonaws.com@host.example/c.pem",
        "https://sns.eu-west-1.amazonaws.com/?Action=c.pem",
        "https://sns.eu-west-1.amazonaws.com/a/../c.pem",
        "https://sns.eu-west-1.amazonaws.com/..",
    ],
)
def test_only_the_topics_own_region_may_serve_certificates(host, url):
    # `admit` alone never opens a connection.
    source = preset("sns")
    assert needed(source, post(host.sns_body(SigningCertURL="https://sns.eu-west-1.amazonaws.com/c.pem")))
    with pytest.raises(oncehook.Rejected, match="not a file in fetch_from"):
        source.admit(post(host.sns_body(SigningCertURL=url)), NOW)


def test_paypal_through_the_library(host):
    body = b'{"id":"WH-1"}'
    text = f"t1|2027-01-15T08:00:00Z|WH1|{zlib.crc32(body)}".encode()
    request = post(body, {
        "PAYPAL-TRANSMISSION-ID": "t1", "PAYPAL-TRANSMISSION-TIME": "2027-01-15T08:00:00Z",
        "PAYPAL-TRANSMISSION-SIG": b64(RSA.sign(text, padding.PKCS1v15(), hashes.SHA256())),
        "PAYPAL-CERT-URL": host.url + "cert.pem",
    })  # fmt: skip
    assert oncehook.verify("paypal", None, request, values={"webhook_id": "WH1"}, **host.settings)[0].key == "WH-1"
    with pytest.raises(oncehook.Rejected):
        oncehook.verify("paypal", None, request, values={"webhook_id": "WH2"}, **host.settings)


@pytest.mark.parametrize(
    ("page", "words"),
    [((500, b""), "answered 500"), ((302, b""), "answered 302"), ((200, b"x" * 300_000), "over 256 KB"),
     ((200, b"<p>" + certificate(RSA, "quoted")), "not a PEM certificate")],
    ids=["error", "redirect", "too big", "a page that quotes one"],
)  # fmt: skip
def test_a_failed_fetch_is_a_503_and_is_not_repeated_at_once(host, page, words):
    source, request = preset("sns", **host.settings), post(host.sns_body(SigningCertURL=host.url + "other.pem"))
    clock, host.pages["/other.pem"] = Clock(source), page
    for _ in range(2):
        error = refusal(source, request)
        assert (source.refusal(error).status, words in str(error)) == (503, True)
    assert host.asked == ["/other.pem"]
    host.pages["/other.pem"], clock.now = host.pages["/cert.pem"], 11
    assert keys(source, request) == ["m1"]


FROM_PASSING_THREADS = """
import json, sys, threading, oncehook

def verify(n):
    request = oncehook.Request(method="POST", url="/", headers={}, body=sys.argv[1].encode())
    print(oncehook.verify("sns", None, request, mask=str(n), **json.loads(sys.argv[2]))[0].key)

for n in range(10):
    thread = threading.Thread(target=verify, args=(n,))
    thread.start()
    thread.join()
"""


def test_fetching_survives_callers_whose_threads_end(host):
    settings = json.dumps({"values": {"topic_arn": TOPIC}, **host.settings})
    command = [sys.executable, "-c", FROM_PASSING_THREADS, host.sns_body(), settings]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.split() == ["m1"] * 10
    assert len(host.asked) == 10


def test_a_host_that_is_not_trusted(host):
    error = refusal(preset("sns", fetch_from=host.url), post(host.sns_body()))
    assert (error.status, "certificate" in str(error), host.asked) == (503, True, [])


def test_a_host_that_never_answers(host, monkeypatch):
    monkeypatch.setattr(fetching, "SECONDS_TO_FETCH", 0.2)
    host.gate.clear()
    assert refusal(preset("sns", **host.settings), post(host.sns_body())).status == 503


def test_an_expired_certificate(host):
    host.pages["/cert.pem"] = 200, certificate(RSA, "signer", until=2020)
    assert "expired" in str(refusal(preset("sns", **host.settings), post(host.sns_body())))


async def test_waiters_share_one_fetch_even_if_one_goes_away(host):
    source, request = preset("sns", **host.settings), post(host.sns_body())
    host.gate.clear()
    first, *rest = [asyncio.create_task(needed(source, request).fetch()) for _ in range(20)]
    await asyncio.sleep(0)
    first.cancel()
    host.gate.set()
    await asyncio.gather(*rest)
    assert source.admit(request, NOW).events
    assert host.asked == ["/cert.pem"]


def test_made_up_urls_are_rationed_and_do_not_starve_the_real_one(host):
    source = preset("sns", **host.settings)
    clock = Clock(source)
    assert keys(source, post(host.sns_body())) == ["m1"]
    clock.now = fetching.SECONDS_FRESH + 1
    for n in range(30):
        assert refusal(source, post(host.sns_body(SigningCertURL=f"{host.url}{n}.pem"))).status == 503
    assert keys(source, post(host.sns_body())) == ["m1"]
    assert len(host.asked) == 1 + fetching.MOST_A_MINUTE + 1


def test_pubsub_follows_a_rotation_of_its_key_set(host):
    def publish(key_id):
        key = jwt.algorithms.RSAAlgorithm.to_jwk(RSA.public_key(), as_dict=True) | {"kid": key_id}
        host.pages["/keys"] = 200, json.dumps({"keys": [key]}).encode()

    def push(key_id, **changes):
        claims = {"iss": "accounts.google.com", "aud": URL, "exp": NOW + 9, "email_verified": True}
        token = jwt.encode(claims | {"email": VALUES["service_account"]} | changes, RSA, "RS256", {"kid": key_id})
        return post(b'{"subscription":"s","message":{"messageId":"1"}}', {"authorization": f"Bearer {token}"})

    source = preset("google-pubsub", auth={"jwt": {"jwks_url": host.url + "keys"}}, ca_file=str(host.ca_file))
    clock = Clock(source)
    assert refusal(source, push("k1")).status == 503
    publish("k1")
    clock.now = 11
    assert keys(source, push("k1")) == ["s:1"]
    assert "claim email " in str(refusal(source, push("k1", email="stranger@shop.example")))
    assert "claim email_verified" in str(refusal(source, push("k1", email_verified=False)))
    publish("k2")
    assert refusal(source, push("k2")).status == 401  # too soon to look again
    clock.now = 72
    assert keys(source, push("k2")) == ["s:1"]
    assert len(host.asked) == 3
