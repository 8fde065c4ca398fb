import json
import shutil
import socket
import threading
from types import SimpleNamespace

import pytest

from oncehook.admin.upkeep.doctor import examine
from oncehook.notation.units import MB
from tests.support.gateway import destination, event, source
from tests.support.waiting import free_port
from tests.verify.certificates import SenderHost

SECRET = "whsec_do-not-print-this"
ALERTS = '[alerts]\nto = { env = "ALERT_URL" }\nheartbeat = { env = "BEAT_URL" }\n'
STRIPE = '[sources.shop]\npreset = "stripe"\nsecret = { env = "SECRET" }\nto = []\n'
SERVER = '[server]\nadmin_url = "https://hooks.example"\n'
OWN = '[sources.own]\nto = []\nsecret = { env = "SECRET" }\nsignature.header = "X-Signature"\n'
VARIABLES = {"SECRET": SECRET, "ALERT_URL": "json://127.0.0.1:1/", "BEAT_URL": "http://127.0.0.1:1/"}


@pytest.fixture
def doctor(tmp_path, monkeypatch):
    """Gives each finding as "severity check place", but for the note that there is no store yet."""
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)

    async def no_n8n(config):
        return []

    async def run(extra="", server=SERVER, alerts=ALERTS, free=5000 * MB):
        monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=free))
        (tmp_path / "oncehook.toml").write_text(f"{STRIPE}{extra}\n{server}\n{alerts}")
        found = await examine(tmp_path / "oncehook.toml", no_n8n)
        assert all(each.what and each.fix and SECRET not in each.what + each.fix for each in found)
        return [
            f"{each.severity} {each.check} {each.place}"
            for each in found
            if (each.severity, each.check) != ("note", "store")
        ]

    return run


async def test_a_sound_setup_has_no_finding_and_is_left_as_it_was(doctor, tmp_path):
    assert await doctor() == []
    assert [each.name for each in tmp_path.iterdir()] == ["oncehook.toml"]


async def test_a_store_that_is_yet_to_be_made_is_no_problem(doctor, location):
    assert await doctor(server=f'{SERVER}store = "{location}"') == []


@pytest.mark.parametrize(
    ("setup", "finding"),
    [
        ({"extra": '[sources.own]\nto = []\nunverified = true\nkey = "digest"'}, "warning unverified sources.own"),
        ({"extra": OWN + 'key = "{{ body.id }}"'}, "note replay sources.own"),
        ({"extra": OWN + 'key = "none"'}, "warning replay sources.own"),
        ({"extra": OWN + "key = \"{{ headers['x-request-id'] }}\""}, "warning unstable_key sources.own.key"),
        ({"extra": OWN + 'key = "{{ body.id }}:{{ body.sent_at }}"'}, "warning unstable_key sources.own.key"),
        ({"extra": f'auth.token = {{ query = "t", secret = "{SECRET}" }}'}, "secret_in_config sources.shop.auth.token"),
        ({"alerts": '[alerts]\nto = "json://127.0.0.1:1/x"'}, "warning secret_in_config alerts.to"),
        ({"server": SERVER + 'keep_keys = "1d"', "extra": "keep_keys = false"}, "problem retention server.keep_keys"),
        ({"extra": 'window = "1m"'}, "problem retention sources.shop.window"),
        ({"extra": OWN + 'key = "digest"\nsignature.signs = "{url}{body}"'}, "problem public_url server.public_url"),
        ({"alerts": ""}, "warning no_alerts alerts.to"),
        ({"alerts": ""}, "note no_heartbeat alerts.heartbeat"),
        ({"alerts": ALERTS + 'ignore = "held"'}, "warning no_alerts alerts.ignore"),
        ({"alerts": f'[alerts]\nto = "nothing://{SECRET}"'}, "problem config alerts.to[1]"),
        ({"server": '[server]\nadmin_listen = ":8471"'}, "warning admin_exposed server.admin_listen"),
        ({"server": SERVER + 'admin_listen = ":8471"'}, "note admin_exposed server.admin_listen"),
        ({"server": SERVER.replace("https", "http")}, "warning admin_exposed server.admin_url"),
        ({"free": 500 * MB}, "warning disk server.store"),
        ({"free": 50 * MB}, "problem disk server.store"),
        ({"extra": "keys = 1"}, "problem config sources.shop.keys"),
        ({"extra": "[broken"}, "problem config"),
        ({"extra": '[destinations.d]\nhandler = "json:nothing"'}, "problem config destinations.d.handler"),
    ],
)
async def test_findings(doctor, setup, finding):
    assert finding in "\n".join(await doctor(**setup))


