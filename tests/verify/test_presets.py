import hashlib
import json
import pickle
import zlib
from urllib.parse import urlencode

import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from msgspec.structs import replace

from oncehook import Problem
from oncehook.model import Keying
from oncehook.verify import Sender, Verifier, can_send_to, preset_info, preset_names
from tests.verify.keys import ED25519, P256, SECRET, WHSEC, b64, mac, public_pem
from tests.verify.sources import (
    FORM,
    NOW,
    SIGNABLE,
    URL,
    event,
    events,
    post,
    preset,
    preset_settings,
    refusal,
    signed,
    verifier,
    with_headers,
)

BODY = '{ "id":"e1", "u":"a\\/b", "n":1.0, "who":"Zoë" }\n'.encode()
T = str(NOW).encode()
ISO = "2027-01-15T08:00:00.123456789Z"


@pytest.mark.parametrize("name", preset_names())
def test_a_preset_is_complete_and_keeps_keys_longer_than_its_sender_retries(name):
    sender, info = Sender.of(preset_settings(name)), preset_info(name)
    assert sender.checked and info.checked and info.uncovered and sender.sample.body
    assert bool(sender.about.secret) == bool(sender.secret_users)
    assert sender.key == "none" or sender.keep_keys > (sender.retries_for or 0)
    assert Verifier(pickle.loads(pickle.dumps(sender))).methods >= {"POST"}


@pytest.mark.parametrize("name", SIGNABLE)
def test_a_sample_passes_and_is_a_new_event_each_time(name):
    source = preset(name)
    first, second = event(source, None), event(source, None)
    assert first.key != second.key
    assert first.keying is not Keying.FALLBACK
    assert bool(first.type) == bool(source.sender.type)


@pytest.mark.parametrize("name", [name for name in SIGNABLE if name != "yookassa"])
def test_another_secret_and_no_credentials_are_refused(name):
    source = preset(name)
    forged = signed(verifier(preset_settings(name, other_secret=True)))
    assert refusal(source, forged).status == 401
    assert refusal(source, post()).status == 401


