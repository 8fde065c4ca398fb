import gzip
import json

import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from oncehook import Problem
from tests.verify.keys import SECRET, b64, mac, public_pem
from tests.verify.sources import NOW, post, preset, refusal, signed, verifier, with_headers

BODY = b'{"id":"e1"}'
TIMED = {"header": "X-Signature", "timestamp_header": "X-Timestamp", "signs": "{timestamp}.{body}"}


def stamped(stamp):
    signature = mac(stamp.encode("latin-1") + b"." + BODY).hex()
    return post(BODY, {"x-timestamp": stamp, "x-signature": signature})


@pytest.mark.parametrize("algorithm", ["sha1", "sha256", "sha512"])
@pytest.mark.parametrize(
    ("encoding", "spell"),
    [
        ("hex", bytes.hex),
        ("hex", lambda raw: raw.hex().upper()),
        ("base64", b64),
        ("base64", lambda raw: b64(raw).rstrip("=")),
        ("base64url", lambda raw: b64(raw).replace("+", "-").replace("/", "_")),
    ],
)
def test_hmac(algorithm, encoding, spell):
    source = verifier(
        signature={"header": "X-S", "algorithm": f"hmac-{algorithm}", "encoding": encoding, "prefix": "HMAC "}
    )
    right = mac(BODY, algorithm)
    assert source.admit(post(BODY, {"x-s": "HMAC " + spell(right)}), NOW).events[0].key == "e1"
    for wrong in (right[:-1], right + b"\0", b"", right[::-1]):
        assert refusal(source, post(BODY, {"x-s": "HMAC " + spell(wrong)})).status == 401


@pytest.mark.parametrize("stamp", [NOW - 300, NOW + 300, f"{NOW}123", f"{NOW}.5", "2027-01-15T11:00:00+03:00"])
def test_a_timely_timestamp_in_any_format(stamp):
    assert verifier(signature=TIMED).admit(stamped(str(stamp)), NOW).events


@pytest.mark.parametrize(
    "stamp", [NOW - 301, NOW + 301, "soon", "", "9" * 5000, "nan", "inf", "²" * 10, "2027-01-15T08:00:00"]
)
def test_a_stale_or_malformed_timestamp_tells_the_sender_nothing(stamp):
    source = verifier(signature=TIMED)
    error = refusal(source, stamped(str(stamp)))
    reply = source.refusal(error)
    assert "timestamp" in str(error)
    assert len(str(error)) < 200
    assert (reply.status, json.loads(reply.body)) == (401, {"ok": False, "message": "signature mismatch"})


@pytest.mark.parametrize(
    "header",
    [
        "t={t},v1={good},v1={bad}",
        "t={t},v1={bad},v1={good}",
        "v1={good}, t={t}",
        "t=1,v1={bad}, t={t},v1={good}",
        "t={t},v1=é,v1={good}",
    ],
)
def test_one_good_signature_is_enough(header):
    value = header.format(t=NOW, good=mac(b"%d.%b" % (NOW, BODY)).hex(), bad="0" * 64)
    assert preset("stripe").admit(post(BODY, {"stripe-signature": value}), NOW).events


def test_a_second_timestamp_does_not_freshen_an_old_signature():
    old = mac(b"1000." + BODY).hex()
    for value in (f"t=1000,t={NOW},v1={old}", f"t={NOW},t=1000,v1={old}"):
        assert "s old" in str(refusal(preset("stripe"), post(BODY, {"stripe-signature": value})))


def test_the_header_twice():
    value = f"{'0' * 64}, {mac(BODY).hex()}"
    assert verifier().admit(post(BODY, {"x-signature": value}), NOW).events


def test_either_secret_passes_during_a_rotation():
    source = verifier(secret=["the-new-one", SECRET])
    for secret in ("the-new-one", SECRET):
        assert source.admit(signed(verifier(secret=secret)), NOW).events
    assert refusal(source, signed(verifier(secret="a-third"))).status == 401


def test_a_reason_holds_no_secret_and_no_right_signature():
    reason = str(refusal(verifier(), post(BODY, {"x-signature": "00"})))
    assert reason == "the signature in the header X-Signature does not match"


def test_the_scheme_says_which_bytes_of_a_gzip_body_are_signed():
    packed = gzip.compress(BODY)
    as_sent, inflated = verifier(), verifier(signature={"header": "X-Signature", "signs": "{body | inflated}"})
    for source, right, wrong in ((as_sent, packed, BODY), (inflated, BODY, packed)):
        assert source.admit(post(packed, {"x-signature": mac(right).hex()}), NOW).events[0].key == "e1"
        assert refusal(source, post(packed, {"x-signature": mac(wrong).hex()})).status == 401


def test_rsa_with_a_configured_public_key():
    key = rsa.generate_private_key(65537, 2048)
    signature = {"header": "X-S", "algorithm": "rsa-sha256", "encoding": "base64"}
    source = verifier(secret=public_pem(key).replace("\n", "\\n"), signature=signature)
    request = post(BODY, {"x-s": b64(key.sign(BODY, padding.PKCS1v15(), hashes.SHA256()))})
    assert source.admit(request, NOW).events
    assert refusal(source, with_headers(request, {"x-s": b64(b"short")})).status == 401
    with pytest.raises(Problem, match="only the sender can sign"):
        signed(source)


def test_another_method_is_refused_even_when_signed():
    source = verifier(method="put")
    assert source.methods == {"PUT"}
    assert refusal(source, post(BODY, {"x-signature": mac(BODY).hex()})).status == 405
