"""The compiled short cut through JSON Lines gives what the usual way gives."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tamis.core.needs import Needs
from tamis.sources import ReadOptions
from tamis.sources.blocks import Block
from tamis.sources.jsongrid import read_alike
from tamis.sources.text import TextParser

LINE = '{{"a": {}, "in": {{"a long key of é": {}}},"s":{}, "label": {}}}\n'
HEAD = Block((LINE.format(1.5, 2, '"x"', 7) * 3).encode())
NUMBERS = st.one_of(
    st.floats(allow_nan=False, allow_infinity=False).map(repr),
    st.decimals(-1e6, 1e6, places=3).map(str),
    st.integers(-(10**20), 10**20).map(str),
    st.sampled_from(["null", "0", "1E+3", "0.0"]),
)
TEXTS = st.sampled_from(['"x"', '""', '"a, b: {c}"', '"é"', '"007"', "null", '"NA"'])
LABELS = st.sampled_from(["7", "-12", "null", "100"])
ODD = st.sampled_from(
    [
        "007",
        "1.",
        ".5",
        "+1",
        "-",
        "1e",
        "nul",
        "true",
        '"7"',
        '"a\\"b"',
        '"',
        "[1]",
        "{}",
        "",
        "1 ",
    ]
)


def both_ways(lines):
    answers = []
    for hastened in (False, True):
        parser = TextParser(HEAD, Needs(verbatim=["label"]), ReadOptions())
        if hastened:
            parser.hasten()
        batch, rejects, _ = parser.parse(Block("".join(lines).encode(), first_line=4))
        answers.append((batch.schema.types, batch.to_pydict(), rejects))
    return answers


@given(st.lists(st.tuples(NUMBERS, NUMBERS, TEXTS, LABELS), min_size=1, max_size=12))
def test_regular_lines_take_the_short_cut(rows):
    lines = [LINE.format(*row) for row in rows]
    usual, short = both_ways(lines)
    assert short == usual
    assert read_alike(Block("".join(lines).encode()), {"a": ("a",)}, {"a"}, None)


@settings(max_examples=150)
@given(ODD, st.integers(0, 3), st.integers(0, 2))
def test_an_odd_value_reads_as_usual(odd, column, row):
    rows = [["1", "2.5", '"x"', "7"] for _ in range(3)]
    rows[row][column] = odd
    usual, short = both_ways([LINE.format(*row) for row in rows])
    assert short == usual


@settings(max_examples=300)
@given(st.text('\\"nux0F', max_size=9), st.integers(0, 1))
def test_escapes_in_a_column_that_is_not_read_are_checked(text, row):
    lines = [LINE.format(1, 2, '"\\u00e9\\\\"', 7)] * 2
    lines[row] = LINE.format(1, 2, f'"{text}"', 7)
    found = read_alike(Block("".join(lines).encode()), {"a": ("a",)}, {"a"}, None)
    try:
        json.loads(lines[row])
    except ValueError:
        assert found is None
    else:
        assert found["a"].to_pylist() == [1, 1]


@pytest.mark.parametrize("odd", ["\n", '{"a": 1}\n', '{"a": 1, "in"\n', "7\n", '{"new": 1}\n'])
@pytest.mark.parametrize("place", [0, 1])
def test_an_odd_line_reads_as_usual(odd, place):
    lines = [LINE.format(1, 2, '"x"', 3)]
    lines.insert(place, odd)
    usual, short = both_ways(lines)
    assert short == usual
