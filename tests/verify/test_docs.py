import json
import re
import tomllib

import msgspec
import pytest
from typer.testing import CliRunner

import oncehook
from oncehook.cli.presets import app
from oncehook.notation.tables import Table
from oncehook.verify import Sender, Verifier, preset_names, settings
from oncehook.verify.describe import preset_info, source_lines
from tests.verify.keys import SECRET
from tests.verify.senders_page import PAGE, render
from tests.verify.sources import event

SOURCES = PAGE.with_name("sources.md").read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


def test_the_page_of_senders_is_current():
    assert PAGE.read_text(encoding="utf-8") == render(), "Run: python -m tests.verify.senders_page"


def test_every_setting_is_documented():
    tables = [Sender, *(each for each in vars(settings).values() if isinstance(each, type) and issubclass(each, Table))]
    names = {field.encode_name for table in tables for field in msgspec.structs.fields(table)}
    assert sorted(name for name in names if not re.search(rf"[`.]{name}`", SOURCES)) == []


@pytest.mark.parametrize("example", blocks(SOURCES, "toml"), ids=lambda example: example.partition("\n")[0])
def test_an_example_source_works(example):
    [source] = tomllib.loads(example)["sources"].values()
    del source["to"]
    assert event(Verifier(Sender.of(source, {source["secret"]["env"]: SECRET})), None).key


def test_the_library_examples_run(capsys):
    request = oncehook.sign("stripe", SECRET, '{"id":"evt_9","type":"t"}')
    given = {"url": request.url, "headers": request.headers, "raw_bytes": request.body, "secret": SECRET}
    exec("\n".join(blocks(PAGE.with_name("library.md").read_text(encoding="utf-8"), "python")), given)
    assert capsys.readouterr().out == "evt_9 t\n"


def test_presets_list_and_show():
    run = CliRunner().invoke
    assert [json.loads(line)["name"] for line in run(app, ["list", "--json"]).stdout.splitlines()] == preset_names()
    assert re.search(r"^stripe +Stripe$", run(app, ["list"]).stdout, re.MULTILINE)
    assert "CRC-32" in run(app, ["show", "paypal"]).stdout
    assert list(json.loads(run(app, ["show", "square", "--json"]).stdout)["needs"]) == ["public_url"]
    assert tomllib.loads(source_lines(preset_info("paypal")))["sources"]["paypal"]["values"] == {"webhook_id": "..."}