# Each sender's scheme, written out apart from the presets and the signer.
OVER_THE_BODY = {
    "github": {"x-hub-signature-256": "sha256=" + mac(BODY).hex()},
    "whatsapp": {"x-hub-signature-256": "sha256=" + mac(BODY).hex()},
    "bitbucket": {"x-hub-signature": "sha256=" + mac(BODY).hex()},
    "jira": {"x-hub-signature": "sha256=" + mac(BODY).hex()},
    "intercom": {"x-hub-signature": "sha1=" + mac(BODY, "sha1").hex()},
    "notion": {"x-notion-signature": "sha256=" + mac(BODY).hex()},
    "mollie": {"x-mollie-signature": f"sha256={'0' * 64}, sha256={mac(BODY).hex()}"},
    "typeform": {"typeform-signature": "sha256=" + b64(mac(BODY))},
    "shopify": {"shopify-hmac-sha256": b64(mac(BODY))},
    "woocommerce": {"x-wc-webhook-signature": b64(mac(BODY))},
    "line": {"x-line-signature": b64(mac(BODY))},
    "cloudpayments": {"content-hmac": b64(mac(BODY))},
    "lemonsqueezy": {"x-signature": mac(BODY).hex()},
    "sentry": {"sentry-hook-signature": mac(BODY).hex()},
    "tripay": {"x-callback-signature": mac(BODY).hex()},
    "viber": {"x-viber-content-signature": mac(BODY).hex()},
    "paystack": {"x-paystack-signature": mac(BODY, "sha512").hex()},
    "paystack-v1": {"paystack-signature": f"t={NOW},v1=k1:{'0' * 128},v1=k2:{mac(T + b'.' + BODY, 'sha512').hex()}"},
    "paddle": {"paddle-signature": f"ts={NOW};h1={mac(T + b':' + BODY).hex()};h1={'0' * 64}"},
    "calendly": {"calendly-webhook-signature": f"t={NOW},v1={mac(T + b'.' + BODY).hex()}"},
    "square": {"x-square-hmacsha256-signature": b64(mac(URL.encode() + BODY))},
    "zoom": {"x-zm-request-timestamp": str(NOW), "x-zm-signature": "v0=" + mac(b"v0:" + T + b":" + BODY).hex()},
    "hubspot": {
        "x-hubspot-request-timestamp": f"{NOW}000",
        "x-hubspot-signature-v3": b64(mac(b"POST" + URL.encode() + BODY + T + b"000")),
    },
    "zendesk": {
        "x-zendesk-webhook-signature-timestamp": ISO,
        "x-zendesk-webhook-signature": b64(mac(ISO.encode() + BODY)),
    },
    "twitch": {
        "twitch-eventsub-message-id": "m1",
        "twitch-eventsub-message-timestamp": ISO,
        "twitch-eventsub-message-signature": "sha256=" + mac(b"m1" + ISO.encode() + BODY).hex(),
    },
    "polar": {
        "webhook-id": "m1",
        "webhook-timestamp": str(NOW),
        "webhook-signature": "v1," + b64(mac(b"m1." + T + b"." + BODY)),
    },
    "doku": {
        "client-id": "c",
        "request-id": "r",
        "request-timestamp": ISO,
        "signature": "HMACSHA256=" + b64(mac(
            f"Client-Id:c\nRequest-Id:r\nRequest-Timestamp:{ISO}\nRequest-Target:/hooks/in\n"
            f"Digest:{b64(hashlib.sha256(BODY).digest())}".encode()
        )),
    },
}  # fmt: skip
WITH_PUBLIC_KEYS = {
    "discord": (
        ED25519.public_key().public_bytes_raw().hex(),
        {"x-signature-timestamp": str(NOW), "x-signature-ed25519": ED25519.sign(T + BODY).hex()},
    ),
    "standard-webhooks": (
        "whpk_" + b64(ED25519.public_key().public_bytes_raw()),
        {
            "svix-id": "m",
            "svix-timestamp": str(NOW),
            "svix-signature": "v1a," + b64(ED25519.sign(b"m." + T + b"." + BODY)),
        },
    ),
    "monobank": (b64(public_pem(P256).encode()), {"x-sign": b64(P256.sign(BODY, ec.ECDSA(hashes.SHA256())))}),
}


@pytest.mark.parametrize("name", [*OVER_THE_BODY, *WITH_PUBLIC_KEYS])
def test_a_signature_covers_the_exact_bytes(name):
    secret, headers = WITH_PUBLIC_KEYS.get(name) or (SECRET, OVER_THE_BODY[name])
    source = preset(name, secret=secret)
    assert [each.body for each in source.admit(post(BODY, headers), NOW).events] == [BODY]
    assert "does not match" in str(refusal(source, post(BODY.strip(), headers)))


def digest(algorithm, text):
    return hashlib.new(algorithm, text.encode()).digest()


def form(**fields):
    return urlencode(fields).encode()


