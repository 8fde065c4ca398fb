"""Every mistake in one pass, each with its place and fix."""

import re
import tomllib
from pathlib import Path

import msgspec
import pytest

from oncehook import Problem
from oncehook.config import ConfigError, Destination, Server, Source, load, load_server
from oncehook.config.loading import environment
from oncehook.verify import Sender
from tests.support.gateway import source

ROOT = Path(__file__).parents[2]
SINK = '\n[destinations.sink]\nurl = "http://127.0.0.1:9/"\n'


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setenv("ORDERS_SECRET", "the-secret")

    def read(text):
        (tmp_path / "oncehook.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load(tmp_path / "oncehook.toml")

    return read


def mistakes(read, text):
    with pytest.raises(ConfigError) as caught:
        read(text)
    return {each.place: f"{each.what}. {each.fix}" for each in caught.value.mistakes}


def test_all_mistakes_come_in_one_pass(read):
    found = mistakes(
        read,
        '[server]\nlisten = "nowhere"\n'
        + source(to=["snk"], extra='window = "5 parsecs"').replace("ORDERS_SECRET", "UNSET_SECRET")
        + SINK
        + 'concurency = 4\nretry = ["1s", 5]\nwhen = "bdy.paid"\n'
        + '[destinations.other]\nurl = "n8n:5678/webhook"\n',
    )
    wanted = {
        "server.listen": "127.0.0.1:8470",
        "sources.orders.window": "is not a duration",
        "sources.orders.secret": "UNSET_SECRET is not set",
        "sources.orders.to": 'Did you mean "sink"?',
        "destinations.sink.concurency": 'Did you mean "concurrency"?',
        "destinations.sink.retry[2]": "a number and a unit",
        "destinations.sink.when": 'Did you mean "body"?',
        "destinations.other.url": "must start with http://",
    }
    assert found.keys() == wanted.keys()
    assert all(text in found[place] for place, text in wanted.items())


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ('[sources.a]\nkey = "digest"\nto = []', "sources.a.signature"),
        (source().replace("key =", "# key =") + SINK, "sources.orders.key"),
        (source().replace("to =", "# to =") + SINK, "sources.orders.to"),
        (source(extra='path = "/healthz"') + SINK, "sources.orders.path"),
        (source() + source("b", extra='path = "/hooks/orders/"') + SINK, "sources.b.path"),
        (source() + source("b", to=[], extra='scope = "orders"') + SINK, "sources.b.scope"),
        (source(extra='reply = { from = "other" }') + SINK, "sources.orders.reply.from"),
        (source(extra='max_body = "400MB"') + SINK, "sources.orders.max_body"),
        (source() + "[destinations.sink]", "destinations.sink"),
        (source() + SINK + 'handler = "json:loads"', "destinations.sink.handler"),
        (source() + SINK + 'stream = "orders"', "destinations.sink.stream"),
        (source() + SINK + "concurrency = 0", "destinations.sink.concurrency"),
        (source() + SINK + 'headers.Idempotency-Key = "x"', "destinations.sink.headers.Idempotency-Key"),
        (source() + SINK + 'body = "{{ body.a"', "destinations.sink.body"),
        (source() + SINK + 'sign_with = "not base64!"', "destinations.sink.sign_with"),
        (source() + SINK.replace("127.0.0.1", "{{ body.host }}"), "destinations.sink.url"),
        (source() + SINK.replace(":9/", "{{ body.path }}"), "destinations.sink.url"),
        (source() + '[destinations.sink]\nhandler = "absent:handle"', "destinations.sink.handler"),
        (source() + '[destinations.sink]\nsql = "SELECT 1"', "destinations.sink.database"),
        (
            source() + """[destinations.sink]\ndatabase = "postgresql://h/d"\nsql = "SELECT '{{ key }}'" """,
            "destinations.sink.sql",
        ),
    ],
)
def test_a_mistake_is_reported_once_at_its_place(read, text, place):
    assert list(mistakes(read, text)) == [place]


