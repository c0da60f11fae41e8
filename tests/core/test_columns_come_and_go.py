"""Late, stray and dropped columns, the roles log and angle, and rows in unusual forms."""

from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tamis
from tamis.columns.raw import encode_rows
from tamis.columns.rows import Rows
from tamis.miners.cluster.task import ClusterTask
from tamis.miners.per_key.task import per_key

STRAY = {"pan_id": 6754, "commit": "a1b2"}


def readings(count, seed=0, **more):
    random = np.random.default_rng(seed)
    columns = {"temp": (20, 1), "hum": (50, 3), **more}
    return [{name: random.normal(*bell) for name, bell in columns.items()} for _ in range(count)]


def learnt(*batches, **options):
    clusterer = tamis.Clusterer(**options)
    for batch in batches:
        clusterer.update(batch)
    return clusterer


@pytest.mark.parametrize("start", [3, 100, 254, 300, 2000])
def test_a_key_becomes_a_feature_wherever_it_first_comes(start):
    rows = readings(start) + readings(600, 1, co2=(400, 20))
    whole, by_row = learnt(rows), tamis.Clusterer()
    for row in rows:
        by_row.update_one(row)
    assert whole.to_bytes() == by_row.to_bytes()
    assert whole.roles == {"temp": "number", "hum": "number", "co2": "number"}
    usual, high = whole.outlier_score([{"temp": 20, "hum": 50, "co2": at} for at in (400, 5000)])
    assert usual < 1 < 20 < high
    assert whole.result()["scales"]["co2"]["mean"] == pytest.approx(400, abs=4)


def test_a_table_may_lack_a_late_column_and_no_other():
    first, later = pd.DataFrame(readings(500)), pd.DataFrame(readings(500, 1, co2=(400, 20)))
    clusterer = learnt(first, later)
    assert learnt(pd.concat([first, later])).result()["scales"] == clusterer.result()["scales"]
    assert (clusterer.predict(first) == clusterer.predict(first.to_numpy())).all()
    with pytest.raises(tamis.InputError, match="no column 'hum'"):
        clusterer.predict(later.drop(columns="hum"))


def test_named_columns_are_the_only_ones():
    rows = readings(300, id=(0, 1)) + readings(300, 1, co2=(400, 20))
    assert learnt(rows, columns=["temp"], roles={"id": "ignore"}).roles == {"temp": "number"}
    assert "co2" not in learnt(rows, roles={"co2": "ignore"}).roles
    assert learnt(rows, roles={"co2": "log"}).roles["co2"] == "log"


@pytest.mark.parametrize(("at", "count"), [(0, 1), (0, 5), (100, 1), (400, 40)])
def test_a_stray_message_makes_no_feature(at, count):
    rows = readings(800)
    clusterer = learnt(rows[:at] + [STRAY] * count + rows[at:])
    assert [name for name, role in clusterer.roles.items() if role != "empty"] == ["temp", "hum"]


def test_more_memory_lets_columns_in_again():
    wide = readings(50, **{f"c{place}": (0, 1) for place in range(60)})
    clusterer = learnt(readings(300), memory="6KiB")
    with pytest.warns(UserWarning, match="6KiB is full"):
        clusterer.update(wide * 4)
    clusterer.resize("256KiB")
    clusterer.update(wide)
    assert (len(clusterer.roles), "notes" in clusterer.result()) == (62, False)


def test_rows_that_wait_for_labels_get_the_late_column():
    rows, regressor = readings(600), tamis.Regressor()
    regressor.update(rows, [row["temp"] for row in rows])
    regressor.observe(rows[:5] + readings(20, 1, co2=(400, 20)), ids=range(25))
    assert regressor.copy().label(range(25), [20.0] * 25) == 25
    assert regressor.roles["co2"] == "number"


@pytest.mark.parametrize("by", [None, "site"])
def test_a_job_can_add_and_drop_columns_and_keep_its_model(by):
    rows = pa.Table.from_pylist(readings(900, co2=(400, 20))).append_column("site", [["a"] * 900])
    (batch,) = (rows if by else rows.drop_columns("site")).to_batches()
    task = per_key(ClusterTask(ignore="co2", by=by))
    task.mine(miner := task.start(), batch)
    task = per_key(ClusterTask(ignore="hum", by=by))
    task.mine(miner := task.adapt(miner, "ignore"), batch)
    assert (miner.rows, miner.roles["co2"], task.conflicts(miner)) == (1800, "number", [])
    assert miner.roles.get("hum") in (None, "ignore")
    assert tamis.from_bytes(miner.to_bytes()).result()["rows"] == 1800


