"""Senders' own libraries check our signer and our verifier, so that the two cannot be wrong together."""

import json
import time
from datetime import UTC, datetime
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
import razorpay
import stripe
from Adyen import util as adyen
from mercadopago.webhook.validator import WebhookSignatureValidator
from sendgrid.helpers.eventwebhook import EventWebhook
from slack_sdk.signature import SignatureVerifier
from standardwebhooks.webhooks import Webhook, WebhookAsymmetric, WebhookAsymmetricSigner
from twilio.request_validator import RequestValidator

import oncehook
from tests.verify.keys import HEX_KEY, P256, SECRET, WHSEC, b64, private_pem, public_pem
from tests.verify.sources import FORM, URL, post

BODY = '{ "id":"e1", "object":"event", "event_id":"e1", "u":"a\\/b", "who":"Zoë" }\n'


def keys(preset, secret, request, **settings):
    return [event.key for event in oncehook.verify(preset, secret, request, **settings)]


def test_stripe():
    now = int(time.time())
    theirs = stripe.WebhookSignature._compute_signature(f"{now}.{BODY}", WHSEC)
    assert keys("stripe", WHSEC, post(BODY.encode(), {"Stripe-Signature": f"t={now},v1={theirs}"})) == ["e1"]
    ours = oncehook.sign("stripe", WHSEC, BODY)
    assert stripe.Webhook.construct_event(ours.body, ours.headers["stripe-signature"], WHSEC).id == "e1"


@pytest.mark.parametrize("preset", ["standard-webhooks", "svix", "clerk", "resend", "openai", "replicate", "polar"])
def test_standard_webhooks(preset):
    now = datetime.now(UTC)
    headers = {"webhook-id": "m1", "webhook-timestamp": str(int(now.timestamp()))}
    headers["webhook-signature"] = "v1,AAAA v9,x " + Webhook(WHSEC).sign("m1", now, BODY)
    assert keys(preset, WHSEC, post(BODY.encode(), headers)) == ["m1"]


def test_standard_webhooks_verifies_ours():
    ours = oncehook.sign("standard-webhooks", WHSEC, BODY)
    assert Webhook(WHSEC).verify(ours.body, dict(ours.headers))["id"] == "e1"


def test_standard_webhooks_v2a():
    private, now = "whsk_" + b64(b"s" * 32), datetime.now(UTC)
    signer = WebhookAsymmetricSigner(private)
    headers = {"webhook-id": "m1", "webhook-timestamp": str(int(now.timestamp()))}
    theirs = post(BODY.encode(), headers | {"webhook-signature": signer.sign("ep_1", "m1", now, BODY)})
    assert keys("standard-webhooks-v2a", signer.public_key(), theirs, values={"endpoint_id": "ep_1"}) == ["m1"]
    with pytest.raises(oncehook.Rejected):
        keys("standard-webhooks-v2a", signer.public_key(), theirs, values={"endpoint_id": "ep_2"})
    ours = oncehook.sign("standard-webhooks-v2a", private, BODY, values={"endpoint_id": "ep_1"})
    assert WebhookAsymmetric("ep_1", [signer.public_key()]).verify(ours.body, dict(ours.headers))["id"] == "e1"


def test_slack():
    now, library = str(int(time.time())), SignatureVerifier(SECRET)
    headers = {
        "X-Slack-Request-Timestamp": now,
        "X-Slack-Signature": library.generate_signature(timestamp=now, body=BODY),
    }
    assert keys("slack", SECRET, post(BODY.encode(), headers)) == ["e1"]
    ours = oncehook.sign("slack", SECRET)
    assert library.is_valid_request(ours.body, dict(ours.headers))


class Repeated(dict):
    def getall(self, name):
        return self[name]