async def test_an_env_file_that_everyone_can_read(doctor, tmp_path):
    (tmp_path / ".env").touch()
    (tmp_path / ".env").chmod(0o644)
    assert await doctor() == [f"warning permissions {tmp_path / '.env'}"]
    (tmp_path / ".env").chmod(0o600)
    assert await doctor() == []


async def test_a_destination_is_connected_to_and_sent_nothing(doctor):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert await doctor(f'[destinations.up]\nurl = "http://127.0.0.1:{listener.getsockname()[1]}/"') == []
        with listener.accept()[0] as connection:
            assert connection.recv(100) == b""


async def test_unreachable_destinations_and_their_inline_secrets(doctor):
    port = free_port()
    url = f'[destinations.a]\nurl = "http://127.0.0.1:{port}/"\nheaders.Authorization = "Bearer {SECRET}"\n'
    assert await doctor(f'{url}[destinations.b]\nredis = "redis://:{SECRET}@127.0.0.1:{port}"\nstream = "s"') == [
        "problem unreachable destinations.a",
        "problem unreachable destinations.b",
        "warning secret_in_config destinations.b.redis",
        "warning secret_in_config destinations.a.headers",
    ]


async def test_a_private_certificate_authority(doctor, tmp_path):
    with SenderHost(tmp_path) as host:
        threading.Thread(target=host.serve_forever, args=(0.02,), daemon=True).start()
        table = f'[destinations.d]\nurl = "{host.url}"\n'
        without, with_file = await doctor(table), await doctor(f'{table}ca_file = "{host.ca_file}"')
        host.shutdown()
    assert (without, with_file, host.asked) == (["problem unreachable destinations.d"], [], [])


def test_real_traffic_shows_bad_keys_and_stranded_work(new_gateway, location, sink, new_sink):
    gateway = new_gateway(store=location)
    sources = source() + source("flaky", key="\"{{ headers['x-delivery'] }}\"") + source("fine")
    gateway.start(sources + source("old", "gone") + destination(sink) + destination(new_sink(), name="gone"))
    for body in (event("order-1"), event("order-1", refund=True), b'{"no": "id"}'):
        gateway.send(body)
    for n in range(2):
        gateway.send(event("a"), {"X-Delivery": str(n)}, "/hooks/flaky")
        gateway.send(event("a"), path="/hooks/fine")
    gateway.send(event("a"), path="/hooks/old")
    sink.wait_for(5)
    gateway.stop()
    done = gateway.configure(sources + destination(sink)).run("doctor", "--json")
    found = {(each["check"], each["place"]) for each in map(json.loads, done.stdout.splitlines())}
    assert done.returncode == 1
    assert {each for each in found if each[1].startswith(("sources", "destinations"))} == {
        ("colliding_key", "sources.orders.key"),
        ("unstable_key", "sources.orders.key"),
        ("unstable_key", "sources.flaky.key"),
        ("stranded", "destinations.gone"),
    }
    assert (len(sink.arrivals), sink.probes) == (5, [])


def test_notes_alone_exit_with_0(gateway):
    gateway.env |= VARIABLES
    lines = gateway.configure(STRIPE + ALERTS).cli("doctor").splitlines()
    assert lines[0].startswith("NOTE server.admin_url: ")
    assert lines[1].startswith("  Fix: ")
    assert lines[-1] == "Ready: 0 problems, 0 warnings, 2 notes."
