import json
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oncehook.notation.bodies import NOT_JSON, Number, dump_json, parse_body, parse_json, parse_query
from oncehook.notation.paths import PathTemplate
from oncehook.notation.tables import Mistake

BODY = parse_body(
    b'{"id":"e1","n":100.00,"big":90000000000000000001,"no":false,"null":null,"empty":"","a-b":{"c.d":1},'
    b'"list":[{"x":"first"},{"x":"last"}],"payload":"{\\"id\\":1.50}","data":"eyJpZCI6N30="}',
    {},
)


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{{ body.id }}", "e1"),
        ("{{body.n}}/{{ body.big }}/{{ body.no }}", "100.00/90000000000000000001/false"),
        ("{{ body.a-b['c.d'] }}", "1"),
        ("{{ body.list[0].x }}-{{ body.list[-1].x }}", "first-last"),
        ("{{ body.payload.id }}", "1.50"),
        ("{{ body.data.base64().id }}", "7"),
        ("{{ body.keys()[1] }}", "n"),
        ("{{ headers['X-Id'].split('-')[1] }}", "b"),
        ("{{ query.q }}", "a b"),
        ("{{ body.id }}:{{ body.null | optional }}:{{ body.n|optional }}", "e1::100.00"),
        ("{{ body.null }}", None),
        ("{{ body.empty }}", None),
        ("{{ body.list }}", None),
        ("{{ body.items }}", None),
        ("{{ body.list[2].x }}", None),
        ("{{ body.id.deeper }}", None),
        ("{{ body.id }}:{{ body.absent }}", None),
        ("x:{{ body.absent | optional }}", None),
    ],
)
def test_render(template, text):
    assert pickle.loads(pickle.dumps(PathTemplate(template))).render(BODY, {"x-id": "a-b"}, "q=a+b") == text


@pytest.mark.parametrize(
    "template", ["body.id", "{{ body.id", "{{ id }}", "{{ body.clear() }}", "{{ body.a + 1 }}", "{{ }}"]
)
def test_anything_but_plain_paths_is_a_mistake(template):
    with pytest.raises(Mistake):
        PathTemplate(template)


def test_a_number_keeps_its_digits_and_is_still_a_number():
    number = pickle.loads(pickle.dumps(BODY["n"]))
    assert (number.text, number > 10.5, number + 1) == ("100.00", True, 101)


def test_forms():
    assert parse_body(b"a=1&b=%D0%AF+x&a=2&c=", {}) == {"a": ["1", "2"], "b": "Я x", "c": ""}
    assert parse_body(b"a=two words", {"content-type": "Application/X-WWW-Form-Urlencoded"}) == {"a": "two words"}
    assert parse_body(b"a=two words", {}) is None
    assert parse_body(b"a=1&" * 10_001, {}) is None
    assert parse_query("a=1&a=2&b") == {"a": "1,2", "b": ""}


def written(value):
    if isinstance(value, dict | list):
        return [
            (name, written(item)) for name, item in (value.items() if isinstance(value, dict) else enumerate(value))
        ]
    return type(value), value.text if isinstance(value, Number) else value


scalars = st.sampled_from(
    ["-0", "-0.0", "1E2", "1e999", "0.10", "NaN", "9" * 30, "-" + "9" * 30, "9" * 5000, "01", "1.", "true", "null",
     '"\\ud800"', '"\\ud83d\\ude00"', '"\\u0000"', '"\t"', '"\\x"', '"é"', ""]
) | st.text(max_size=5).map(json.dumps) | st.integers().map(str) | st.floats().map(json.dumps)  # fmt: skip
documents = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: f"[{', '.join(items)}]")
        | st.lists(st.tuples(st.sampled_from(['"a"', '"b"', '"\\ud800"']), inner), max_size=3).map(
            lambda pairs: "{" + ",".join(f"{name}:{value}" for name, value in pairs) + "}"
        )
    ),
    max_leaves=6,
)


def whole_number(digits):
    return int(digits) if len(digits) < 1000 else Number(digits)  # Python refuses to convert a long one


@settings(max_examples=1000)
@given(documents, st.sampled_from([b"", b"\xef\xbb\xbf", b" ", b"\xff"]), st.sampled_from([b"", b"\r\n", b"x"]))
def test_the_fast_parser_agrees_with_the_standard_one(document, before, after):
    body = before + document.encode() + after
    try:
        expected = json.loads(body, parse_float=Number, parse_int=whole_number, parse_constant=Number)
    except ValueError:
        assert parse_json(body) is NOT_JSON
    else:
        assert written(parse_json(body)) == written(expected)
        assert written(parse_json(dump_json(expected))) == written(expected)