@pytest.mark.parametrize("algorithm", ["HMAC_SHA1", "HMAC_SHA256"])
@pytest.mark.parametrize(
    ("signed_for", "configured"),
    [
        ("https://shop.example:8443/hooks/t?n=d'a", "https://shop.example:8443/hooks/t?n=d'a"),
        ("https://shop.example/hooks/t", "https://shop.example:8443/hooks/t"),
        ("https://shop.example:443/hooks/t", "https://shop.example/hooks/t"),
    ],
)
def test_twilio_forms(signed_for, configured, algorithm):
    fields = Repeated(k=["2", "1", "2"], Body=["Zoë & a+b"], City=[""])
    signature = RequestValidator(SECRET).compute_signature(signed_for, fields, algorithm)
    headers = {**FORM, "X-Twilio-Signature": signature, "I-Twilio-Idempotency-Token": "t1"}
    body = urlencode(fields, doseq=True).encode()
    assert keys("twilio", SECRET, post(body, headers, url=configured)) == ["t1"]
    with pytest.raises(oncehook.Rejected):
        keys("twilio", SECRET, post(b"k=3&" + body, headers, url=configured))


def test_twilio_verifies_ours():
    library, as_form, as_json = (
        RequestValidator(SECRET),
        oncehook.sign("twilio", SECRET),
        oncehook.sign("twilio", SECRET, BODY),
    )
    assert library.validate(as_form.url, dict(parse_qsl(as_form.body.decode())), as_form.headers["x-twilio-signature"])
    assert library.validate(as_json.url, BODY, as_json.headers["x-twilio-signature"])


def test_twilio_refuses_a_body_that_its_signature_does_not_cover():
    library = RequestValidator(SECRET)
    for url in (URL, f"{URL}?bodySHA256={library.compute_hash('{}')}"):
        with pytest.raises(oncehook.Rejected, match="bodySHA256"):
            keys(
                "twilio",
                SECRET,
                post(BODY.encode(), {"X-Twilio-Signature": library.compute_signature(url, {})}, url=url),
            )


def test_adyen():
    item = {"pspReference": "P1", "merchantReference": "Zoë:1", "amount": {"value": 5, "currency": "EUR"}}
    item |= {"merchantAccountCode": "Shop", "eventCode": "REFUND", "success": "true"}
    item["additionalData"] = {"hmacSignature": adyen.generate_notification_sig(item, HEX_KEY).decode()}
    theirs = json.dumps({"notificationItems": [{"NotificationRequestItem": item}]}).encode()
    assert keys("adyen", HEX_KEY, post(theirs)) == ["REFUND:P1:true"]
    assert adyen.is_valid_hmac_notification(json.loads(oncehook.sign("adyen", HEX_KEY).body), HEX_KEY)


def test_adyen_platform():
    signature = adyen.generate_payload_sig(BODY.encode(), HEX_KEY).decode()
    assert len(keys("adyen-platform", HEX_KEY, post(BODY.encode(), {"HmacSignature": signature}))) == 1


def test_razorpay():
    ours = oncehook.sign("razorpay", SECRET, BODY)
    assert razorpay.Utility().verify_webhook_signature(BODY, ours.headers["x-razorpay-signature"], SECRET)
    assert keys("razorpay", SECRET, ours) == [ours.headers["x-razorpay-event-id"]]


def test_sendgrid():
    public = "".join(public_pem(P256).splitlines()[1:-1])
    ours = oncehook.sign("sendgrid", private_pem(P256), '[{"sg_event_id":"a"},\r\n{"sg_event_id":"b"}]\r\n')
    signature, stamp = (ours.headers[f"x-twilio-email-event-webhook-{name}"] for name in ("signature", "timestamp"))
    assert EventWebhook(public).verify_signature(ours.body.decode(), signature, stamp)
    assert keys("sendgrid", public, ours) == ["a", "b"]


def test_mercadopago():
    ours = oncehook.sign("mercadopago", SECRET, BODY)
    resource = dict(parse_qsl(urlsplit(ours.url).query))["data.id"]
    WebhookSignatureValidator.validate(ours.headers["x-signature"], ours.headers["x-request-id"], resource, SECRET)
    assert keys("mercadopago", SECRET, ours) == ["e1"]
