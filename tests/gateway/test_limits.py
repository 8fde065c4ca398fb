"""Clients that are too big, too slow or unusual, over raw sockets."""

import contextlib
import http.client
import resource
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from oncehook.delivery.dispatcher import MOST_BYTES_IN_ALL
from oncehook.ingest.connection import MOST_CONNECTIONS
from tests.support.gateway import destination, event, signed, source
from tests.support.waiting import until


@pytest.fixture
def shop(gateway, sink):
    return gateway.start(source() + destination(sink), 'max_body = "1MB"\nmax_waiting = "2MB"')


@pytest.fixture
def connect(gateway):
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(socket.create_connection(("127.0.0.1", gateway.port), timeout=40))


def head(body, **headers):
    fields = {"Host": "x", **signed(body), "Content-Length": len(body)}
    fields |= {name.replace("_", "-"): value for name, value in headers.items()}
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items() if value is not None)
    return f"POST /hooks/orders HTTP/1.1\r\n{lines}\r\n".encode()


def chunked(*parts, trailers=b""):
    return b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in parts) + b"0\r\n%s\r\n" % trailers


def answer(client):
    response = http.client.HTTPResponse(client)
    response.begin()
    return response.status, response.read()


def is_closed(client):
    with contextlib.suppress(ConnectionError):
        while client.recv(65536):
            pass
    return True


def test_an_oversized_body_is_refused_before_it_is_sent(shop, connect):
    client = connect()
    client.sendall(head(b"", Content_Length=2**31))
    assert answer(client)[0] == 413


def test_a_body_of_exactly_the_limit_passes(shop, sink):
    body = event("big", pad="x" * (1024**2 - len(event("big", pad=""))))
    assert shop.send(body).verdict == "accepted"
    assert shop.send(body + b" ").status == 413
    assert sink.wait_for(1)[0].body == body


def test_a_chunked_body_has_the_same_limit(shop, connect):
    client, body = connect(), b"x" * (1024**2 + 1)
    client.sendall(head(body, Content_Length=None, Transfer_Encoding="chunked") + chunked(body))
    assert answer(client)[0] == 413


@pytest.mark.parametrize("ends", [True, False])
def test_oversized_headers(shop, connect, ends):
    client = connect()
    client.sendall(head(b"", X_Pad="x" * 70_000)[: None if ends else -4])
    assert answer(client)[0] == 431


def test_endless_trailers_are_cut_off(shop, connect):
    client = connect()
    client.sendall(head(b"x", Content_Length=None, Transfer_Encoding="chunked") + b"1\r\nx\r\n0\r\n")
    with pytest.raises(ConnectionError):
        for _ in range(2000):
            client.sendall(b"X-Pad: %s\r\n" % (b"x" * 10_000))


def test_a_trailer_is_not_a_header(shop, sink, connect):
    client, body = connect(), event("trailing")
    wire = chunked(body, trailers=b"X-Late: 1\r\n")
    client.sendall(head(body, Content_Length=None, Transfer_Encoding="chunked") + wire)
    assert answer(client)[0] == 200
    assert sink.wait_for(1)[0].headers["X-Late"] is None


@pytest.mark.parametrize("together", [True, False])
def test_an_h2c_upgrade_is_declined_and_the_body_kept(shop, sink, connect, together):
    client = connect()
    for body in (event("java-1"), event("java-2")):
        opening = head(body, Connection="Upgrade, HTTP2-Settings", Upgrade="h2c", HTTP2_Settings="AAEAAEAA")
        if together:
            client.sendall(opening + body)
        else:
            client.sendall(opening)
            assert shop.request("GET", "/healthz").status == 200
            client.sendall(body)
        assert answer(client) == (200, b'{"ok":true,"status":"accepted"}')
    assert {each.body for each in sink.wait_for(2)} == {event("java-1"), event("java-2")}
    assert sink.arrivals[0].headers["Upgrade"] is None


def test_expect_continue(shop, connect):
    client, body = connect(), event("patient")
    client.sendall(head(body, Expect="100-continue"))
    assert client.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    client.sendall(body)
    assert answer(client)[0] == 200