def test_groups_of_sizes_part_by_their_ratios():
    random = np.random.default_rng(0)
    group = random.integers(3, size=3000)
    table = {"size": 100.0**group * random.lognormal(0, 0.3, 3000)}
    assert "role log" in learnt(table).result()["notes"][0]
    clusterer = learnt(table, roles={"size": "log"})
    means = sorted(clusterer.clusters()["size"].to_pylist())
    assert means == pytest.approx([1, 100, 10_000], rel=0.05)
    assert len(set(zip(group, clusterer.predict(table), strict=True))) == 3


def test_winds_from_north_and_south_are_two_groups():
    random = np.random.default_rng(0)
    table = {"wind_dir": (180 * random.integers(2, size=3000) + random.normal(0, 15, 3000)) % 360}
    assert "role angle" in learnt(table).result()["notes"][0]
    clusterer = learnt(table, roles={"wind_dir": "angle"})
    means = sorted((mean + 90) % 360 - 90 for mean in clusterer.clusters()["wind_dir"].to_pylist())
    assert means == pytest.approx([0, 180], abs=2)
    assert "notes" not in clusterer.result()
    assert "notes" not in learnt(readings(300)).result()


def test_a_raw_row_gives_the_same_features_in_a_kernel_as_in_python():
    table = {
        "door": ["open", "shut", None, "open"],
        "size": [0.0, 10.0, -1.0, None],
        "plain": [1.0, None, 3.0, 4.0],
        "wind": [-90.0, 720.0, None, 45.0],
    }
    encoding = learnt(table, roles={"size": "log", "wind": "angle"})._settled().encoding
    (batch,) = encoding.chunks(Rows(table), learn=False)
    raw = np.array([[0, 1, None, 0], *list(table.values())[1:]], np.float64).T.copy()
    encode_rows(encoding.plan, raw, features := np.empty_like(batch))
    singly = [encoding.one(row, False)[0].copy() for row in pa.table(table).to_pylist()]
    assert encoding.inputs == list(table)
    np.testing.assert_array_equal(features, batch)
    np.testing.assert_array_equal(singly, batch)
    np.testing.assert_allclose(batch[:, 0], [1.6, np.log(10), np.nan, np.nan])
    np.testing.assert_allclose(batch[:2, 2:4], [[0, -1], [1, 0]], atol=1e-15)


@pytest.mark.parametrize("name", ["sent_bytes", "meter"])
def test_a_large_rising_number_beside_a_time_is_a_feature(name):
    steps = np.random.default_rng(0).integers(90_000, 110_000, 300)
    table = {"when": np.arange(300).astype("datetime64[s]"), name: 2.4e9 + steps.cumsum()}
    assert learnt(table | {"last_seen": table[name]}).roles == {
        "when": "time",
        name: "number",
        "last_seen": "time",
    }


@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_table_of_one_row_is_a_row(form):
    table, classifier = {"a": [0.0, 9.0] * 150, "b": [1.0, 2.0] * 150}, tamis.Classifier()
    classifier.update(table, ["low", "high"] * 150)
    for a, b, label in ((0.0, 1.0, "low"), (9.0, 2.0, "high")):
        row = form({"a": [a], "b": [b]})
        assert classifier.predict_one(row) == classifier.explain(row)["label"][0].as_py() == label
    with pytest.raises(tamis.InputError, match=r"one row .* has 300"):
        classifier.predict_one(form(table))


@pytest.mark.parametrize("form", [np.asarray, pd.Series])
def test_byte_order_does_not_matter(form):
    labels, classifier = np.arange(300) % 3, tamis.Classifier()
    classifier.update({"x": form(labels.astype(">f8"))}, form(labels.astype(">i4")))
    assert classifier.predict(labels.astype(">f4")[:3, None]).tolist() == [0, 1, 2]


@pytest.mark.parametrize("kind", ["Clusterer", "Classifier", "Regressor", "Detector"])
def test_short_numpy_batches_give_the_model_of_one_long_one(kind):
    X, y = np.random.default_rng(0).normal(size=(900, 3)).astype("f4"), np.arange(900) // 200
    labels = [y] * (kind in ("Classifier", "Regressor"))
    whole, in_parts = (getattr(tamis, kind)("8KiB") for _ in range(2))
    whole.update(X, *labels)
    for start, stop in pairwise(np.cumsum([0, *range(20)] * 5).clip(max=900)):
        part = X[start:stop].astype("f8" if start % 2 else "f4", order="F")
        in_parts.update(part, *(each[start:stop] for each in labels))
        assert in_parts.nbytes <= in_parts.memory
    assert in_parts.to_bytes() == whole.to_bytes()
