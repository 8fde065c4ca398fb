import subprocess

from tests.support.gateway import ONCEHOOK, event, source
from tests.support.waiting import until
from tests.upkeep.commands_page import PAGE, render


def test_the_page_of_commands_is_current():
    assert PAGE.read_text(encoding="utf-8") == render(), "Run: python -m tests.upkeep.commands_page"


def test_a_first_run_does_not_ask_for_the_start_that_follows(gateway):
    gateway.env |= {"ONCEHOOK_LISTEN": str(gateway.port), "ONCEHOOK_ADMIN_LISTEN": str(gateway.admin_port)}
    with gateway.config.with_suffix(".log").open("wb") as log:
        command = [ONCEHOOK, "init", "--serve", "--config", gateway.config]
        gateway.process = subprocess.Popen(command, env=gateway.env, stdout=log, stderr=log)
    until(lambda: "Listening on" in gateway.log, 60)
    assert gateway.log.startswith("Wrote ")
    assert "start the gateway" not in gateway.log
    assert '"accepted"' in gateway.cli("send")


def test_a_key_is_printed_on_a_terminal_that_lacks_its_letters(gateway):
    gateway.start(source(to=[])).send(event("Zoë"))
    gateway.env["PYTHONIOENCODING"] = "ascii"
    assert r"Zo\xeb" in gateway.cli("events", "list")
    assert r"Zo\xeb" in gateway.cli("events", "show", 1)


def test_an_event_is_sent_to_the_editor_and_nothing_is_recorded(gateway, sink):
    workflow = f'[destinations.sink]\nurl = "http://127.0.0.1:{sink.port}/webhook/orders"'
    gateway.start(source() + workflow).send(event("a"))
    gateway.wait_for(a="delivered")
    assert "answered 200" in gateway.cli("events", "replay", 1, "--test")
    assert [each.path for each in sink.wait_for(2)] == ["/webhook/orders", "/webhook-test/orders"]
    assert len(gateway.story("a")["deliveries"]) == 1