DATA = b64(b'{"payment_id":7,"status":"success","d":">>>???"}')
DUITKU = {"merchantCode": "D1", "amount": "150", "merchantOrderId": "o1", "reference": "r1", "resultCode": "00"}
INSIDE_THE_BODY = [
    ("midtrans", "t1:settlement::", b"100.00", json.dumps({
        "transaction_id": "t1", "transaction_status": "settlement", "order_id": "o1", "status_code": "200",
        "gross_amount": "100.00", "signature_key": digest("sha512", f"o1200100.00{SECRET}").hex(),
    }).encode()),
    ("tbank", "7:CONFIRMED:100", b"100", json.dumps({
        "Success": True, "Status": "CONFIRMED", "PaymentId": 7, "Amount": 100, "Data": {"a": "b"}, "Password": "mine",
        "Token": digest("sha256", f"100{SECRET}7CONFIRMEDtrue").hex(),
    }).encode()),
    ("wayforpay", "o1:Approved:99.50:", b"99.50", (
        '{"merchantAccount":"m","orderReference":"o1","amount":99.50,"currency":"UAH","transactionStatus":"Approved",'
        f'"reasonCode":1100,"merchantSignature":"{mac(b"m;o1;99.5;UAH;;;Approved;1100", "md5").hex()}"}}'
    ).encode()),
    ("mailgun", "e1:1.50", b"tok", (
        f'{{"signature":{{"timestamp":"{NOW}","token":"tok","signature":"00",'
        f'"parent-signature":"{mac(T + b"tok").hex()}"}},'
        '"event-data":{"id":"e1","timestamp":1.50}}'
    ).encode()),
    ("robokassa", "5", b"Shp_a", form(
        OutSum="1.000", InvId="5", shp_B="Я", Shp_a="1",
        SignatureValue=digest("md5", f"1.000:5:{SECRET}:Shp_a=1:shp_B=Я").hex().upper(),
    )),
    ("liqpay", "7:success:", b"data=", f"data={DATA}&signature={b64(digest('sha1', SECRET + DATA + SECRET))}".encode()),
    ("liqpay", "7:success:", b"data=", form(data=DATA, signature=b64(digest("sha3_256", SECRET + DATA + SECRET)))),
    ("duitku", "r1:00", b"150", form(**DUITKU, signature=digest("md5", f"D1150o1{SECRET}").hex())),
    ("duitku", "r1:00", b"150", form(**DUITKU, signature=mac(b"D1150o1").hex())),
]  # fmt: skip


@pytest.mark.parametrize(("name", "key", "part", "body"), INSIDE_THE_BODY, ids=[each[0] for each in INSIDE_THE_BODY])
def test_a_signature_inside_the_body(name, key, part, body):
    source = preset(name)
    assert [each.key for each in source.admit(post(body, FORM), NOW).events] == [key]
    assert refusal(source, post(body.replace(part, part + b"1", 1), FORM)).status == 401


def test_a_repeated_signed_field_cannot_smuggle_another_value():
    source = preset("duitku")
    request = signed(source)
    for body in (b"amount=1&" + request.body, request.body + b"&amount=1"):
        assert "not a single value" in str(refusal(source, replace(request, body=body)))


def test_robokassa_by_get_has_its_event_in_the_query():
    source = preset("robokassa")
    url = f"{URL}?OutSum=1&InvId=5&SignatureValue={digest('md5', f'1:5:{SECRET}').hex()}"
    verdict = source.admit(post(b"", method="GET", url=url), NOW)
    assert ([each.key for each in verdict.events], verdict.duplicate.body) == (["5"], b"OK5")
    assert refusal(source, post(b"InvId=6&OutSum=1", FORM, url=url)).status == 401


def test_wayforpay_gets_a_signed_reply_for_duplicates_too():
    source = preset("wayforpay")
    body = '{"merchantAccount":"m","orderReference":"o\\"1","amount":1,"currency":"UAH","transactionStatus":"Approved"}'
    verdict = source.admit(signed(source, body.encode()), NOW)
    proof = mac(b'o"1;accept;' + T, "md5").hex()
    assert json.loads(verdict.duplicate.body) == {
        "orderReference": 'o"1',
        "status": "accept",
        "time": NOW,
        "signature": proof,
    }


@pytest.mark.parametrize(
    ("query", "body", "code"),
    [
        ("?kind=check", b"TransactionId=1&Status=Completed", 13),
        ("?shop=1", b"TransactionId=1&Status=Completed", 13),
        ("?shop=1", b"TransactionId=1&Status=Completed&AuthCode=A1&GatewayName=Bank", 0),
        ("?kind=pay", b"TransactionId=1&Status=Completed", 0),
        ("?shop=1", b"TransactionId=1&Reason=InsufficientFunds", 0),
    ],
)
def test_cloudpayments_is_never_told_to_charge_a_card(query, body, code):
    source = preset("cloudpayments")
    verdict = source.admit(signed(source, body, url=URL + query), NOW)
    assert json.loads(verdict.accepted.body) == json.loads(verdict.duplicate.body) == {"code": code}
    assert len(verdict.events) == 1
    assert bool(verdict.note) == bool(code)