def test_a_file_as_people_save_it_reads_like_a_clean_one(read):
    clean = read('[server]\nlog_format = "json"\n' + source() + SINK + 'timeout = "90s"\nconcurrency = 4').settings
    messy = '[Server]\nLog-Format = " JSON "\n' + source() + SINK + 'TIMEOUT = " 1 min 30 sec"\nconcurrency = "4"  '
    saved = read(b"\xef\xbb\xbf" + messy.replace("\n", "\r\n").encode()).settings
    assert saved.server.log_format == clean.server.log_format
    assert msgspec.structs.replace(saved.destinations["sink"], url=None) == msgspec.structs.replace(
        clean.destinations["sink"], url=None
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (source().encode("utf-16"), "not UTF-8"),
        ("to = “n8n”", "line 1.*straight quotes"),
        ('a = 1\r\nto =\u00a0"n8n"\r\n', "line 2.*no-break"),
        ("```toml\na = 1\n```", "line 1.*backticks"),
        ('store = "C:\\Users\\shop.db"', "single quotes"),
        ("a = 1\na = 2", "set twice"),
        ("[sources.a]\n[sources.a]\n", "set twice"),
    ],
)
def test_an_unreadable_file_says_why(read, text, cause):
    with pytest.raises(Problem, match=cause):
        read(text)


@pytest.mark.parametrize("content", [b"s3cret", b"s3cret\n", b"s3cret\r\n", b"\xef\xbb\xbf s3cret \r\n\r\n"])
def test_a_secret_file_loses_its_line_end(read, tmp_path, content):
    (tmp_path / "secret.txt").write_bytes(content)
    config = read(source().replace('env = "ORDERS_SECRET"', 'file = "secret.txt"') + SINK)
    assert config.settings.sources["orders"].secret[0].reveal() == "s3cret"


@pytest.mark.parametrize("line", ["X=a$b#c", 'export X = "a$b#c"  # note', "\ufeffX='a$b#c'\r\n"])
def test_a_secret_from_the_env_file(read, tmp_path, line):
    (tmp_path / ".env").write_bytes(line.encode())
    assert read(source().replace("ORDERS_SECRET", "X") + SINK).settings.sources["orders"].secret[0].reveal() == "a$b#c"


def test_a_variable_loses_the_line_end_that_docker_leaves_on_it(read, monkeypatch):
    monkeypatch.setenv("ORDERS_SECRET", "s3cret \r")
    assert read(source() + SINK).settings.sources["orders"].secret[0].reveal() == "s3cret"


@pytest.mark.parametrize("text", ["${SHOP_SECRET}", "{{ $env.SHOP_SECRET }}"])
def test_another_tools_way_to_name_a_variable_is_not_taken_for_the_secret(read, text):
    found = mistakes(read, source().replace('{ env = "ORDERS_SECRET" }', f'"{text}"') + SINK)
    assert '{ env = "SHOP_SECRET" }' in found["sources.orders.secret"]


@pytest.mark.parametrize(
    ("right", "wrong"), [("ORDERS_SECRET", "whsec_Pasted123"), ("X-Signature", "X-Signature: whsec_Pasted123")]
)
def test_a_secret_in_the_wrong_place_is_not_repeated(read, right, wrong):
    assert "Pasted" not in str(mistakes(read, source().replace(right, wrong) + SINK))


def test_a_path_under_an_unknown_home_is_a_missing_file(read):
    found = mistakes(read, source().replace('env = "ORDERS_SECRET"', 'file = "~no-such-user/s"') + SINK)
    assert "cannot read" in found["sources.orders.secret"]


def test_a_secret_from_a_command(read):
    def with_command(command):
        return source().replace('env = "ORDERS_SECRET"', f'command = "{command}"') + SINK

    assert read(with_command("echo s3cret")).settings.sources["orders"].secret[0].reveal() == "s3cret"
    assert "exited with 1" in mistakes(read, with_command("false"))["sources.orders.secret"]


def test_an_empty_secret_is_refused(read, monkeypatch):
    monkeypatch.setenv("ORDERS_SECRET", " ")
    assert "is empty" in mistakes(read, source() + SINK)["sources.orders.secret"]


