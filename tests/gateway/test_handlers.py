"""Python handlers in their own processes."""

import signal
import textwrap

import pytest

from tests.support.gateway import FAST_RETRY, event, source
from tests.support.waiting import until

PRELUDE = """
import asyncio, os, sys, time
from oncehook import GiveUp, Reply, RetryLater

def note(line):
    with open("effects.txt", "a") as out:
        out.write(f"{line}\\n")
    return line

def note_and_die(line):
    note(line)
    os._exit(3)
"""


@pytest.fixture
def start(gateway):
    def start(code, settings="", extra=""):
        (gateway.folder / "billing.py").write_text(PRELUDE + textwrap.dedent(code))
        (gateway.folder / "effects.txt").touch()
        return gateway.start(source(extra=extra) + f'[destinations.sink]\nhandler = "billing:handle"\n{settings}')

    return start


def effects(gateway):
    return (gateway.folder / "effects.txt").read_text().splitlines()


@pytest.mark.parametrize(("define", "wait"), [("async def", "await "), ("def", "")])
def test_a_retry_resumes_at_the_point_of_failure(start, define, wait):
    code = f"""
        {define} handle(event):
            invoice = {wait}event.step("invoice", note, f"invoice {{event.json['amount']}}")
            note(event.step_key("mail"))
            if event.attempt == 1:
                raise RuntimeError("the mail server is down")
            {wait}event.step("mail", note, f"mail for {{invoice}}")
    """
    gateway = start(code)
    gateway.send(event("e", amount=5))
    gateway.wait_for(e="failed")
    explanation = gateway.attempts("e")[0]["explanation"]
    assert explanation.startswith("RuntimeError: the mail server is down\nTraceback")
    assert 'billing.py", line' in explanation
    gateway.stop()
    gateway.start().cli("events", "retry", 1)
    gateway.wait_for(e="delivered")
    invoice, key, same_key, mail = effects(gateway)
    assert (invoice, mail, key) == ("invoice 5", "mail for invoice 5", same_key)


def test_a_step_that_was_cut_off_holds_even_an_idempotent_delivery(start):
    code = """
        def handle(event):
            charge = event.step("charge", note_and_die if event.attempt == 1 else note, f"charge {event.key}")
            event.step("mail", note, f"mail {charge}")
    """
    gateway = start(code, FAST_RETRY)
    gateway.send(event("a"))
    gateway.send(event("b"))
    gateway.wait_for(a="held", b="held")
    assert "exited with code 3: step 'charge' was cut off" in gateway.attempts("a")[0]["explanation"]
    gateway.cli("events", "step-done", 1, "charge", "--result", '"by hand"')
    gateway.cli("events", "retry", 2)
    gateway.wait_for(a="delivered", b="delivered")
    assert sorted(effects(gateway)) == ["charge a", "charge b", "charge b", "mail by hand", "mail charge b"]


def test_a_step_cut_off_by_the_servers_death_is_not_run_again(start):
    code = """
        def handle(event):
            event.step("charge", lambda: (note("charge"), time.sleep(60)))
    """
    gateway = start(code, FAST_RETRY)
    gateway.send(event("e"))
    until(lambda: effects(gateway))
    gateway.kill()
    gateway.start().wait_for(e="held")
    assert effects(gateway) == ["charge"]


def test_a_step_that_is_safe_to_repeat_is_repeated(start):
    code = """
        def handle(event):
            event.step("sync", note_and_die if event.attempt < 3 else note, "sync", safe_to_repeat=True)
    """
    gateway = start(code, FAST_RETRY)
    gateway.send(event("e"))
    gateway.wait_for(e="delivered")
    assert effects(gateway) == ["sync"] * 3


def test_a_handler_can_ask_for_later_or_give_up(start):
    code = """
        def handle(event):
            if event.key == "hopeless":
                raise GiveUp("no such customer")
            if event.attempt < 4:
                raise RetryLater("20ms")
    """
    gateway = start(code, 'idempotent = true\nretry = ["1h"]')
    gateway.send(event("patient"))
    gateway.send(event("hopeless"))
    gateway.wait_for(patient="delivered", hopeless="failed")
    assert [each["explanation"] for each in gateway.attempts("hopeless")] == ["no such customer"]


def test_a_misbehaving_handler_ends_only_its_own_attempt(start):
    code = """
        async def handle(event):
            note(f"{event.key} {os.getpid()}")
            match event.key:
                case "blocks": time.sleep(600)
                case "hangs": await asyncio.Event().wait()
                case "burns": sum(range(10**15))
                case "exits": sys.exit(1)
                case "dies": os._exit(1)
    """
    gateway = start(code, 'timeout = "2s"')
    for key in ("blocks", "hangs", "burns", "exits", "dies", "fine"):
        assert gateway.send(event(key)).verdict == "accepted"
    gateway.wait_for(blocks="held", hangs="held", burns="held", exits="failed", dies="held", fine="delivered")
    pids = dict(line.split() for line in effects(gateway))
    assert not {int(pids[key]) for key in ("blocks", "hangs", "burns")} & set(gateway.children())


def test_a_handler_that_cannot_be_imported_is_an_outage(start):
    gateway = start("import no_such_module")
    gateway.send(event("e"))
    assert "No module named 'no_such_module'" in until(lambda: gateway.attempts("e"))[0]["explanation"]
    assert "destinations.sink.handler: this cannot be loaded: ModuleNotFoundError" in gateway.run("check").stderr
    (gateway.folder / "billing.py").write_text("def handle(event): pass")
    gateway.wait_for(e="delivered")


def test_what_a_handler_returns_is_the_callers_answer(gateway, start):
    (gateway.folder / ".env").write_text("SHOP_NAME=Mugs")
    code = """
        def handle(event):
            if event.key == "expired":
                return Reply(422, b"expired", "text/plain")
            return {"shop": os.environ["SHOP_NAME"], "discount": event.json["rate"]}
    """
    start(code, extra='reply = { from = "sink", within = "20s" }')
    assert gateway.send(event("good", rate=0.15)).json == {"shop": "Mugs", "discount": 0.15}
    refusal = gateway.send(event("expired"))
    assert (refusal.status, refusal.body) == (422, b"expired")


def test_a_handler_that_leaves_the_config_leaves_no_process(start):
    gateway = start("def handle(event): note(os.getpid())")
    gateway.send(event("e"))
    gateway.wait_for(e="delivered")
    gateway.configure(source(to=[])).process.send_signal(signal.SIGHUP)
    until(lambda: int(effects(gateway)[0]) not in gateway.children())