@pytest.mark.parametrize(("kind", "reply"), [(2, 5), (3, 6), (4, 8), (5, 5)])
def test_discord_interactions_are_deferred(kind, reply):
    source = preset("discord")
    assert json.loads(source.admit(signed(source, b'{"id":"1","type":%d}' % kind), NOW).accepted.body)["type"] == reply


@pytest.mark.parametrize(
    ("name", "retry"),
    [
        ("stripe", b'{"id":"e","pending_webhooks":%d}'),
        ("intercom", b'{"id":"e","delivery_attempts":%d}'),
        ("notion", b'{"id":"e","attempt_number":%d}'),
        ("line", b'{"events":[{"webhookEventId":"e","deliveryContext":{"isRedelivery":%d}}]}'),
        ("hubspot", b'[{"portalId":1,"subscriptionId":1,"eventId":"e","occurredAt":1,"attemptNumber":%d}]'),
    ],
)
def test_a_retry_that_counts_itself_is_no_conflict(name, retry):
    source = preset(name)
    one, two = event(source, retry % 0), event(source, retry % 1)
    assert (one.key, one.fingerprint) == (two.key, two.fingerprint)
    assert event(source, (retry % 0).replace(b'"e"', b'"e","more":1')).fingerprint != one.fingerprint


def test_whatsapp_statuses_of_one_message_are_events_of_their_own():
    value = {
        "metadata": {"n": 1},
        "messages": [{"id": "w1"}],
        "statuses": [{"id": "w0", "status": s} for s in ("sent", "read")],
    }
    other = {"field": "account_update", "value": {"event": "VERIFIED"}}
    body = json.dumps(
        {"entry": [{"id": "account", "changes": [{"field": "messages", "value": value}, other]}]}
    ).encode()
    found = events(preset("whatsapp"), body)
    assert [each.key for each in found[:3]] == ["w1", "w0:sent:", "w0:read:"]
    assert [json.loads(each.body)["entry"][0]["changes"] for each in found[2:]] == [
        [{"field": "messages", "value": {"metadata": {"n": 1}, "statuses": [{"id": "w0", "status": "read"}]}}],
        [other],
    ]


ANN, BO, HIDDEN = {"wa_id": "1", "user_id": "US.1"}, {"wa_id": "2"}, {"user_id": "US.3"}


@pytest.mark.parametrize(
    ("value", "contacts"),
    [
        ({"contacts": [ANN, BO], "messages": [{"from": "2"}, {"from": "1", "from_user_id": "US.1"}]}, [[BO], [ANN]]),
        ({"contacts": [BO, HIDDEN], "messages": [{"from_user_id": "US.3"}, {"from": "9"}, {}]}, [[HIDDEN], [], []]),
        ({"contacts": [ANN], "messages": [{"from": "1"}], "statuses": [{"recipient_id": "2"}]}, [[ANN], []]),
        ({"contacts": [ANN, None, BO], "messages": [{"from": "2"}]}, [[BO]]),
        ({"contacts": [ANN], "messages": [{"from": "01"}, {"from": "01"}]}, [[ANN], [ANN]]),
        ({"contacts": [ANN, BO], "calls": [{"from": "2"}]}, [[ANN, BO]]),
    ],
)
def test_a_whatsapp_event_has_only_its_own_contact(value, contacts):
    found = events(preset("whatsapp"), json.dumps({"entry": [{"changes": [{"value": value}]}]}).encode())
    assert [json.loads(each.body)["entry"][0]["changes"][0]["value"]["contacts"] for each in found] == contacts


