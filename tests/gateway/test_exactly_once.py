"""SQL and Redis destinations, on real servers."""

import contextlib
import datetime
import decimal
import http.client
import random
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from tests.support.gateway import event, signed, source
from tests.support.servers import PgBouncer, Postgres, query
from tests.support.waiting import until

ADD_ONE = 'sql = "UPDATE accounts SET balance = balance + {{ body.amount }}"'


class Database:
    def __init__(self, location):
        self.location = str(location)
        self.run("CREATE TABLE accounts (balance INTEGER CHECK (balance >= 0))")
        self.run("INSERT INTO accounts VALUES (0)")

    def run(self, sql):
        if "://" in self.location:
            return query(self.location, sql)
        with contextlib.closing(sqlite3.connect(self.location, timeout=30)) as connection, connection:
            return connection.execute(sql).fetchall()

    def table(self, settings, name="sink"):
        return f'\n[destinations.{name}]\ndatabase = "{self.location}"\n{settings}\n'

    @property
    def balance(self):
        return self.run("SELECT balance FROM accounts")[0][0]


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    on_sqlite = request.param == "sqlite"
    return Database(tmp_path / "shop.db" if on_sqlite else request.getfixturevalue("postgres").new_database())


def stream_table(server, settings="", name="sink"):
    return f'\n[destinations.{name}]\nredis = "{server.url}"\nstream = "orders"\n{settings}\n'


def forget_deliveries(gateway):
    """As if the gateway had died between the destination's commit and its own."""
    gateway.stop()
    with contextlib.closing(sqlite3.connect(gateway.folder / "oncehook.db")) as store, store:
        store.execute("UPDATE deliveries SET state = 'running', claim = 1")
    return gateway.start()


def test_values_are_bound_and_statements_commit_together(gateway, database):
    database.run("CREATE TABLE notes (id TEXT, note TEXT, extra TEXT)")
    settings = """
        retry = []
        sql = [
            "INSERT INTO notes VALUES ({{ key }}, {{ body.note }}, {{ body.extra | default(none) }})",
            "UPDATE accounts SET balance = balance + {{ body.amount }}",
        ]
    """
    gateway.start(source() + database.table(settings)).cli("destinations", "pause", "sink")  # so that they run at once
    hostile = "'); DROP TABLE accounts; -- $1 ?"
    gateway.send(event("good", note=hostile, amount=5, extra={"a": [1]}))
    gateway.send(event("overdraws", note="x", amount=-100))
    gateway.send(event("incomplete", amount=1))
    gateway.cli("destinations", "resume", "sink")
    gateway.wait_for(good="delivered", overdraws="failed", incomplete="failed")
    assert (database.run("SELECT * FROM notes"), database.balance) == ([("good", hostile, '{"a":[1]}')], 5)
    assert "rolled back" in gateway.attempts("overdraws")[0]["explanation"]


def test_the_marker_stops_a_second_run(gateway, database):
    gateway.start(source() + database.table(ADD_ONE)).send(event("e", amount=1))
    gateway.wait_for(e="delivered")
    forget_deliveries(gateway).wait_for(e="delivered")
    assert "an earlier attempt had done it" in gateway.attempts("e")[-1]["explanation"]
    assert database.balance == 1


def test_markers_are_pruned_only_when_no_retry_can_need_them(gateway, database):
    tables = source() + database.table(f"{ADD_ONE}\nretry = []")
    gateway.start(tables)
    for key, amount, state in [("old", 1, "delivered"), ("open", -9, "failed"), ("newer", 1, "delivered")]:
        gateway.send(event(key, amount=amount))
        gateway.wait_for(**{key: state})
    kept = gateway.events("--key", "newer")[0]["deliveries"][0]["idempotency_key"]
    database.run("INSERT INTO oncehook_markers VALUES ('theirs', 'another gateway', 0)")
    gateway.stop()
    gateway.start(tables, 'keep_bodies = "1ms"')
    until(lambda: set(database.run("SELECT delivery FROM oncehook_markers")) == {(kept,), ("theirs",)})


def test_postgres_reads_values_as_the_columns_types(gateway, postgres):
    database = Database(postgres.new_database())
    database.run("CREATE TABLE t (id bigint, price numeric, day date, paid boolean, doc jsonb, code char(3))")
    values = ", ".join(f"{{{{ body.{name} }}}}" for name in ("id", "price", "day", "paid", "doc", "code"))
    gateway.start(source() + database.table(f'sql = "INSERT INTO t VALUES ({values})"'))
    gateway.send(event(9000000000000000001, price="19.90", day="2027-01-31", paid=True, doc={"a": 1}, code="EUR"))
    assert until(lambda: database.run("SELECT * FROM t")) == [
        (9000000000000000001, decimal.Decimal("19.90"), datetime.date(2027, 1, 31), True, '{"a": 1}', "EUR")
    ]


