import subprocess

from tests.support.gateway import ONCEHOOK
from tests.support.waiting import until


def test_a_first_run_does_not_ask_for_the_start_that_follows(gateway):
    gateway.env |= {"ONCEHOOK_LISTEN": str(gateway.port), "ONCEHOOK_ADMIN_LISTEN": str(gateway.admin_port)}
    with gateway.config.with_suffix(".log").open("wb") as log:
        command = [ONCEHOOK, "init", "--serve", "--config", gateway.config]
        gateway.process = subprocess.Popen(command, env=gateway.env, stdout=log, stderr=log)
    until(lambda: "Listening on" in gateway.log, 60)
    assert gateway.log.startswith("Wrote ")
    assert "start the gateway" not in gateway.log
    assert '"accepted"' in gateway.cli("send")
