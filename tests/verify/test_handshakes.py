"""Every preset's handshake, through a running gateway."""

import time
from urllib.parse import urlsplit

import pytest
from standardwebhooks.webhooks import Webhook, WebhookAsymmetric

from oncehook.verify import Sender, preset_names, sign_for
from oncehook.verify.sender import preset_sender
from tests.support.gateway import Gateway
from tests.support.waiting import until
from tests.verify.keys import ED25519, WHSEC, b64, mac
from tests.verify.sources import FORM, TOPIC, VALUES, preset_settings, table

NAMES = [name for name in preset_names() if preset_sender(name).handshakes and name != "sns"]
CHALLENGED = [name for name in NAMES if preset_sender(name).handshakes[0].reply.recipe == "standard-webhooks"]
ZOOM_PROOF = b'{"plainToken":"p1","encryptedToken":"%b"}' % mac(b"p1").hex().encode()
SIGNED = {
    "discord": (b'{"type":1}', 200, b'{"type":1}'),
    "discord-events": (b'{"type":0}', 204, b""),
    "intercom": (b'{"topic":"ping","id":null}', 200, b'{"ok":true}'),
    "line": (b'{"destination":"U0","events":[]}', 200, b'{"ok":true}'),
    "slack": (b'{"type":"url_verification","challenge":"c1"}', 200, b"c1"),
    "tilda": (b"test=test", 200, b"ok"),
    "twitch": (b'{"challenge":"c1"}', 200, b"c1"),
    "viber": (b'{"event":"webhook"}', 200, b'{"ok":true}'),
    "vk": (b'{"type":"confirmation"}', 200, b"a1b2c3"),
    "zoom": (b'{"event":"endpoint.url_validation","payload":{"plainToken":"p1"}}', 200, ZOOM_PROOF),
}
PINGS = [
    ("woocommerce", b"webhook_id=7"),
    ("slack", b"ssl_check=1"),
    ("slack", b"ssl_check=1&token=abc"),
    ("notion", b'{"verification_token":"secret_fromNotion"}'),
]


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    gateway = Gateway(tmp_path_factory.mktemp("handshakes"))
    try:
        yield gateway.start("".join(table(name, preset_settings(name)) for name in NAMES))
        assert gateway.events() == []
    finally:
        gateway.kill()


def test_no_handshake_goes_untested():
    assert set(NAMES) == {*SIGNED, *CHALLENGED, *dict(PINGS), "whatsapp", "microsoft-graph"}


@pytest.mark.parametrize("name", SIGNED)
def test_a_signed_handshake(running, name):
    body, status, reply = SIGNED[name]
    headers = {"twitch-eventsub-message-type": "webhook_callback_verification"}
    answers = []
    for other_secret in (False, True):
        sender = Sender.of(preset_settings(name, other_secret))
        request = sign_for(sender, body, url=f"http://127.0.0.1/hooks/{name}", now=time.time(), headers=headers)
        path = urlsplit(request.url)._replace(scheme="", netloc="").geturl()
        answers.append(running.request("POST", path, request.body, request.headers))
    right, forged = answers
    assert (right.status, right.body, forged.status) == (status, reply, 401)
    assert right.headers["content-type"]


@pytest.mark.parametrize(("name", "body"), PINGS)
def test_only_the_exact_unsigned_ping_is_answered(running, name, body):
    assert running.request("POST", f"/hooks/{name}", body, FORM).status == 200
    assert running.request("POST", f"/hooks/{name}", body + b"&id=1", FORM).status == 401


def test_notions_token_is_shown_to_the_operator(running):
    running.request("POST", "/hooks/notion", b'{"verification_token":"secret_fromNotion"}')
    assert until(lambda: "secret_fromNotion" in running.log)


@pytest.mark.parametrize("name", CHALLENGED)
def test_the_standard_webhooks_challenge(running, name):
    answer = running.request("POST", f"/hooks/{name}", b"", {"webhook-challenge": "Y2hhbGxlbmdl"})
    producer = Webhook(WHSEC)
    if name == "standard-webhooks-v2a":
        producer = WebhookAsymmetric(VALUES["endpoint_id"], ["whpk_" + b64(ED25519.public_key().public_bytes_raw())])
    elif name == "polar":
        producer = Webhook(preset_settings(name)["secret"].encode())
    assert answer.status == 200
    assert answer.headers["webhook-challenge-response"] == producer.endpoint_verification_response("Y2hhbGxlbmdl")


def test_whatsapp(running):
    path = "/hooks/whatsapp?hub.mode=subscribe&hub.challenge=1158&hub.verify_token="
    right, wrong = (running.request("GET", path + token) for token in (VALUES["verify_token"], "a-wrong-guess"))
    assert (right.status, right.body, wrong.status) == (200, b"1158", 401)
    listed = until(lambda: [each for each in running.records("rejected", "list") if each["source"] == "whatsapp"])
    assert "a-wrong-guess" not in running.cli("rejected", "show", listed[0]["id"]) + running.log


def test_microsoft_graph_echoes_a_strangers_text_as_text(running):
    answer = running.request("POST", "/hooks/microsoft-graph?validationToken=%3Cscript%3E+a%3Ab", b"")
    assert (answer.status, answer.body) == (200, b"<script> a:b")
    assert answer.headers["content-type"].startswith("text/plain")
    assert answer.headers["x-content-type-options"] == "nosniff"


def test_sns(gateway, host):
    gateway.start(table("sns", {"preset": "sns", "values": {"topic_arn": TOPIC}, **host.settings}))
    assert gateway.request("POST", "/hooks/sns", host.sns_body("SubscriptionConfirmation")).status == 200
    assert host.asked == ["/cert.pem", "/?Token=t0"]
    assert gateway.request("POST", "/hooks/sns", host.sns_body(SigningCertURL=host.url + "gone.pem")).status == 503
    assert gateway.request("POST", "/hooks/sns", host.sns_body()).verdict == "accepted"
    assert [each["key"] for each in gateway.events()] == ["m1"]
