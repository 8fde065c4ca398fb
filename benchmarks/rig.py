"""What the benchmarks share: signed load from wrk, nginx as a destination, and a gateway. All on loopback."""

import atexit
import contextlib
import functools
import hmac
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tests.support.gateway import SECRET, Gateway, request
from tests.support.waiting import free_port, listens, until

SECONDS = int(os.environ.get("BENCHMARK_SECONDS", "5"))
ROUNDS = int(os.environ.get("BENCHMARK_ROUNDS", "3"))
SOURCE = """
[sources.orders]
secret = { env = "ORDERS_SECRET" }
key = "{{ body.id }}"
type = "{{ body.type }}"
to = ["sink"]
signature = { algorithm = "hmac-sha256", header = "X-Signature", encoding = "hex" }
"""
_NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events { worker_connections 4096; }
http {
  access_log off; keepalive_requests 100000000; client_max_body_size 30m; client_body_temp_path body;
  proxy_temp_path body; fastcgi_temp_path body; uwsgi_temp_path body; scgi_temp_path body;
  server {
    listen 127.0.0.1:%d backlog=4096;
    location = /status { stub_status; }
    location / { return 200 '{"ok":true}'; }
  }
}
"""


def need(program):
    found = shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin")
    return found or sys.exit(f"The benchmarks need {program}. On Debian: apt-get install wrk nginx-light webhook")


@contextlib.contextmanager
def scratch():
    """A folder on a real disk: /tmp may be memory, where a sync costs nothing."""
    with tempfile.TemporaryDirectory(prefix="oncehook-benchmark-", dir="/var/tmp") as folder:
        yield Path(folder)


def body_parts(size):
    """An order of about that many bytes, as the text before and after its nine-digit id."""
    line = {"sku": "SKU-48213", "name": "Ceramic mug, blue", "quantity": 2, "price": "12.50", "gift": False}
    order = {"id": "evt_@", "type": "order.paid", "amount": 2500, "currency": "EUR", "items": []}
    order["items"] = [line] * round((size - 90) / (len(json.dumps(line)) + 2))
    head, tail = json.dumps(order).encode().split(b"@")
    return head, tail


def signed_event(number, size=1024):
    head, tail = body_parts(size)
    body = b"%s%09d%s" % (head, number, tail)
    return body, {"Content-Type": "application/json", "X-Signature": hmac.digest(SECRET.encode(), body, "sha256").hex()}


@functools.cache
def _events(size):
    """Signatures are made beforehand, so that wrk spends little on each request."""
    folder = Path(tempfile.mkdtemp(prefix="oncehook-events-"))
    atexit.register(shutil.rmtree, folder)
    (head, tail), key = body_parts(size), SECRET.encode()
    count = (SECONDS + 3) * min(60_000, 600_000_000 // size)
    (folder / "head").write_bytes(head)
    (folder / "tail").write_bytes(tail)
    signatures = (hmac.digest(key, b"%s%09d%s" % (head, n, tail), "sha256").hex() for n in range(count))
    (folder / "signatures").write_text("".join(signatures))
    return folder, count


@dataclass
class Load:
    requests: int
    seconds: float
    p50: float  # milliseconds
    p99: float

    @property
    def rate(self):
        return self.requests / self.seconds


def wrk(
    port, *, size=1024, seconds=SECONDS, first=0, copies=1, keep_alive=True, path="/hooks/orders", reuse_ids=False,
    hangs_up=False,
):  # fmt: skip
    """64 connections. Ids count from `first`; with `copies` = 10, nine requests in ten repeat an earlier one."""
    folder, count = _events(size)
    command = [need("wrk"), "-t1", "-c64", f"-d{seconds}s", "--timeout=20s", "-s", Path(__file__).with_name("load.lua")]
    command += [f"http://127.0.0.1:{port}{path}", "--", folder, first, copies, "keep-alive" if keep_alive else "close"]
    output = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stdout
    requests, micros, p50, p99, errors = map(int, output.partition("RESULT")[2].split())
    if hangs_up:  # wrk counts an error whenever a server closes after its answer without saying so
        errors = int("Non-2xx" in output)
    if errors or not (reuse_ids or first + requests / copies < count):
        sys.exit(f"The run does not count: {errors} errors, or it ran out of unique events.\n{output}")
    return Load(requests, micros / 1e6, p50 / 1000, p99 / 1000)


def warm_up(port, **options):
    """Returns the first id that is still unused."""
    return (wrk(port, seconds=1, **options).requests + 100) // options.get("copies", 1)


@contextlib.contextmanager
def server(command, port, folder=None):
    process = subprocess.Popen(list(map(str, command)), cwd=folder, stdout=subprocess.DEVNULL)
    try:
        until(lambda: listens(port), 60)
        yield process
    finally:
        process.kill()
        process.wait()


@dataclass
class Nginx:
    port: int
    pid: int
    _looks: int = 0

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/sink"

    def served(self):
        self._looks += 1
        return int(request(self.port, "GET", "/status").body.splitlines()[2].split()[2]) - self._looks


@contextlib.contextmanager
def nginx():
    port = free_port()
    with scratch() as folder:
        (folder / "nginx.conf").write_text(_NGINX % port)
        with server([need("nginx"), "-p", folder, "-c", "nginx.conf"], port) as process:
            yield Nginx(port, process.pid)


@contextlib.contextmanager
def gateway(destination, source=SOURCE, files=None, **options):
    """`destination` is the body of [destinations.sink]. Everything else is left at its default."""
    with scratch() as folder:
        for name, text in (files or {}).items():
            (folder / name).write_text(text)
        running = Gateway(folder, **options)
        try:
            yield running.start(f"{source}\n[destinations.sink]\n{destination}")
        finally:
            running.kill()


def cpu_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def peak_megabytes(*pids):
    """The sum of each process's own peak, with shared pages counted in each."""
    return sum(int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) for pid in pids) / 1024


def in_turns(contenders, rounds=ROUNDS):
    """Runs each of {name: function} once a round. A function returns {figure: number}; medians come back."""
    runs = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            runs[name].append(measure())
            time.sleep(0.2)
    return {name: {key: statistics.median(run[key] for run in each) for key in each[0]} for name, each in runs.items()}
