"""The compiled short cut, against the usual way through Arrow."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tamis.sources import Needs, ReadOptions, opening
from tamis.sources.blocks import Block
from tamis.sources.grid import Grid
from tamis.sources.numerals import Numerals
from tamis.sources.text import TextParser

decimals = st.from_regex(r"-?[0-9]{0,20}[.,]?[0-9]{0,23}", fullmatch=True)
odd = st.sampled_from(
    [
        "",
        "NA",
        '"1.5"',
        '""',
        '"',
        '"a;b"',
        'a"b',
        " 1",
        "1e3",
        "-",
        "é",
        "n",
        "k",
        "m",
        "\t",
        "NA\0",
        "nan",
        "null",
        "nul",
    ]
)
quoted = st.text('; a"\n', max_size=70).map('"{}"'.format)
quoted |= st.text('; a"\n', max_size=70).map(lambda text: '"' + text.replace('"', '""') + '"')
lines = st.lists(decimals | odd | quoted, min_size=3, max_size=3).map(";".join) | odd
lines |= st.sampled_from(["n;k;m", "n;k;mm", ";;", ' ;"";'])


@settings(max_examples=300)
@given(
    st.sampled_from(["1", "1.5", "1,5"]),
    st.lists(lines, min_size=1, max_size=3),
    st.sampled_from(["\n", "\r\n"]),
)
def test_the_short_cut_changes_nothing(first, lines, end):
    head = Block(f"n;k;m\n{first};a;{first}\n".encode())
    parser = TextParser(head, Needs(verbatim=["k"]), ReadOptions(delimiter=";"))
    block = Block("".join(line + end for line in lines).encode())
    usual = parser.splitter.cut(block.data), parser.parse(block)
    parser.hasten()
    assert (parser.splitter.cut(block.data), parser.parse(block)) == usual


def test_delimiters_quotes_and_line_ends_within_a_cell_keep_the_short_cut():
    cells = [', "\n' * (row % 50) + "x" * (row % 3 + 1) for row in range(200)]
    block = Block("".join('1,"{}"\n'.format(cell.replace('"', '""')) for cell in cells).encode())
    assert Grid(",", 2, {1: None}).read(block)[0][1].to_pylist() == cells


def test_decimals_round_as_python_does():
    random = np.random.default_rng(0)
    values = random.normal(size=20_000) * 10.0 ** random.integers(-4, 12, 20_000)
    texts = [f"{value:.{place % 17}f}" for place, value in enumerate(values)]
    texts += map(repr, random.normal(size=20_000).tolist())
    texts += [f"{2**53 + step}{end}" for step in range(8) for end in ("", ".0", ".01", ".99")]
    table, _ = Grid(",", 1, {0: Numerals()}).read(Block("\n".join([*texts, ""]).encode()))
    assert table[0].to_pylist() == list(map(float, texts))


def test_a_large_file_takes_the_short_cut(load, monkeypatch):
    text = "t,k,n\n" + "".join(f'{row},"k{row % 7}",{row / 8}\n' for row in range(150_000)) + "x\n"
    usual = load(text, Needs(times=["t"]))
    monkeypatch.setattr(opening, "LARGE_BYTES", 1000)
    quick = load(text, Needs(times=["t"]))
    assert (quick.table, quick.lines) == (usual.table, [150_002])


def test_a_row_whose_first_line_looks_blank_is_kept(load):
    assert load('a,b\nx,y\n,"\nz"\nx,y\n').columns["b"] == ["y", "z", "y"]
