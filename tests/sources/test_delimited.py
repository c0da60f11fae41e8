import bz2
import csv
import gzip
import io
import lzma

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tamis import InputError
from tamis.sources import Needs, streams
from tests.sources.conftest import gather

CLEAN = "place,temp,count\nZürich,20.5,1\nBern,-3.25,20\nZürich,1000.5,300\nSion,7.75,4\n"
COLUMNS = {
    "place": ["Zürich", "Bern", "Zürich", "Sion"],
    "temp": [20.5, -3.25, 1000.5, 7.75],
    "count": [1, 20, 300, 4],
}
HEADER, *ROWS = CLEAN.splitlines()
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def each_line(change, header=None):
    return "".join(f"{line}\n" for line in [header or change(HEADER), *map(change, ROWS)])


SAME = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1000", "1.000"),
    "thousands spaces": GERMAN.replace("1000", "1\u00a0000"),
    "thousands commas": CLEAN.replace("1000.5", '"1,000.5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": GERMAN.replace(";", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "windows-1252": GERMAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "cr crlf": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("\nBern", "\n\n   \n,,\nBern") + "\n,,\n\n",
    "title": "Weather report\n\n" + CLEAN,
    "padded title": "Weather report,,\n,,\n" + CLEAN,
    "title with a comma": "Weather, 2024\n" + GERMAN,
    "comments": "# Exported: 2024-01-31\n# By: a, b, c\n" + CLEAN,
    "many comments": "".join(f"# note {line}, x\n" for line in range(400)) + CLEAN,
    "comments without a space": "#note\n" * 40 + CLEAN,
    "header as a comment": "# " + CLEAN,
    "group names": "Where,Values,\n" + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "spaces in names": CLEAN.replace(HEADER, " place , temp,count "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "spaces before quotes": each_line(lambda line: '"' + line.replace(",", '", "') + '"'),
    "all quoted": each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "trailing commas": each_line(lambda line: line + ","),
    "trailing commas below the header": each_line(lambda line: line + ",", HEADER),
    "r row names": each_line(lambda line: f'"{ROWS.index(line) + 7}",{line}', HEADER),
    "r write.csv": each_line(lambda line: f'"{ROWS.index(line)}",{line}', '"",' + HEADER),
    "files joined": CLEAN.replace("Sion", f"\ufeff{HEADER}\nSion"),
    "minus sign": CLEAN.replace("-", "−"),
    "brackets": CLEAN.replace("-3.25", "(3.25)"),
    "units": each_line(lambda line: line + " kg", HEADER),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip in two members": gzip.compress(CLEAN[:30].encode()) + gzip.compress(CLEAN[30:].encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("form", SAME)
@pytest.mark.parametrize("chunk", [3, 1 << 20])
def test_files_as_people_save_them(load, monkeypatch, form, chunk):
    monkeypatch.setattr(streams, "CHUNK_BYTES", chunk)
    for needs in (Needs(), Needs(verbatim=["place"])):
        result = load(SAME[form], needs)
        assert (result.columns, result.rejects) == (COLUMNS, [])


def test_columns_without_a_header_are_numbered(load):
    for text in ("\n".join(ROWS), "A title\n" + "\n".join(ROWS)):
        result = load(text)
        assert result.columns == dict(zip(["x0", "x1", "x2"], COLUMNS.values(), strict=True))
        assert "--header" in result.notes


def test_a_long_title(load):
    title = "".join(f"Setting {line}: on\n" for line in range(40))
    result = load(title + "a;b\n" + "1;2\n" * 300)
    assert result.columns == {"a": [1] * 300, "b": [2] * 300}
    assert "40 lines above the table skipped" in result.notes


def test_words_without_a_header(load):
    assert load("a,x\nb,y\na,z\n").columns == {"x0": list("aba"), "x1": list("xyz")}
    assert load("a\nb\nc\n", Needs(verbatim=["x0"])).columns == {"x0": list("abc")}
    assert load("a\nb\nc\n", header=False).columns == {"x0": list("abc")}
    assert load("a\nb\nc\n").columns == {"a": list("bc")}


def test_headers_that_are_numbers(load):
    assert load(",0,1\n0,1.5,2.5\n1,3.5,4.5\n").columns == {"x0": [1.5, 3.5], "x1": [2.5, 4.5]}
    assert list(load("land,2019,2020\nCH,5,7\nDE,9,4\n").columns) == ["land", "2019", "2020"]
    assert load("0,1,2\n3,4,5\n").columns["x0"] == [0, 3]
    assert load("400,410\n1,2\n", header=True).columns == {"400": [1], "410": [2]}


def test_aligned_numbers(load):
    result = load("   664159    550946\n    65845    557965 \n")
    assert result.columns == {"x0": [664159, 65845], "x1": [550946, 557965]}
    assert load("city\nNew York\nLe Havre\n").columns == {"city": ["New York", "Le Havre"]}


def test_one_column_with_decimal_commas(load):
    assert load("kg\n1,5\n2,25\n3\n").columns == {"kg": [1.5, 2.25, 3]}


def test_a_title_above_two_unnamed_columns_is_not_misread_in_silence(load):
    text = "Report\n5,2\n3,4\n"
    assert "--no-header" in load(text).notes
    assert load(text, header=False).columns == {"x0": [5, 3], "x1": [2, 4]}


def test_an_unnamed_column_of_times_is_kept(load):
    result = load(",v\n2024-01-01,1\n2024-01-02,2\n")
    assert result.columns == {"x0": ["2024-01-01", "2024-01-02"], "v": [1, 2]}


def test_repeated_names_stay_apart(load):
    assert load("a,a,b\n1,2,3\n").columns == {"a": [1], "a_1": [2], "b": [3]}


def test_options_override_what_is_found(load):
    assert load("x\ny\na;b\n1;2\n", skip_lines=2, delimiter=";").columns == {"a": [1], "b": [2]}
    assert load("имя,n\nщи,1\n".encode("cp1251"), encoding="cp1251").columns["имя"] == ["щи"]
    with pytest.raises(InputError, match="no encoding 'klingon'"):
        load(CLEAN, encoding="klingon")
    with pytest.raises(InputError, match="one character"):
        load(CLEAN, delimiter=";;")


def test_names_match_whatever_their_case_and_spaces(load):
    result = load("Wind Speed,TEMP,c\n1,2,3\n", Needs(columns=["temp", "wind_speed"]))
    assert result.columns == {"temp": [2], "wind_speed": [1]}
    with pytest.raises(InputError, match="did you mean 'temp'"):
        load(CLEAN, Needs(columns=["tmep"]))
    assert "gone" not in load(CLEAN, Needs(verbatim=["gone"], optional=["gone"])).columns


def test_windows_1252_that_shows_late(load):
    result = load(("name,n\n" + "plain,1\n" * 200_000 + "café,2\n").encode("cp1252"))
    assert result.columns["name"][-1] == "café"
    assert "Windows-1252" in result.notes


@pytest.mark.parametrize("chunk", [16, 1 << 20])
def test_each_bad_row_is_rejected_alone_with_its_line(load, monkeypatch, chunk):
    monkeypatch.setattr(streams, "CHUNK_BYTES", chunk)
    good = ["é,1".encode()] * 300
    odd = [
        b"short",
        b"",
        b'"two\nlines",2',
        b"a,b,c",
        b'"open,3',
        b"x,oops",
        b"\xff,4",
        b'5" nail,5',
    ]
    result = load(b"\n".join([b"name,n", *good, *odd, *good, b'"cut']))
    assert result.lines == [302, 306, 307, 308, 309, 611]
    assert [reject.text for reject in result.rejects[:3]] == ["short", "a,b,c", '"open,3']
    assert result.columns["name"][300:302] == ["two\nlines", '5" nail']
    assert len(result.table) == 602


def test_units_and_totals_are_not_rows(load):
    result = load(CLEAN.replace("count\n", "count\n,-,-\n") + "Total,1025.5,325\n\n")
    assert (result.columns, result.lines) == (COLUMNS, [7])
    assert load("firm,n\nTotal,1\nShell,2\n").columns["firm"] == ["Total", "Shell"]


@pytest.mark.parametrize("chunk", [1, 1 << 20])
def test_a_quoted_return_is_not_a_line_feed(load, monkeypatch, chunk):
    monkeypatch.setattr(streams, "CHUNK_BYTES", chunk)
    result = load('item,n\n"a\rb",1\n"a\nb",2\nc,3\rd,4\n', Needs(verbatim=["item"]))
    assert result.columns["item"] == ["a\rb", "a\nb", "c", "d"]


def test_nul_bytes_cost_at_most_the_line_that_they_cut(load):
    gap = "\0" * 4096
    result = load(f"door,n\nA,1\n{gap}B,2\nA,3{gap}B,4\nA,5\n" + gap * 3000)
    assert (result.columns, result.lines) == ({"door": ["A", "B", "A"], "n": [1, 2, 5]}, [4])


def test_other_ways_of_quoting(load):
    assert load('a,b\n"x \\"y\\"",1\n"z",2\n').columns["a"] == ['x "y"', "z"]
    assert load("a,b\n'x',1\n'y, z',2\n").columns["a"] == ["x", "y, z"]
    assert load('a\tb\n"hi" there\t1\nyo\t2\n').columns["a"] == ['"hi" there', "yo"]


cells = st.text('ab ,;"\né', min_size=1, max_size=6)


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=20), st.integers(1, 40))
def test_whatever_python_writes_is_read_back(tmp_path_factory, rows, chunk):
    rows = [("k", "v")] * 300 + [("k" + key, value) for key, value in rows]
    text = io.StringIO()
    csv.writer(text).writerows([("key", "value"), *rows])
    path = tmp_path_factory.mktemp("csv") / "rows.csv"
    path.write_bytes(text.getvalue().encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "CHUNK_BYTES", chunk)
        result = gather(path, Needs(verbatim=["key", "value"]))
    assert list(zip(*result.columns.values(), strict=True)) == rows


def test_spaces_after_delimiters_are_padding_though_quoted_cells_lack_them(load):
    text = "n, item, note\n" + '1, a,"x, y"\n' * 9
    assert load(text, Needs(verbatim=["item"])).columns["item"] == ["a"] * 9
