"""A database that cannot be used is refused, with the reason and without the password."""

import pytest

from oncehook.model import Problem
from oncehook.store import open_store
from tests.support.gateway import destination, event, source
from tests.support.servers import query
from tests.support.stores import accept, arrival
from tests.support.waiting import free_port


async def test_a_users_own_tables_are_left_alone(new_node, url):
    query(url, "CREATE TABLE events AS SELECT 'mine' AS whose")
    await accept(await new_node(), arrival("a"))
    assert query(url, "SELECT * FROM events") == [("mine",)]


async def test_a_role_needs_only_a_schema_of_its_own(new_node, url):
    role = url.rpartition("/")[2]
    query(url, f"CREATE ROLE {role} LOGIN")
    limited = url.replace("postgres@", f"{role}@")
    with pytest.raises(Problem, match="permission denied for database"):
        await new_node(through=limited)
    query(url, f"CREATE SCHEMA oncehook AUTHORIZATION {role}")
    assert await accept(await new_node(through=limited), arrival("a"))


def test_a_url_from_a_secret_may_name_several_hosts(new_gateway, url, sink):
    gateway = new_gateway()
    several = url.replace("@", f":hunter2@127.0.0.1:{free_port()},")
    gateway.env["ONCEHOOK_STORE"] = f"{several}?target_session_attrs=read-write"
    gateway.start(source() + destination(sink)).send(event("a"))
    gateway.wait_for(a="delivered")
    assert query(url, "SELECT key FROM oncehook.events") == [("a",)]
    assert "hunter2" not in gateway.log


async def test_a_foreign_schema_is_refused(url):
    query(url, "CREATE SCHEMA oncehook CREATE TABLE events (id int)")
    with pytest.raises(Problem, match="not a oncehook store"):
        await open_store(url, serving=True)


async def test_a_newer_format_is_refused(new_node, url):
    await new_node()
    query(url, "UPDATE oncehook.store_format SET version = 99")
    with pytest.raises(Problem, match="store format 99"):
        await new_node()


async def test_an_encoding_that_cannot_hold_all_text_is_refused(postgres):
    query(postgres.url("postgres"), "CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    with pytest.raises(Problem, match="encoding is LATIN1"):
        await open_store(postgres.url("latin"), serving=True)


@pytest.mark.parametrize(
    ("written", "reason"),
    [
        ("postgres:hunter2@127.0.0.1:{port}/absent", 'database "absent" does not exist'),
        ("postgres:hunter2@127.0.0.1:{closed}/postgres", "unavailable: .*(refused|failed)"),
        ("postgres:hunter2@127.0.0.1:port/postgres", "cannot be read"),
        ("postgres:hunter2@127.0.0.1:99999/postgres", "cannot be read"),
        ("postgres:hunter2@127.0.0.1:{port}/postgres?sslmode=sometimes", "sslmode"),
        ("postgres:hunter2@127.0.0.1:{port}/postgres?colour=blue", 'parameter "colour"'),
    ],
)
async def test_a_url_that_does_not_work(postgres, written, reason):
    with pytest.raises(Problem, match=reason) as refused:
        await open_store("postgresql://" + written.format(port=postgres.port, closed=free_port()), serving=True)
    assert "hunter2" not in str(refused.value)