def test_the_environment_wins_over_the_file(tmp_path, monkeypatch):
    (tmp_path / "c.toml").write_text('[server]\nlisten = "127.0.0.1:1"\n[sources.broken]\nwhat = 1')
    for name, value in {"LISTEN": ":9000", "STORE": "/data/x.db", "TRUSTED_PROXIES": "10.0.0.0/8, ::1"}.items():
        monkeypatch.setenv(f"ONCEHOOK_{name}", value)
    server = load_server(tmp_path / "c.toml")
    assert (str(server.listen), server.store.database()) == ("0.0.0.0:9000", Path("/data/x.db"))
    assert [str(each.range) for each in server.trusted_proxies] == ["10.0.0.0/8", "::1/128"]


def test_the_default_schedule_spans_about_three_days():
    assert 2.8 < sum(Destination().schedule) / 86_400_000 < 3.2


@pytest.mark.parametrize(
    ("table", "page"), [(Server, "configuration"), (Source, "configuration"), (Destination, "destinations")]
)
def test_every_setting_is_documented(table, page):
    text = (ROOT / "docs" / f"{page}.md").read_text()
    own = set(table.__struct_encode_fields__) - set(Sender.__struct_encode_fields__ if table is Source else ())
    assert {name for name in own if f"`{name}`" not in text} == set()


EXAMPLES = [
    pytest.param(example, id=f"{page.name}-{number}")
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    for number, example in enumerate(re.findall(r"(?s)```toml\n(.*?)```", page.read_text(encoding="utf-8")), 1)
]


@pytest.mark.parametrize("example", EXAMPLES)
def test_every_example_in_the_docs_loads(read, tmp_path, monkeypatch, example):
    """What an example names and leaves out is supplied: variables, files, sources and destinations."""
    (tmp_path / "billing.py").touch()
    for name in re.findall(r'env = "(\w+)"', example):
        urls = {"DATABASE": "postgresql://db/shop", "REDIS": "redis://cache", "URL": "https://alerts.example/x"}
        monkeypatch.setenv(name, next((url for word, url in urls.items() if word in name), "whsec_c2VjcmV0"))
    if not re.match(r"(#.*\n)*\[", example):
        example = SINK + example  # lines to add to a destination
    tables = tomllib.loads(example)
    named = {name for each in tables.get("sources", {}).values() for name in each.get("to", ())}
    rest = "".join(SINK.replace("sink", name) for name in named - tables.get("destinations", {}).keys())
    assert read(example + rest + ("" if "sources" in tables else source("payments", to=[]))).verifiers


def test_a_line_of_dotenv_that_cannot_be_read_is_named_and_not_quoted(tmp_path):
    (tmp_path / ".env").write_text('SECRET=old\n\n\nSECRET="rotated-secret\n')
    with pytest.raises(Problem, match=r"line 4 of .*\.env cannot be read") as raised:
        environment(tmp_path)
    assert "rotated" not in str(raised.value)


@pytest.mark.parametrize("password", ["hunter2/x", "hunter2@x", "hunter2?x", "hunter2#x", "123/hunter2", "1?hunter2=x"])
def test_a_database_url_with_a_raw_password_is_refused_and_not_quoted(tmp_path, password):
    url = f"postgresql://app:{password}@db.example/shop"
    (config := tmp_path / "oncehook.toml").write_text(
        f'[server]\nstore = "{url}"\n{source()}[destinations.sink]\ndatabase = "{url}"\nsql = "SELECT 1"'
    )
    with pytest.raises(ConfigError) as raised:
        load(config)
    assert (str(raised.value).count("percent-encoded"), "hunter2" in str(raised.value)) == (2, False)


def test_a_body_is_never_escaped_for_another_type_than_it_is_sent_as(tmp_path):
    table = '[destinations.sink]\nurl = "http://127.0.0.1/"\nbody = "a={{ key }}"\nheaders.Content-Type = "text/xml"'
    (config := tmp_path / "oncehook.toml").write_text(source() + table)
    with pytest.raises(ConfigError, match="Write content_type"):
        load(config)
