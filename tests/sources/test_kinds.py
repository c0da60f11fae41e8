import math

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tamis import InputError
from tamis.columns.numbers import to_numbers
from tamis.sources import Needs
from tamis.sources.numerals import Numerals


def column(cells, delimiter=","):
    return f"v{delimiter}key\n" + "".join(f"{cell}{delimiter}k\n" for cell in cells)


def test_missing_cells(load):
    result = load(column([1, "NA", "n/a", "null", "", "NaN", "#DIV/0!", " 2 "]))
    assert result.columns["v"] == [1, None, None, None, None, None, None, 2]
    assert load(column(["red", "NA", " blue ", "None"])).columns["v"] == [
        "red",
        None,
        "blue",
        "None",
    ]


def test_items_stay_as_written(load):
    cells = ["007", "7", "NA", "null", " 7", "1.50"]
    result = load(column([*cells, ""]), Needs(verbatim=["v"]))
    assert result.columns["v"] == [*cells, None]
    assert "look alike" in result.notes
    assert load(column(cells), Needs(others_verbatim=True)).columns["v"] == cells


def test_namibia_is_a_category_among_countries(load):
    assert load(column(["ZA", "NA", "BW", "n/a"])).columns["v"] == ["ZA", "NA", "BW", None]


@pytest.mark.parametrize("place", [0, 2, 900])
def test_one_stray_cell_costs_one_row(load, place):
    cells = list(range(place + 3))
    result = load(column([*cells[:place], "about 5", *cells[place:]]))
    assert (result.columns["v"], result.lines) == (cells, [place + 2])
    assert "'about 5' in column 'v' is not a number" in result.rejects[0].reason


def test_codes_of_which_some_are_numbers_are_text(load):
    assert load(column(["2", "3", "4", "5more"] * 20)).table["v"].type == pa.string()


@pytest.mark.parametrize(("delimiter", "late"), [(",", "2.7"), (";", "2.7"), (";", "2,7")])
def test_whole_numbers_may_turn_decimal(load, delimiter, late):
    values = load(column([1] * 1_000_001 + [late], delimiter)).table["v"]
    assert (len(values), values[-1].as_py()) == (1_000_002, 2.7)


def test_a_column_that_starts_empty_loses_nothing(load):
    text = "a;b;c\n" + "1,5;;NA\n" * 500 + "2,5;3,5;word\n"
    assert [values[-1] for values in load(text).columns.values()] == [2.5, "3.5", "word"]
    assert load(text, Needs(numbers=["b"])).columns["b"][-1] == 3.5


def test_roles_outweigh_the_first_rows(load):
    assert load(column(["01", "2"]), Needs(texts=["v"])).columns["v"] == ["01", "2"]
    assert load(column(["a", "b", "3"]), Needs(numbers=["v"])).lines == [2, 3]


def test_categories_that_look_the_same_are_one(load):
    cells = ["Sí no", "Si\u0301 no", "Sí\u00a0no"]
    assert set(load(column(cells)).columns["v"]) == {"Sí no"}


def test_a_unit_beside_each_number(load):
    assert load(column(["972.5 kg", "3 kg", "4.25"])).columns["v"] == [972.5, 3, 4.25]
    assert load(column(['"$1,200.50"', "-$3"])).columns["v"] == [1200.5, -3]


def test_prefixes_of_a_unit_are_converted(load):
    result = load("power,used\n2.5 kW,512 MiB\n380 W,1.5 GiB\n1 MW,2 GiB\n")
    assert result.columns == {"power": [2500, 380, 1e6], "used": [0.5, 1.5, 2]}
    assert "mixes the units 'W', 'MW', 'kW', so all are read in W" in result.notes
    assert load("p\n" + "2.5 kW\n" * 300 + "500 W\n").columns["p"][-2:] == [2.5, 0.5]
    assert "not read as numbers" in load("size\n" + "2 kg\n3 lb\n" * 3).notes


@pytest.mark.parametrize(("late", "first"), [("0.412;1.500", 1.234), ("1.500;2.345,5", 1234)])
def test_a_later_cell_settles_the_decimal_mark(load, late, first):
    assert load("a;b\n" + "1.234;5.678\n" * 400 + late).columns["a"][0] == first


def test_truths(load):
    for needs in (Needs(), Needs(numbers=["v"]), Needs(texts=["v"])):
        assert load(column(["TRUE", "false", "NA"]), needs).columns["v"] == [True, False, None]


def test_a_doubtful_mark_is_never_guessed_in_silence(load):
    mixed = column(["987", "1.234"], ";")
    with pytest.raises(InputError, match=r"'1\.234' in column 'v' is ambiguous.*--decimal"):
        load(mixed)
    with pytest.raises(InputError, match="is ambiguous"):
        load(column(["12.345", "1.234"], ";"))
    assert load(mixed, decimal=",").columns["v"] == [987, 1234]
    assert load(mixed, decimal=".").columns["v"] == [987, 1.234]
    assert load(mixed, Needs(columns=["key"])).columns == {"key": ["k", "k"]}
    assert load("v;w\n987;0,5\n1.234;1\n").columns["v"] == [987, 1234]
    for text, values in [
        (column(["1,234", "2,500"], ";"), [1.234, 2.5]),
        (column(["987", '"1,234"']), [987, 1234]),
    ]:
        result = load(text)
        assert result.columns["v"] == values
        assert "--decimal" in result.notes
    late = load(column([1] * 500 + ["1.234"], ";"))
    assert late.lines == [502]
    assert "--decimal" in late.rejects[0].reason


@given(st.lists(st.text("0123456789.+-eE nai", max_size=5), max_size=6))
def test_numbers_agree_with_python(texts):
    def slowly(text):
        try:
            return float(text)
        except ValueError:
            return math.nan

    expected = list(map(slowly, texts))
    np.testing.assert_array_equal(to_numbers(pa.array(texts, pa.string())), expected)


@given(st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=6), st.sampled_from(".,"))
def test_grouped_numbers_are_read_back(values, mark):
    swap = str.maketrans(".,", ",." if mark == "," else ".,")
    texts = [f"{value:,.4f}".translate(swap) for value in values]
    numbers, strays = Numerals(mark).read(pa.array(texts))
    assert numbers.tolist() == [float(f"{value:.4f}") for value in values]
    assert not strays.any()


def test_typed_columns_as_numbers():
    codes = pa.array(["1", "2", None]).dictionary_encode()
    for array in (pa.array([0, 1, 2, None])[1:], pa.chunked_array([[1.0], [2.0, None]]), codes):
        np.testing.assert_array_equal(to_numbers(array), [1, 2, np.nan])
    assert to_numbers(pa.array([True, False])).tolist() == [1, 0]