@pytest.mark.parametrize("field", ["recipient_participant_id", "participant_recipient_id"])
def test_each_member_of_a_whatsapp_group_has_a_status_of_their_own(field):
    statuses = [{"id": "w0", "status": "read", "recipient_id": "group", field: member} for member in "21"]
    value = {"contacts": [ANN, BO], "statuses": statuses}
    found = events(preset("whatsapp"), json.dumps({"entry": [{"changes": [{"value": value}]}]}).encode())
    assert [each.key for each in found] == ["w0:read:2", "w0:read:1"]
    assert [each.parsed["entry"][0]["changes"][0]["value"]["contacts"] for each in found] == [[BO], [ANN]]


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("calendly", b'{"event":"invitee_no_show.created","payload":{"uri":"i1","no_show":{"uri":"n%d"}}}'),
        ("viber", b'{"event":"delivered","message_token":1,"user_id":"u1","timestamp":%d}'),
    ],
)
def test_what_can_happen_twice_has_two_keys(name, body):
    assert event(preset(name), body % 1).key != event(preset(name), body % 2).key


def test_a_lone_whatsapp_message_keeps_its_bytes():
    body = json.dumps({"entry": [{"changes": [{"value": {"contacts": [ANN], "messages": [{"from": "1"}]}}]}]}).encode()
    assert event(preset("whatsapp"), body).body == body


@pytest.mark.parametrize(("name", "items"), [("adyen", "notificationItems"), ("microsoft-graph", "value")])
def test_every_item_of_a_batch_is_checked(name, items):
    source = preset(name)
    good = json.loads(signed(source).body)[items]
    bad = json.loads(signed(verifier(preset_settings(name, other_secret=True))).body)[items]
    assert len(source.admit(post(json.dumps({items: good * 2}).encode()), NOW).events) == 2
    for batch in (good + bad, bad + good, [*good, None], []):
        assert refusal(source, post(json.dumps({items: batch}).encode())).status == 401


def test_an_unsigned_alias_cannot_give_a_signed_event_a_new_key():
    source = preset("svix")
    request = signed(source)
    as_svix = replace(request, headers={name.replace("webhook-", "svix-"): v for name, v in request.headers.items()})
    assert source.admit(as_svix, NOW).events[0].key == request.headers["webhook-id"]
    assert refusal(source, with_headers(as_svix, {"webhook-id": "another"})).status == 401


def test_a_public_key_never_serves_as_an_hmac_secret():
    public = ED25519.public_key().public_bytes_raw()
    source = preset("standard-webhooks", secret=["whpk_" + b64(public), WHSEC])
    for key in (public, b"whpk_" + b64(public).encode()):
        forged = {
            "webhook-id": "m",
            "webhook-timestamp": str(NOW),
            "webhook-signature": "v1," + b64(mac(b"m." + T + b"." + BODY, key=key)),
        }
        assert refusal(source, post(BODY, forged)).status == 401


def test_a_zendesk_trigger_is_not_keyed_by_its_ticket():
    assert event(preset("zendesk"), b'{"id":77}', {"x-zendesk-webhook-invocation-id": "i1"}).key == "i1"


def test_github_as_a_form_has_its_action_read_from_inside():
    found = event(preset("github"), form(payload='{"action":"closed"}'), FORM)
    assert (found.type, found.body) == ("issues.closed", form(payload='{"action":"closed"}'))


def test_crc32_is_signed_as_an_unsigned_decimal():
    source = verifier(signature={"header": "x-s", "signs": "{body | crc32}"})
    assert source.admit(post(BODY, {"x-s": mac(str(zlib.crc32(BODY)).encode()).hex()}), NOW).events


def test_whether_a_sample_can_be_sent_from_here():
    assert can_send_to(preset("stripe").sender)
    assert can_send_to(preset("yookassa", addresses="127.0.0.0/8").sender)
    assert not any(can_send_to(preset(name).sender) for name in ("yookassa", "paypal", "google-pubsub"))


def test_a_value_left_empty_is_missing():
    with pytest.raises(Problem, match=r"values\.webhook_id: this is missing"):
        preset("paypal", values={"webhook_id": ""})
