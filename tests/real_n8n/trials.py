"""What the tests and the benchmark do to a webhook, whether n8n or oncehook is behind it."""

import hmac
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException

from tests.n8n.workflows import effect
from tests.support.gateway import SECRET, request

TOKEN = "the-token-between-oncehook-and-n8n"


def tables(n8n, path, extra=""):
    return f"""
[sources.orders]
secret = {{ env = "ORDERS_SECRET" }}
key = "{{{{ body.id }}}}"
type = "{{{{ body.type }}}}"
signature = {{ algorithm = "hmac-sha256", header = "X-Signature" }}
to = ["n8n"]

[destinations.n8n]
url = "{n8n.url}/webhook/{path}"
headers.Authorization = {{ env = "N8N_WEBHOOK_TOKEN", prefix = "Bearer " }}
{extra}
"""


def prepare(gateway, n8n, path, extra="", server=""):
    gateway.env |= {"N8N_WEBHOOK_TOKEN": TOKEN, "N8N_API_KEY": n8n.api_key}
    return gateway.configure(tables(n8n, path, extra), server)


def generated(gateway, *words):
    return json.loads(gateway.cli("n8n", "workflow", "n8n", "--no-publish", *words))


def swap(workflow, name, replacement):
    """Put a node in a stand-in's place, with the settings that the stand-in asks for."""
    node = next(each for each in workflow["nodes"] if each["name"] == name)
    node |= {key: value for key, value in replacement.items() if key != "name"}
    return workflow


def publish(gateway, n8n, workflow):
    file = gateway.folder / "workflow.json"
    file.write_text(json.dumps(workflow))
    gateway.cli("n8n", "publish", file)
    return n8n.find(workflow["name"])


def behind_oncehook(gateway, n8n, sink, path, extra=""):
    """Starts the gateway before a generated workflow whose side effect is a POST to the sink."""
    prepare(gateway, n8n, path, extra)
    workflow = publish(gateway, n8n, swap(generated(gateway), "Your nodes", effect(url=sink.url)))
    gateway.start()
    return workflow


def in_steps(gateway, n8n, sink, path, names, extra="", replacements=None):
    """The same with a step for each name, which POSTs its item to the sink under that name."""
    prepare(gateway, n8n, path, f"steps = true\n{extra}")
    workflow = generated(gateway, *(f"--step={name}" for name in names))
    posts = {f"{name}: your node": effect(url=f"{sink.url}/{name}", body="{ id: 0, ...$json }") for name in names}
    for name, node in (posts | (replacements or {})).items():
        swap(workflow, name, node)
    published = publish(gateway, n8n, workflow)
    gateway.start()
    return published


def move_over(gateway, n8n, exported, **secrets):
    file = gateway.folder / "live.json"
    file.write_text(json.dumps(exported))
    gateway.env |= {"N8N_API_KEY": n8n.api_key, **secrets}
    gateway.cli("n8n", "import", file, "--n8n-url", n8n.url)
    gateway.configure(gateway.config.read_text())
    gateway.cli("n8n", "publish", gateway.folder / "live.oncehook.json")
    gateway.start()


def services(sink):
    """The last part of each path that was called."""
    return [arrival.path.rpartition("/")[2] for arrival in sink.arrivals]


class Sender:
    def __init__(self, port, path="/hooks/orders"):
        self.port, self.path = port, path

    def send(self, key, **fields):
        """Returns the status, or 0 if there was no answer."""
        body = json.dumps({"id": key, "type": "order.paid", "note": "x" * 950, **fields}).encode()
        headers = {
            "Content-Type": "application/json",
            "X-Signature": hmac.new(SECRET.encode(), body, "sha256").hexdigest(),
        }
        try:
            return request(self.port, "POST", self.path, body, headers).status
        except (OSError, HTTPException):
            return 0

    def send_all(self, keys):
        with ThreadPoolExecutor(16) as pool:
            return list(pool.map(self.send, keys))

    def race(self, keys, copies=10):
        """All copies of one event leave together."""
        together = threading.Barrier(copies)

        def send(key):
            together.wait(120)
            return self.send(key)

        with ThreadPoolExecutor(copies) as pool:
            return [status for key in keys for status in pool.map(send, [key] * copies)]


def keys(prefix, count):
    return [f"{prefix}-{number}" for number in range(count)]


def kill_at(n8n, sink, count):
    """Kills n8n while it waits for the answer to that many'th side effect. Returns an event that says when."""
    killed, once = threading.Event(), threading.Lock()

    def answer(_):
        if len(sink.arrivals) >= count and once.acquire(blocking=False):
            n8n.kill()
            killed.set()
        return 200

    sink.answer = answer
    return killed
