"""Acknowledgements and deliveries under load, beside other receivers."""

import contextlib
import functools
import json
import os
import resource
import signal
import socket
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import rig
from tests.support.gateway import SECRET
from tests.support.waiting import free_port

PRESET_SOURCE = rig.SOURCE.replace("signature = {", 'preset = "lemonsqueezy"\n# {')


def oncehook(source=rig.SOURCE, settings="", prepare=lambda gateway: None, **load):
    with rig.nginx() as sink, rig.gateway(f'url = "{sink.url}"\n{settings}', source) as gateway:
        prepare(gateway)
        first = rig.warm_up(gateway.port, **load)
        pids = {"server": gateway.process.pid, "worker": gateway.children()[0], "nginx": sink.pid}

        def counters():
            spent = {name: rig.cpu_seconds(pid) for name, pid in pids.items()} | {"wrk": _children_cpu()}
            return spent, sink.served(), time.monotonic()

        spent, served, started = counters()
        result = rig.wrk(gateway.port, first=first, **load)
        spent_since, served_since, ended = counters()
        micros = {name: (spent_since[name] - spent[name]) / result.requests * 1e6 for name in spent}
        deliveries = (served_since - served) / (ended - started)
        return _figures(result, pids["server"], pids["worker"]) | {"deliveries": deliveries} | micros


def _children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _figures(load, *pids):
    return {"rate": load.rate, "p50": load.p50, "p99": load.p99, "memory": rig.peak_megabytes(*pids)}


def _measure(command, port, folder, **load):
    with rig.server(command, port, folder) as process:
        first = rig.warm_up(port, **load)
        return _figures(rig.wrk(port, first=first, **load), process.pid)


def webhook(command="/bin/true", **load):
    """It answers first and runs its command afterwards. With no command it only checks the signature."""
    match = {"type": "payload-hmac-sha256", "secret": SECRET, "parameter": {"source": "header", "name": "X-Signature"}}
    hook = {"id": "orders", "execute-command": command, "trigger-rule": {"match": match}}
    with rig.scratch() as folder:
        (folder / "hooks.json").write_text(json.dumps([hook | {"trigger-rule-mismatch-http-response-code": 401}]))
        port = free_port()
        serve = [rig.need("webhook"), "-hooks", "hooks.json", "-ip", "127.0.0.1", "-port", port]
        return _measure(serve, port, folder, reuse_ids=True, **load)


def fastapi(**load):
    port = free_port()
    serve = [sys.executable, "-m", "uvicorn", "benchmarks.plain_fastapi:app", "--app-dir", Path(__file__).parents[1]]
    with rig.scratch() as folder:
        return _measure([*serve, "--port", port, "--no-access-log", "--log-level", "error"], port, folder, **load)


def nginx(**load):
    with rig.nginx() as server:
        return _figures(rig.wrk(server.port, reuse_ids=True, **load), server.pid)


@contextlib.contextmanager
def _flood(port):
    """Forgeries from 64 connections, for at most a minute. Yields a function that ends it and gives their rate."""
    forged = ["-H", f"X-Signature: {'0' * 64}", f"http://127.0.0.1:{port}/hooks/orders"]
    with rig.scratch() as folder:
        script = folder / "forged.lua"
        script.write_text(f'wrk.method = "POST"\nwrk.body = [=[{rig.signed_event(0)[0].decode()}]=]')
        command = [rig.need("wrk"), "-t1", "-c64", "-d60s", "-s", script, *forged]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as flood:

            def end():
                flood.send_signal(signal.SIGINT)
                return float(flood.stdout.read().partition("Requests/sec:")[2].split()[0])

            try:
                yield end
            finally:
                flood.kill()


