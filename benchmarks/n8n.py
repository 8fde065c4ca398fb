"""n8n's own recipes for an idempotent webhook, beside oncehook in front of the same n8n."""

import contextlib
import itertools
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from benchmarks import rig
from tests.n8n.workflows import effect, recipe
from tests.real_n8n import trials
from tests.real_n8n.install import N8N_VERSION
from tests.real_n8n.instance import N8n
from tests.real_n8n.trials import Sender, keys
from tests.support.gateway import SECRET, Gateway
from tests.support.servers import Postgres, query
from tests.support.sink import Sink

RECIPES = {"Remove Duplicates": "history", "Data Table": "table", "Postgres ON CONFLICT": "postgres"}
OURS = "oncehook"
RATE_SECONDS = max(8, 3 * rig.SECONDS)  # n8n takes seconds to answer on 64 connections: a short run would undercount it


@dataclass
class Contender:
    sender: Sender
    workflow: dict
    gateway: Gateway | None = None


class Bench:
    """One n8n, with a sink that counts side effects."""

    def __init__(self, stack, postgres, **env):
        self._stack = stack
        self.unused_ids = itertools.count(0, 10_000)  # two recipes have a table that outlasts their run
        self.sink = Sink().start()
        self.n8n = N8n(stack.enter_context(rig.scratch()), **env)
        stack.callback(self.sink.stop)
        stack.callback(self.n8n.kill)
        self.n8n.start()
        url = postgres.new_database()
        query(url, "CREATE TABLE handled_events (event text PRIMARY KEY)")
        account = {"host": "127.0.0.1", "port": postgres.port, "user": "postgres", "password": "unused"}
        self._postgres = self.n8n.credential("postgres", **account, database=url.rpartition("/")[2], ssl="disable")
        self._crypto = self.n8n.credential("crypto", hmacSecret=SECRET)
        self.n8n.api(
            "POST", "data-tables", {"name": "handled_events", "columns": [{"name": "event", "type": "string"}]}
        )

    def recipes(self, suffix, *effects):
        contenders = {}
        for name, kind in RECIPES.items():
            work = [effect(each, f"{self.sink.url}/{each}") for each in effects]
            workflow = self.n8n.publish(recipe(kind, kind + suffix, work, self._crypto, self._postgres))
            contenders[name] = Contender(Sender(self.n8n.port, f"/webhook/{kind}{suffix}"), workflow)
        return contenders

    def ours(self, path, *steps):
        gateway = Gateway(self._stack.enter_context(rig.scratch()))
        self._stack.callback(gateway.kill)
        if steps:
            workflow = trials.in_steps(gateway, self.n8n, self.sink, path, steps)
        else:
            workflow = trials.behind_oncehook(gateway, self.n8n, self.sink, path)
        return Contender(Sender(gateway.port), workflow, gateway)

    def quiet(self, *contenders):
        """Wait until no more side effects come, and count them by event."""
        for gateway in filter(None, (each.gateway for each in contenders)):
            gateway.settled(300)
        seen = -1
        while seen != len(self.sink.arrivals):
            seen = len(self.sink.arrivals)
            time.sleep(1.5)
        return Counter(self.sink.ids)


def race(bench, contenders):
    for name, each in contenders.items():
        each.sender.race(keys(f"race {name}", 100))
    done = bench.quiet(*contenders.values())
    return [sum(done[key] for key in keys(f"race {name}", 100)) for name in contenders]


def unpublished(bench, contenders):
    for name, each in contenders.items():
        bench.n8n.unpublish(each.workflow)
        each.sender.send_all(keys(f"unpublished {name}", 50))
    for each in contenders.values():
        bench.n8n.publish(each.workflow)
    done = bench.quiet(*contenders.values())
    return [sum(not done[key] for key in keys(f"unpublished {name}", 50)) for name in contenders]


