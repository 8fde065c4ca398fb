"""hookspool as a peer: it too verifies, drops duplicates and syncs to SQLite before it answers."""

import functools
import subprocess
import sys
import time
import venv

from benchmarks import intake, rig
from tests.support.gateway import SECRET
from tests.support.waiting import free_port

RELEASE = "hookspool==0.2.0"
# Its generic source, with no wait for bursts, and one request for each event as oncehook makes.
_CONFIG = """
[intake]
listen = "127.0.0.1:{port}"
threads = {threads}
[dispatch]
parallel = 16
[alerts]
dry = true
[bobbins.orders]
bobbin = "hookspool.webhook"
span = "immediate"
settings = {{ scheme = "hmac-sha256-hex", header = "X-Signature", key = ["id"], dedup = "id", event_type = "type" }}
secrets.secret = {{ file = "{secret}" }}
outputs = {{ "*" = "sink" }}
[destinations.sink]
type = "http"
url = "{url}"
allow_insecure = true
unwrap = true
max_inflight = 16
secret = {{ file = "{secret}" }}
"""


def hookspool(program, threads, keep_alive):
    load = {"keep_alive": keep_alive, "hangs_up": not keep_alive}
    with rig.nginx() as sink, rig.scratch() as home:
        port, secret, command = free_port(), home / "secret", [program, "--home", home]
        secret.touch(0o600)
        secret.write_text(SECRET)
        (home / "config.toml").write_text(_CONFIG.format(port=port, threads=threads, secret=secret, url=sink.url))
        for step in ("check", "migrate"):
            subprocess.run([*command, step], check=True, capture_output=True)
        logged = ["sh", "-c", 'exec "$@" 2>>log', "sh", *command]  # to a file, as oncehook's log goes
        with (
            rig.server([*logged, "intake"], port, home) as receiver,
            rig.server([*logged, "dispatch"], port, home) as dispatcher,
        ):
            first = 3 * rig.warm_up(port, **load)  # each hang-up uses up an id too
            served, started = sink.served(), time.monotonic()
            result = rig.wrk(port, first=first, **load)
            deliveries = (sink.served() - served) / (time.monotonic() - started)
            memory = rig.peak_megabytes(receiver.pid, dispatcher.pid)
    return {"rate": result.rate, "deliveries": deliveries, "p50": result.p50, "p99": result.p99, "memory": memory}


def run(report):
    with rig.scratch() as folder:
        venv.create(folder, symlinks=True)
        install = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", RELEASE]
        subprocess.run(install, check=True, capture_output=True)
        peer = functools.partial(hookspool, folder / "bin/hookspool")
        # A connection holds one of its threads, so it is also given one for each of the load's connections.
        peers = {
            "oncehook": intake.oncehook,
            "hookspool, 16 threads (its default)": functools.partial(peer, 16),
            "hookspool, 64 threads": functools.partial(peer, 64),
        }
        for title, keep_alive in (("with keep-alive", True), ("with a new connection for each request", False)):
            figures = rig.in_turns(
                {name: functools.partial(each, keep_alive=keep_alive) for name, each in peers.items()}
            )
            rows = [
                (name, *map(each.get, ("rate", "deliveries", "p50", "p99", "memory"))) for name, each in figures.items()
            ]
            columns = ("Receiver", "Answers/s", "Deliveries/s", "p50 ms", "p99 ms", "MB")
            report.table(f"Beside {RELEASE.replace('==', ' ')}, {title}", columns, rows)
            if keep_alive:
                rates = {name: each["rate"] for name, each in figures.items()}
                report.chart("hookspool", "1 KB events stored and answered a second", rates)