def lone_sender(count=1000, flooded=False):
    """One request at a time, with a pause, to a destination in this process so that one clock times both."""
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        rig.gateway(f'url = "http://127.0.0.1:{listener.getsockname()[1]}/"') as gateway,
        socket.create_connection(("127.0.0.1", gateway.port)) as sender,
        (gateway.folder / "bare").open("wb", buffering=0) as bare,
        contextlib.ExitStack() as stack,
    ):
        times, destination = {"sync": [], "answered": [], "delivered": []}, None
        end_flood = stack.enter_context(_flood(gateway.port)) if flooded else lambda: None
        for number in range(count):
            body, headers = rig.signed_event(number)
            head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
            wire = (
                f"POST /hooks/orders HTTP/1.1\r\nHost: x\r\n{head}Content-Length: {len(body)}\r\n\r\n".encode() + body
            )
            started = time.perf_counter()
            sender.sendall(wire)
            assert b"accepted" in sender.recv(4096)
            times["answered"].append(time.perf_counter() - started)
            destination = destination or stack.enter_context(listener.accept()[0])
            while not destination.recv(65536).endswith(body[-20:]):
                pass
            times["delivered"].append(time.perf_counter() - started)
            destination.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
            time.sleep(0.003)
            started = time.perf_counter()
            bare.write(body)
            os.fdatasync(bare.fileno())
            times["sync"].append(time.perf_counter() - started)
        return {name: statistics.median(each) * 1000 for name, each in times.items()} | {"forged": end_flood()}


def run(report):
    peers = {
        "oncehook": oncehook,
        "adnanh/webhook, running /bin/true": webhook,
        "adnanh/webhook, running nothing": functools.partial(webhook, command=""),
        "FastAPI, a commit per request": fastapi,
        "nginx": nginx,
    }
    # The preset runs next to its baseline, as a shared machine's speed drifts.
    main = rig.in_turns({"oncehook, with a preset": functools.partial(oncehook, PRESET_SOURCE)} | peers)
    preset, ours, theirs, idle, plain, _ = main.values()
    columns = ("rate", "deliveries", "p50", "p99", "memory")
    rows = [(name, *map(figures.get, columns)) for name, figures in main.items()]
    report.table("1 KB events", ("Receiver", "Answers/s", "Deliveries/s", "p50 ms", "p99 ms", "MB"), rows)
    report.chart("intake", "1 KB events answered a second", {name: main[name]["rate"] for name in list(peers)[:-1]})
    parts = ("server", "worker", "nginx", "wrk")
    report.table("Microseconds of CPU for each answer", parts, [[ours[part] for part in parts]])

    rows = []
    shapes = {"100 KB bodies": {"size": 102_400}, "90% duplicates": {"copies": 10}}
    for shape, load in (shapes | {"A new connection per request": {"keep_alive": False}}).items():
        turn = rig.in_turns({name: functools.partial(peer, **load) for name, peer in peers.items()}, rounds=1)
        rows.append(
            (shape, *(turn["oncehook"][key] for key in ("deliveries", "p99")), *(t["rate"] for t in turn.values()))
        )
    report.table("Other traffic, answers a second", ("Traffic", "Deliveries/s", "p99 ms", *peers), rows)

    lone, flooded = lone_sender(), lone_sender(flooded=True)
    columns = ("", "Bare sync", "Answered", "Delivered", "Forgeries refused a second")
    report.table("One sender, median ms", columns, [("Alone", *lone.values()), ("In a flood", *flooded.values())])
    report.targets(
        ("Answers against adnanh/webhook running /bin/true", ours["rate"] / theirs["rate"], ">=", 2),
        ("Answers against adnanh/webhook running nothing", ours["rate"] / idle["rate"], ">=", 2),
        ("Answers against FastAPI", ours["rate"] / plain["rate"], ">=", 5),
        ("Deliveries against adnanh/webhook running /bin/true", ours["deliveries"] / theirs["rate"], ">=", 1.5),
        ("Deliveries against adnanh/webhook running nothing", ours["deliveries"] / idle["rate"], ">=", 1.5),
        ("p99, ms", ours["p99"], "<=", 25),
        ("Resident, MB", ours["memory"], "<=", 150),
        ("A preset against the plain source", preset["rate"] / ours["rate"], ">=", 0.9),
        ("One sender: ms past a bare sync", lone["answered"] - lone["sync"], "<=", 1),
        ("One sender: ms to delivery", lone["delivered"], "<=", 5),
    )
