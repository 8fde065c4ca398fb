"""The dashboard in Chromium."""

import asyncio
import contextlib
import json
import os
import re
import signal
import ssl
import subprocess
import threading
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.dashboard.conftest import Api
from tests.support.gateway import ONCEHOOK, destination, event, signed, source
from tests.support.waiting import free_port, listens, until

expect.set_options(timeout=20_000)
MARKUP = "</title></pre>\"'><img src=x onerror=alert(1)><b id=planted>{{7*7}}"
PAGES = ("/", "/events", "/rejected", "/sources", "/destinations", "/activity", "/reference")


def sign_in(page, gateway):
    page.goto(gateway.cli("dashboard").strip())
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    return page.url.rstrip("/")


def press(page, name, role="link"):
    page.get_by_role(role, name=name).first.click()


def test_i_paid_and_nothing_happened(page, gateway, sink):
    sink.answer = lambda arrival: (500, b'{"error":"sheet is locked"}') if b"ann@" in arrival.body else 200
    api = Api(gateway.start(source(to=["sink"]) + destination(sink)))
    for key, email in (("e1", "bob@example.com"), ("e2", "ann@example.com"), ("e2", "ann@example.com")):
        gateway.send(event(key, email=email))
    api.wait_for(e1="delivered", e2="failed")
    sign_in(page, gateway)
    expect(page.get_by_text("1 delivery failed")).to_be_visible()

    page.keyboard.press("/")
    page.keyboard.type("Ann@Example.com\n")
    expect(page.locator("tbody tr")).to_have_count(1)
    press(page, "order.paid")
    expect(page.get_by_label("Delivery to sink")).to_contain_text("sheet is locked")
    expect(page.get_by_label("Receipts")).to_contain_text("Duplicate, ignored")

    sink.answer = lambda arrival: 200
    press(page, "Retry")
    expect(page.get_by_text("What has already happened at sink")).to_be_visible()
    expect(page.get_by_text("sink is not marked as safe to repeat")).to_be_visible()
    press(page, "Retry 1 delivery", "button")
    expect(page.get_by_role("heading", level=1)).to_contain_text("Delivered")
    expect(page.get_by_label("Actions")).to_contain_text("by dashboard")
    assert sink.ids.count("e2") == 2
    press(page, "Overview")
    expect(page.get_by_text("Everything is all right")).to_be_visible()


def test_a_form_that_is_sent_twice_acts_once(page, gateway, sink):
    api = Api(gateway.start(source(to=["sink"]) + destination(sink)))
    for key in "abc":
        gateway.send(event(key))
    api.wait_for(a="delivered", b="delivered", c="delivered")
    page.goto(f"{sign_in(page, gateway)}/events?since=1h")
    press(page, "Replay…")
    expect(page.get_by_role("heading", level=1)).to_have_text("Replay 3 deliveries?")
    gateway.send(event("unseen"))
    page.evaluate(
        "fetch(location.pathname, {method: 'POST', body: new URLSearchParams(new FormData(document.forms[1]))})"
    )
    page.get_by_role("button", name="Replay 3 deliveries").dblclick()
    expect(page.get_by_role("status")).to_contain_text("3 deliveries added")
    assert [len(each["deliveries"]) for each in api.get("/events")["events"]] == [1, 2, 2, 2]


def test_what_senders_write_stays_text(page, gateway, sink):
    sink.answer = lambda arrival: (500, MARKUP.encode())
    api = Api(gateway.start(source(to=["sink"]) + destination(sink)))
    target = "/hooks/orders?q=\"'><b/id=planted>"
    for n in range(2):
        body = json.dumps({"id": MARKUP, "type": MARKUP, MARKUP: [MARKUP, n]}).encode()
        gateway.send(body, {"X-Note": MARKUP, "Content-Type": "text/html"}, target)
    gateway.send(MARKUP.encode(), {"X-Signature": MARKUP, "X-Timestamp": MARKUP}, target)
    gateway.send(b"", path="/<b/id=planted>")
    until(lambda: api.keys(state="failed") and len(api.get("/rejected")["requests"]) == 2)
    base = sign_in(page, gateway)
    reflected = "%22'><b id=planted>"
    for path in (
        *("/events", "/events?q=<b id=planted>", "/events/1", "/events/2", "/act/retry?ids=1", "/act/release?ids=2"),
        *("/rejected", "/rejected/1", "/rejected/2", f"/events?since={reflected}", f"/act/retry?type={reflected}"),
    ):
        page.goto(base + path)
        expect(page.locator("main")).to_contain_text("id=planted>")
        assert page.locator("#planted, img").count() == 0, path


def test_a_new_user_sends_a_test_event_and_watches_the_tail(page, gateway, sink):
    gateway.start(source(to=["sink"]) + source("quiet", to=[]) + destination(sink))
    sign_in(page, gateway)
    expect(page.locator("main")).to_contain_text(f"http://127.0.0.1:{gateway.port}/hooks/orders")
    press(page, "Try it with a test event")
    page.get_by_label("quiet", exact=True).get_by_role("button", name="Send a test event").click()
    expect(page.locator("tbody tr")).to_contain_text("×2")

    press(page, "Sources")
    page.get_by_label("orders", exact=True).get_by_role("button", name="Send a test event").click()
    expect(page.get_by_text("It can reach sink.")).to_be_visible()
    assert not sink.arrivals
    press(page, "Send it", "button")
    expect(page.locator("tbody tr")).to_contain_text("Delivered")
    gateway.send(event("live-one"))
    expect(page.locator("tbody tr").first).to_contain_text("live-one")
    with page.expect_download() as download:
        press(page, "Export CSV")
    assert "live-one" in Path(download.value.path()).read_text()
    gateway.kill()
    expect(page.get_by_text("out of date")).to_be_visible()