def test_a_database_that_is_away_is_an_outage(gateway, request):
    server = Postgres().start()
    request.addfinalizer(server.remove)
    database = Database(server.new_database())
    gateway.start(source() + database.table(f"{ADD_ONE}\nretry = []")).send(event("before", amount=1))
    gateway.wait_for(before="delivered")
    server.crash()
    for n in range(10):
        gateway.send(event(n, amount=1))
    until(lambda: "sink is down" in gateway.log)
    server.start()
    gateway.settled()
    assert (set(gateway.states().values()), database.balance) == ({"delivered"}, 11)


def test_redis_gets_one_entry_through_an_outage_and_a_lost_outcome(gateway, redis_server):
    gateway.start(source() + stream_table(redis_server, "retry = []"))
    redis_server.crash()
    gateway.send(event("e"))
    assert until(lambda: gateway.attempts("e"))[0]["outcome"] == "unreachable"
    redis_server.start()
    gateway.wait_for(e="delivered")
    gateway.configure(source() + stream_table(redis_server))
    forget_deliveries(gateway).wait_for(e="delivered")
    with redis.Redis.from_url(redis_server.url) as client:
        [(_, entry)] = client.xrange("orders")
    assert (entry[b"key"], entry[b"type"], entry[b"body"]) == (b"e", b"order.paid", event("e"))


def test_twenty_kills_change_no_balance(gateway, postgres, redis_server):
    events, copies, kills = 5000, 3, 20
    on_postgres, on_sqlite = Database(postgres.new_database()), Database(gateway.folder / "shop.db")
    on_sqlite.run("PRAGMA journal_mode = WAL")
    tables = on_postgres.table(ADD_ONE, "postgres") + on_sqlite.table(ADD_ONE, "sqlite") + stream_table(redis_server)
    gateway.start(source(to=["postgres", "sqlite", "sink"]) + tables)
    numbers = list(range(events)) * copies
    random.Random(1).shuffle(numbers)
    allowed, answered, over = threading.Semaphore(0), [], threading.Event()

    def send_until_answered(share):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", gateway.port, timeout=30)) as connection:
            for number in share:
                allowed.acquire()
                body = event(number, amount=1)
                while not over.is_set():
                    with contextlib.suppress(OSError, http.client.HTTPException):
                        connection.request("POST", "/hooks/orders", body, signed(body))
                        if b'"ok":true' in connection.getresponse().read():
                            break
                    connection.close()
                    time.sleep(0.05)
                answered.append(number)

    portion = len(numbers) // kills
    with ThreadPoolExecutor(8) as pool:
        senders = [pool.submit(send_until_answered, numbers[n::8]) for n in range(8)]
        try:
            for kill in range(kills):  # each kill comes in mid-flow
                allowed.release(portion)
                until(lambda kill=kill: len(answered) >= (kill + 0.8) * portion, 60)
                gateway.kill()
                gateway.start()
            until(lambda: all(each.done() for each in senders), 60)
        finally:
            over.set()
            allowed.release(len(numbers))
    gateway.settled(120)
    with redis.Redis.from_url(redis_server.url) as client:
        keys = [entry[b"key"] for _, entry in client.xrange("orders")]
    assert (on_postgres.balance, on_sqlite.balance, len(keys), len(set(keys))) == (events,) * 4
    assert any(delivery["attempts"] > 1 for each in gateway.events() for delivery in each["deliveries"])


def test_sql_works_behind_a_pooler(gateway, postgres):
    database, bouncer = Database(postgres.new_database()), PgBouncer(postgres).start()
    try:
        database.location, direct = bouncer.in_front_of(database.location), database.location
        gateway.start(source() + database.table(f"{ADD_ONE}\nretry = []")).cli("destinations", "pause", "sink")
        for n in range(60):
            gateway.send(event(n, amount=1))
        gateway.cli("destinations", "resume", "sink")
        gateway.settled()
    finally:
        bouncer.remove()
    assert query(direct, "SELECT balance FROM accounts") == [(60,)]


def test_attempts_that_run_out_of_time_leave_nothing_waiting_on_the_server(gateway, postgres):
    database = Database(postgres.new_database())
    gateway.start(source() + database.table('sql = "SELECT pg_sleep(600)"\ntimeout = "300ms"\nretry = []'))
    gateway.send(event("e"))
    gateway.wait_for(e="failed")
    sleeping = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'"
    until(lambda: not database.run(sleeping))


def test_redis_appends_nothing_if_it_may_not_set_the_marker(gateway, redis_server):
    with redis.Redis.from_url(redis_server.url) as client:
        client.execute_command("ACL SETUSER default -zadd")
        gateway.start(source() + stream_table(redis_server)).send(event("e"))
        until(lambda: gateway.attempts("e"))
        assert client.xlen("orders") == 0
