"""Containers, roles and categories, as seen through the clusterer."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tamis
from tamis.columns.roles import infer_role
from tests.cluster.streams import agreement, mined
from tests.conformance.subjects import mixed_rows

RANDOM = np.random.default_rng(0)
NOISE = RANDOM.normal(size=100).tolist()


@pytest.mark.parametrize("count", [30, 700])
@pytest.mark.parametrize(
    "convert",
    [
        pa.Table.to_pandas,
        pa.Table.to_pylist,
        pa.Table.to_pydict,
        pl.from_arrow,
        lambda table: table.to_batches()[0],
        lambda table: pa.concat_tables([table[:11], table[11:]]),
        lambda table: table.to_pandas().astype({"kind": "category"}).convert_dtypes(),
        lambda table: pl.from_arrow(table).cast({"kind": pl.Categorical}),
    ],
)
def test_every_kind_of_table_gives_the_same_model(convert, count):
    table = mixed_rows(count, 0)
    table = table.set_column(1, "time", table["time"].cast(pa.timestamp("us")))
    assert mined(convert(table)).to_bytes() == mined(table).to_bytes()


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        pd.DataFrame,
        np.ma.masked_array,
        lambda X: X.astype(np.float32),
        lambda X: X.astype(np.int16),
        lambda X: X.astype(">f8"),
        lambda X: X.astype(object),
        lambda X: X.astype(str),
        lambda X: (tuple(row) for row in X),
    ],
)
def test_every_kind_of_matrix_gives_the_same_model(convert):
    X = np.random.default_rng(0).integers(100, size=(600, 3)).astype(float)
    assert mined(convert(X)).to_bytes() == mined(X).to_bytes()


def test_odd_cells_are_the_same_row_by_row():
    cells = [1, True, 2.5, None, "3", "n/a", Decimal("1.5"), np.float32(2), np.nan, pd.NA] * 40
    rows = [{"a": cell, "b": index % 7} for index, cell in enumerate(cells) if cell is not True]
    clusterer = tamis.Clusterer("16KiB")
    for row in rows:
        clusterer.update_one(row)
    assert clusterer.to_bytes() == mined(rows).to_bytes()


@pytest.mark.parametrize(
    ("name", "cells", "role"),
    [
        ("a", NOISE, "number"),
        ("a", sorted(NOISE), "number"),
        ("a", [5.0] * 100, "number"),
        ("a", [None] * 100, "number"),
        ("a", [*map(str, NOISE), "oops"], "number"),
        ("a", ["NA"] * 90 + ["1.5"] * 10, "number"),
        ("t", NOISE, "number"),
        ("time", NOISE, "number"),
        ("bytes", RANDOM.integers(1e9, 4e9, 100).astype(float).tolist(), "number"),
        ("paid", RANDOM.permutation(100).astype(float).tolist(), "number"),
        ("a", [float(row) for row in range(100)], "counter"),
        ("a", [row / 10 for row in range(100)], "counter"),
        ("user_id", RANDOM.permutation(100).astype(float).tolist(), "id"),
        ("", np.cumsum(RANDOM.integers(1, 5, 100)).astype(float).tolist(), "id"),
        ("a", [f"key{row}" for row in range(100)], "id"),
        ("a", (1.7e12 + np.cumsum(RANDOM.integers(0, 900, 100))).tolist(), "time"),
        ("ts", (1.7e9 + RANDOM.random(100) * 1e4).tolist(), "time"),
        ("a", ["2024-01-01 10:00"] * 100, "time"),
        ("a", ["on", "off"] * 50, "category"),
        ("a", ["NA", "DE", "FR"] * 30, "category"),
    ],
)
def test_roles(name, cells, role):
    assert infer_role(name, cells) == role


def test_roles_come_from_the_first_rows_and_can_be_overridden():
    table = mixed_rows(400, 0)
    roles = mined(table).roles
    assert list(roles.values()) == ["id", "time", "number", "number", "number", "category"]
    changed = mined(table, roles={"Site": "category", "heat": "ignore"})
    assert changed.roles == roles | {"site": "category", "heat": "ignore"}
    assert changed.clusters(1).column_names[2:] == ["size", "site", "kind"]
    assert changed.clusters(1)["site"].to_pylist() == ["7"]
    chosen = mined(
        {"row": np.arange(300), "v": np.ones(300), "w": np.ones(300)}, columns=["row", "v"]
    )
    assert chosen.roles == {"row": "number", "v": "number"}


def test_a_counter_is_used_when_there_is_nothing_else():
    assert mined(np.arange(500)).roles == {"x0": "number"}


def test_columns_are_matched_by_name_and_keys_may_come_and_go():
    table = mixed_rows(900, 0)
    clusterer = mined(table)
    expected = clusterer.predict(table)
    turned = table.select(["kind", "site", "heat", "size"]).append_column("new", table["id"])
    assert (clusterer.predict(turned) == expected).all()
    sparse = [{"kind": kind} for kind in table["kind"].to_pylist()]
    assert (clusterer.predict(sparse) == expected).all()
    with pytest.raises(tamis.InputError, match="no column 'heat'"):
        clusterer.update(table.drop_columns("heat"))


def test_categories_beyond_the_slots_stay_apart_and_inside_the_budget():
    groups = np.concatenate([np.zeros(300, int), RANDOM.integers(12, size=6000)])
    names = np.array([f"name {group}" + "é" * 500 * (group == 3) for group in range(12)])
    clusterer = mined({"name": names[groups]})
    assert len(clusterer.to_bytes()) <= clusterer.nbytes <= 16384
    assert agreement(clusterer.predict({"name": names[groups]}, k=12), groups) == 1
    shown = clusterer.clusters(12)["name"].to_pylist()
    assert shown.count("(other)") == 4
    assert set(shown) <= {*names, "(other)"}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("rows.csv", "not as str"),
        (None, "not as NoneType"),
        ([[1, 2], [3]], "row 1"),
        (np.zeros((2, 2, 2)), "shape"),
        (np.zeros((2, 2), complex), "complex"),
        ({"a": [1], "b": [1, 2]}, "length"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "two columns are named 'a'"),
        ({"day": [datetime.date(2024, 1, 1)] * 9}, "no column is a feature"),
        (np.zeros((1, 30_000)), "limit"),
    ],
)
def test_bad_rows_name_the_cause(rows, cause):
    with pytest.raises(tamis.InputError, match=cause):
        mined(rows)


def test_declared_categories_are_names_even_as_numbers(run, tmp_path):
    frame = pd.DataFrame({"floor": pd.Categorical([1, 5, 9] * 100), "v": NOISE * 3})
    assert mined(frame).roles == {"floor": "category", "v": "number"}
    arff = "@relation r\n@attribute floor {1,5,9}\n@attribute v real\n@data\n"
    (tmp_path / "r.arff").write_text(arff + frame.to_csv(header=False, index=False))
    assert run("cluster", tmp_path / "r.arff", "--json").json()["roles"] == mined(frame).roles


@pytest.mark.parametrize("count", [5, 400])
def test_tables_whose_types_change_give_the_model_of_their_numbers(count):
    numbers = np.random.default_rng(0).integers(2**24, 2**25, (4 * count, 2)) * 2.0
    numbers[1::2, 0] += 1  # more digits than float32 has
    numbers[::7, 1] = np.nan
    kinds = [("int32", "int32"), ("int64", "double"), ("int32", "float"), ("double", "string")]
    expected, clusterer = tamis.Clusterer(), tamis.Clusterer()
    for part, pair in zip(np.split(numbers, 4), kinds, strict=True):
        columns = [pa.array(column, from_pandas=True) for column in part.T]
        typed = [column.cast(kind) for column, kind in zip(columns, pair, strict=True)]
        clusterer.update(pa.table(typed, names=["x0", "x1"]))
        expected.update(np.column_stack([column.cast("double") for column in typed]))
    assert clusterer.result()["scales"] == expected.result()["scales"]
    assert clusterer.clusters(3) == expected.clusters(3)
    with pytest.raises(tamis.InputError, match="two columns are named 'x0'"):
        clusterer.update(pa.table(columns, names=["x0", "x0"]))