def crash(bench, contenders):
    """All take load at once, so that one kill serves. Afterwards the sender repeats what got no 200."""
    killed = trials.kill_at(bench.n8n, bench.sink, len(bench.sink.arrivals) + 100)
    events = {name: keys(f"crash {name}", 100) for name in contenders}
    with ThreadPoolExecutor(len(contenders)) as pool:
        answers = list(pool.map(lambda name: contenders[name].sender.send_all(events[name]), contenders))
    assert killed.wait(120)
    bench.n8n.start()
    for (name, each), statuses in zip(contenders.items(), answers, strict=True):
        each.sender.send_all([key for key, status in zip(events[name], statuses, strict=True) if status != 200])
    done = bench.quiet(*contenders.values())
    held = {key for key, state in contenders[OURS].gateway.states().items() if state == "held"}
    return (
        [sum(not done[key] and key not in held for key in events[name]) for name in contenders],
        [sum(done[key] > 1 for key in events[name]) for name in contenders],
        [len(held.intersection(events[name])) for name in contenders],
    )


def fails_after_saving(bench):
    """The mail fails once. The sender repeats the event, and oncehook's operator retries it."""
    contenders = bench.recipes("-two", "invoice", "mail") | {OURS: bench.ours("two", "invoice", "mail")}
    outcomes = []
    for name, each in contenders.items():
        bench.sink.arrivals.clear()
        bench.sink.answer = lambda arrival: 500 if trials.services(bench.sink) == ["invoice", "mail"] else 200
        each.sender.send(f"fails {name}")
        bench.quiet(each)
        each.sender.send(f"fails {name}")
        if each.gateway:
            each.gateway.cli("events", "retry", "--state", "failed", "--yes")
        bench.quiet(each)
        calls = Counter(trials.services(bench.sink))
        outcomes.append(f"{calls['invoice']} invoice, {calls['mail'] - 1} mail")
    return outcomes


def acknowledgements(bench, contender):
    """While n8n does the work, on the same cores. Returns the load, and the side effects a second meanwhile."""
    sender, first = contender.sender, next(bench.unused_ids)
    sender.send(f"first {first}")  # Remove Duplicates fails if executions race to write its first key
    sender.send_all(keys(f"warm {first}", 48))
    bench.quiet(contender)
    seconds = rig.SECONDS if contender.gateway else RATE_SECONDS
    before = len(bench.sink.arrivals)
    load = rig.wrk(sender.port, path=sender.path, seconds=seconds, first=first)
    worked = (len(bench.sink.arrivals) - before) / load.seconds
    if contender.gateway:
        contender.gateway.kill()
    bench.quiet()
    return load, worked


def run(report):
    with contextlib.ExitStack() as outer:
        postgres = Postgres().start()
        outer.callback(postgres.remove)
        with contextlib.ExitStack() as stack:
            bench = Bench(stack, postgres)
            contenders = bench.recipes("", "invoice") | {OURS: bench.ours("orders")}
            raced, missed = race(bench, contenders), unpublished(bench, contenders)
            loads = {name: acknowledgements(bench, contenders[name]) for name in RECIPES}
            lost, twice, held = crash(bench, contenders)
            finished = fails_after_saving(bench)
            loads[OURS] = acknowledgements(bench, contenders[OURS])
        fastest = max(RECIPES, key=lambda name: loads[name][0].rate)
        legacy = f"{fastest}, legacy expression engine"
        with contextlib.ExitStack() as stack:
            bench = Bench(stack, postgres, N8N_EXPRESSION_ENGINE="legacy")
            loads[legacy] = acknowledgements(bench, bench.recipes("", "invoice")[fastest])

    report.table(
        f"n8n {N8N_VERSION}: its own recipes, and a workflow behind oncehook",
        ("Trial", "Ideal", *contenders),
        [
            ("100 events, 10 copies at once: side effects", 100, *raced),
            ("50 events sent once while unpublished: never done", 0, *missed),
            ("n8n killed under load, 100 events: lost without a trace", 0, *lost),
            ("The same: done twice", 0, *twice),
            ("The same: held for a person", "", *held),
            ("The mail after the invoice fails once", "1 invoice, 1 mail", *finished),
        ],
    )
    ours = loads[OURS][0].rate
    report.table(
        "Acknowledging signed 1 KB events on 64 connections, with n8n doing the work",
        ("Receiver", "Acknowledged a second", "p50 ms", "p99 ms", "oncehook's lead", "Side effects a second meanwhile"),
        [(name, load.rate, load.p50, load.p99, ours / load.rate, worked) for name, (load, worked) in loads.items()],
    )
    report.chart("n8n", "Events acknowledged a second", {name: load.rate for name, (load, _) in loads.items()})
    report.targets(("Acknowledgements against n8n's fastest recipe", ours / loads[fastest][0].rate, ">=", 200))