def test_pipelined_requests_are_answered_in_order(shop, connect):
    client, body = connect(), event("piped")
    client.sendall(head(body) + body + b"HEAD /healthz HTTP/1.1\r\n\r\n" + head(body, Connection="close") + body)
    with client.makefile("rb") as stream:
        answers = stream.read().split(b"HTTP/1.1 200 OK")[1:]
    bodies = [each.partition(b"\r\n\r\n")[2] for each in answers]
    assert bodies == [b'{"ok":true,"status":"accepted"}', b"", b'{"ok":true,"status":"duplicate_ignored"}']


def test_a_body_shorter_than_its_length_is_never_recorded(shop, connect):
    client, body = connect(), event("short")
    client.sendall(head(body, Content_Length=len(body) + 10) + body)
    client.close()
    assert until(lambda: shop.records("rejected", "list"))[0]["status"] == 400
    assert shop.events() == []


def test_slow_clients_are_dropped_and_others_served(shop, connect):
    silent, in_head, in_body, idle = connect(), connect(), connect(), connect()
    in_head.sendall(b"POST /hooks/orders HTTP/1.1\r\nX-")
    in_body.sendall(head(event("slow")) + b"{")
    idle.sendall(head(event(1)) + event(1))
    assert answer(idle)[0] == 200
    assert all(is_closed(each) for each in (silent, in_head, in_body))
    idle.sendall(head(event(2)) + event(2))
    assert answer(idle)[0] == 200


def test_big_uploads_cannot_shut_out_small_ones(shop, connect):
    body = b"x" * 1_000_000
    clients = [connect() for _ in range(3)]
    for client in clients:
        client.sendall(head(body) + body[:-1])
    assert until(lambda: shop.records("rejected", "list"))[0]["status"] == 503
    assert shop.send(event("small")).verdict == "accepted"


def test_too_much_waiting_for_the_store_is_refused_at_once(shop):
    with contextlib.closing(sqlite3.connect(shop.folder / "oncehook.db")) as other, ThreadPoolExecutor(12) as pool:
        other.execute("BEGIN IMMEDIATE")
        sent = [pool.submit(shop.send, event(n, pad="x" * 200_000)) for n in range(12)]
        refused = until(lambda: [each.result() for each in sent if each.done()])[0]
        assert shop.request("GET", "/healthz").status == 200  # the loop does not wait for the lock
        other.rollback()
    assert (refused.status, refused.headers["Retry-After"]) == (503, "5")
    accepted = {str(n) for n, each in enumerate(sent) if each.result().status == 200}
    assert 0 < len(accepted) < 12
    assert shop.states().keys() == accepted


def test_idle_connections_cannot_shut_out_a_sender(shop, connect):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < hard < MOST_CONNECTIONS + 2000:
        pytest.skip("needs 12,000 open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, MOST_CONNECTIONS + 1000), hard))
    for _ in range(MOST_CONNECTIONS):
        connect().sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
    assert shop.send(event("real")).verdict == "accepted"


def test_many_destinations_share_one_bound_on_bodies_in_flight_and_all_get_theirs(gateway, sink, gate):
    names = [f"sink{n}" for n in range(8)]
    gateway.start(source(to=names) + "".join(destination(sink, name=name) for name in names))
    for n in range(6):
        assert gateway.send(event(n, pad="x" * 4_000_000)).verdict == "accepted"
    running = [each["running"] for each in gateway.records("destinations", "list")]
    gate.set()
    assert min(running) >= 1
    assert sum(running) <= MOST_BYTES_IN_ALL // 4_000_000 + len(names)
    assert sorted(each.json["id"] for each in sink.wait_for(48)) == sorted([*range(6)] * 8)


def test_a_rejected_request_with_a_huge_query_is_kept_without_it(shop):
    assert shop.request("POST", "/hooks/orders?" + "a=1&" * 5000, b"{}").status == 401
    [kept] = until(lambda: shop.records("rejected", "list"))
    assert "a=1" not in shop.cli("rejected", "show", kept["id"])


def test_many_large_genuine_requests_at_once_are_all_accepted(gateway):
    gateway.start(source(to=[]))
    bodies = [event(n, pad="x" * 5_000_000) for n in range(12)]
    with ThreadPoolExecutor(len(bodies)) as pool:
        assert [each.verdict for each in pool.map(gateway.send, bodies)] == ["accepted"] * len(bodies)
