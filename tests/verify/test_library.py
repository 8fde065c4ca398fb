import subprocess
import sys
from email.message import Message

import pytest
from msgspec.structs import replace

import oncehook
from tests.verify.keys import SECRET
from tests.verify.sources import post


def run(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.strip()


@pytest.mark.parametrize(
    "first", ["import oncehook", "from oncehook.verify import Verifier", "import oncehook.verify.keys"]
)
def test_verify_is_a_function_and_a_package_whatever_is_imported_first(first):
    code = f"{first}\nfrom oncehook import verify, sign\nfrom oncehook.verify import Verifier\nimport oncehook\n"
    code += "print(verify is oncehook.verify, len(oncehook.verify('github', 's', sign('github', 's'))))"
    assert run(code) == "True 1"


def test_only_what_a_scheme_needs_is_loaded():
    heavy = {"oncehook.verify", "cryptography", "jwt", "pyreqwest", "uvicorn", "asyncio"}
    loaded = f"print(sorted({heavy} & sys.modules.keys()))"
    code = f"import oncehook, sys\n{loaded}\noncehook.verify('stripe', 's', oncehook.sign('stripe', 's'))\n{loaded}"
    assert run(code).splitlines() == ["[]", "['oncehook.verify']"]


def test_every_public_name_is_there_and_none_is_loaded_early():
    assert run("import oncehook, sys\nprint([each for each in sys.modules if each.startswith('oncehook.')])") == "[]"
    code = "from oncehook import *\nprint(RetryLater.__module__, HandlerEvent.__module__, Reply.__module__)"
    assert run(code) == "oncehook.handler oncehook.handler oncehook.model"


def test_headers_in_any_case_and_repeated():
    request = oncehook.sign("github", SECRET, headers={"X-GitHub-Delivery": "d1"})
    headers = Message()
    for name, value in [*request.headers.items(), ("x-hub-signature-256", "sha256=00")]:
        headers[name.upper()] = value
    assert oncehook.verify("github", ["old", SECRET], replace(request, headers=headers, method="post"))[0].key == "d1"


def test_settings_without_a_preset():
    settings = {"signature": {"header": "X-Signature"}, "key": "{{ body.id }}"}
    request = oncehook.sign(None, SECRET, '{"id":7}', **settings)
    assert oncehook.verify(None, SECRET, request, **settings)[0].key == "7"
    with pytest.raises(oncehook.Rejected):
        oncehook.verify(None, "another", request, **settings)


@pytest.mark.parametrize(
    ("preset", "secret", "words"),
    [("strpe", "s", "Did you mean"), ("stripe", None, "needs a secret"), ("stripe", "", "empty")],
)
def test_a_wrong_set_up_is_a_problem_and_not_a_rejection(preset, secret, words):
    with pytest.raises(oncehook.Problem, match=words):
        oncehook.verify(preset, secret, post())


def test_a_secret_may_name_its_variable(monkeypatch):
    monkeypatch.setenv("SHOP_SECRET", "the-real-one")
    assert oncehook.verify("stripe", {"env": "SHOP_SECRET"}, oncehook.sign("stripe", "the-real-one"))
    with pytest.raises(oncehook.Rejected):
        oncehook.verify("stripe", {"env": "SHOP_SECRET"}, oncehook.sign("stripe", "env"))


def test_a_body_must_be_bytes():
    with pytest.raises(TypeError, match="bytes as they arrived"):
        oncehook.verify("stripe", SECRET, post({"id": 1}))


def test_a_body_with_no_place_for_its_signature():
    with pytest.raises(oncehook.Problem, match="cannot be signed"):
        oncehook.sign("midtrans", SECRET, b"<xml/>")
