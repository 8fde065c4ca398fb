"""Random histories keep the promises on both stores, and do not once the code is broken on purpose."""

import functools
import itertools

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from oncehook.admin.upkeep import retention
from oncehook.config import Destination, load
from oncehook.delivery import settling
from oncehook.model import Outcome, State
from oncehook.store import actions, arrivals, deliveries, open_store, pruning
from oncehook.store.postgres import PostgresStore
from oncehook.store.sqlite import engine, writes
from tests.proof.books import DAY
from tests.proof.machine import CONFIG, Machine
from tests.support.servers import query


@pytest.fixture
def explore(tmp_path, monkeypatch):
    """Takes a function that makes an empty store and returns a way to open it."""
    monkeypatch.setattr(retention, "USUAL_SHARE_OF_TIME", 1)  # no rests between its steps
    (tmp_path / "oncehook.toml").write_text(CONFIG)
    config = load(tmp_path / "oncehook.toml")

    def run(new_store, histories):
        options = settings(
            max_examples=histories, stateful_step_count=40, phases=[Phase.generate],
            suppress_health_check=list(HealthCheck), report_multiple_bugs=False,
        )  # fmt: skip
        run_state_machine_as_test(seed(1)(lambda: Machine(config, new_store())), settings=options)

    return run


@pytest.fixture
def new_file(tmp_path):
    numbers = itertools.count()
    return lambda: functools.partial(open_store, tmp_path / f"{next(numbers)}.db", serving=True)


def test_sqlite_keeps_the_promises(explore, new_file):
    explore(new_file, 40)


def test_postgres_keeps_the_promises(explore, postgres):
    url = postgres.new_database()

    def emptied():
        query(url, "DROP SCHEMA IF EXISTS oncehook CASCADE")
        return lambda: PostgresStore(url, lease=DAY).open("all")  # so that no pause of the test ends it

    explore(emptied, 10)


def reworded(module, name, old, new):
    statement = getattr(module, name)
    assert old in statement, f"{name} has changed, and this way of breaking it must follow"
    return module, name, statement.replace(old, new)


def without_cutoff(states, cutoff, *, eligible=actions._eligible, **options):
    return eligible(states, actions.NO_CUTOFF, **options)


BREAKAGES = {
    "a key can be taken twice": lambda: reworded(writes, "_TAKE_KEY", "DO NOTHING", "DO UPDATE SET expires_at = ?4"),
    "a conflict is merged": lambda: reworded(writes, "_HOLDER", "fingerprint", "NULL"),
    "a conflict's body is not kept": lambda: reworded(arrivals, "_ADD_CONFLICT", "$12,", "substr($12, 2),"),
    "a stale claim may finish": lambda: reworded(deliveries, "_NOT_DELIVERED", "claim = $2", "$2 = $2"),
    "order is ignored": lambda: reworded(deliveries, "_PROMOTE", "ORDER BY blocked, id", "ORDER BY blocked DESC, id"),
    "a crash's claims are forgotten": lambda: reworded(engine, "_ORPHANS", "'running'", "'forgotten'"),
    "undelivered events are pruned": lambda: reworded(pruning, "_PAST_ITS_TIME", pruning._UNDELIVERED, "FALSE"),
    "cancelled events are pruned": lambda: reworded(pruning, "_PAST_ITS_TIME", "e.erased_at IS NULL", "FALSE"),
    "a conflict's original is pruned": lambda: reworded(pruning, "_PAST_ITS_TIME", "c.conflicts_with = e.id", "FALSE"),
    "an unknown outcome is repeated": lambda: (Destination, "safe_to_repeat", True),
    "an outage fails events": lambda: (settling, "_FINAL", {**settling._FINAL, Outcome.UNREACHABLE: State.FAILED}),
    "a second click acts again": lambda: (actions, "_eligible", without_cutoff),
}


@pytest.mark.parametrize("breakage", BREAKAGES)
def test_broken_code_is_caught(explore, new_file, monkeypatch, breakage):
    monkeypatch.setattr(*BREAKAGES[breakage]())
    with pytest.raises(AssertionError):
        explore(new_file, 1000)