def test_pausing_a_conflict_and_a_rejected_request(page, gateway, sink):
    tables = source(to=["sink"]) + destination(sink)
    api = Api(gateway.start(tables))
    sign_in(page, gateway)
    press(page, "Destinations")
    press(page, "Pause", "button")
    expect(page.get_by_label("sink")).to_contain_text("Paused")
    gateway.send(event("x", total=1))
    gateway.send(event("x", total=2))
    gateway.send(event("y"), signed(event("y"), "the-newer-secret"))
    press(page, "Overview")
    press(page, "Compare")
    press(page, "order.paid")
    expect(page.locator(".diff .added")).to_contain_text('"total": 2')
    press(page, "Release")
    press(page, "Release 1 conflict", "button")
    expect(page.get_by_text("sink is paused")).to_be_visible()

    until(lambda: api.get("/rejected")["requests"])
    gateway.stop()
    gateway.env["ORDERS_SECRET"] = "the-newer-secret"
    gateway.start()
    press(page, "Rejected")
    page.locator("tbody a").click()
    press(page, "Admit it…")
    press(page, "Admit 1 request", "button")
    expect(page.get_by_role("status")).to_contain_text("1 request admitted")
    assert not sink.arrivals
    press(page, "Destinations")
    press(page, "Resume", "button")
    assert len(sink.wait_for(3)) == 3


@contextlib.contextmanager
def tls_proxy(folder, port, upstream):
    """It passes bytes on as they are, so the path keeps its prefix."""
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -keyout k -out c"
    subprocess.run(make.split(), cwd=folder, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "c", folder / "k")
    stop = threading.Event()

    async def pipe(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)

    async def forward(reader, writer):
        inner_reader, inner_writer = await asyncio.open_connection("127.0.0.1", upstream)
        await asyncio.gather(pipe(reader, inner_writer), pipe(inner_reader, writer))

    async def serve():
        with contextlib.closing(await asyncio.start_server(forward, "127.0.0.1", port, ssl=tls)):
            await asyncio.to_thread(stop.wait)

    threading.Thread(target=lambda: asyncio.run(serve()), daemon=True).start()
    until(lambda: listens(port))
    try:
        yield
    finally:
        stop.set()


def test_a_link_from_an_alert_works_behind_a_tls_proxy(page, gateway, sink):
    port = free_port()
    base = f"https://localhost:{port}/ops/hooks"
    sink.answer = lambda arrival: 504
    api = Api(gateway.start(source(to=["sink"]) + destination(sink), f'admin_url = "{base}/"'))
    gateway.send(event("a"))
    api.wait_for(a="held")
    with tls_proxy(gateway.folder, port, gateway.admin_port):
        page.goto(f"{base}/events/1")
        page.get_by_label("paste the link").fill(gateway.cli("dashboard").strip())
        press(page, "Sign in", "button")
        press(page, "It happened")
        press(page, "Yes, it happened", "button")
        expect(page.get_by_role("heading", level=1)).to_contain_text("Delivered")
        assert page.url.startswith(f"{base}/events/1")
        press(page, "Sign out", "button")
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
        assert page.request.get(f"{base}/api/events").status == 401
        assert sign_in(page, gateway) == base
    assert len(sink.arrivals) == 1


@pytest.fixture
def demo(tmp_path):
    """Its sign-in link. It must leave a real gateway's store alone, and nothing behind."""
    env = {**os.environ, "ONCEHOOK_STORE": str(tmp_path / "real.db"), "TMPDIR": str(tmp_path)}
    with subprocess.Popen([ONCEHOOK, "demo"], env=env, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield next(line.strip() for line in process.stdout if "/sign-in#" in line)
        finally:
            process.send_signal(signal.SIGINT)
    assert (process.returncode, list(tmp_path.iterdir())) == (0, [])


def test_the_demo_on_a_phone_in_the_dark_and_by_keyboard(page, demo):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(demo)
    for concern in ("deliveries failed", "deliveries are held", "1 conflict"):
        expect(page.locator(".concerns")).to_contain_text(concern)
    base = page.url.rstrip("/")
    [held] = page.request.get(f"{base}/api/events?state=held&destination=invoices").json()["events"]
    for path in (*PAGES, "/rejected/1", "/act/replay?source=shop", f"/events/{held['id']}"):
        assert page.goto(base + path).ok
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
        expect(page.locator(".side [aria-current]")).to_be_in_viewport(ratio=0.9)

    def brightness():
        return int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])

    light = brightness()
    page.emulate_media(color_scheme="dark")
    assert brightness() < 40 < 200 < light
    press(page, "Switch between light and dark", "button")
    page.reload()
    assert brightness() == light

    page.keyboard.press("Tab")
    expect(page.get_by_text("Skip to the content")).to_be_focused()
    page.keyboard.press("Enter")
    for _ in range(10):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.name") == "result":
            break
    page.keyboard.type('"sent"\n')
    expect(page.get_by_role("status")).to_contain_text("The step is recorded as done")
    expect(page.get_by_role("heading", level=1)).to_contain_text("Delivered")
