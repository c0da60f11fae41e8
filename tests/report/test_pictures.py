"""That the pictures say what the results do; and `plot` and notebook display."""

import sys
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import matplotlib as mpl
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from matplotlib.figure import Figure

import tamis
from tamis.core.view import view_of
from tamis.pictures.markup import to_html
from tamis.pictures.names import shorten, tell_apart, width
from tests.report.results import EMPTY, JOBS, model


@pytest.fixture(autouse=True)
def headless():
    mpl.use("agg")
    yield
    pyplot.close("all")


def main_chart(name, **options):
    axes = Figure().add_subplot()
    assert model(name).plot(ax=axes, **options) is axes.figure
    return axes


def test_two_columns_are_mapped_in_their_own_units():
    result = model("two columns").result()
    assert result["map"]["axes"] == ["heat", "rpm"]
    for axis, name, slack in (("x", "heat", 0.05), ("y", "rpm", 1)):
        means = [row[name] for row in result["clusters"]]
        assert result["map"][axis] == pytest.approx(means, abs=slack)


@pytest.mark.parametrize("k", [None, 2])
def test_a_projected_centre_lies_by_its_own_cluster(k):
    result = model("cluster").result(k)
    plane, ids = result["map"], [row["cluster"] for row in result["clusters"]]
    means, centres = (np.column_stack([part["x"], part["y"]]) for part in (plane, plane["centres"]))
    nearest = np.linalg.norm(centres[:, None] - means, axis=2).argmin(axis=1)
    assert len(centres) <= 256
    assert plane["shown"] == pytest.approx(1, abs=0.02)
    for place, cluster in zip(nearest, plane["centres"]["cluster"], strict=True):
        assert cluster in (None, ids[place])


def test_traits_name_what_sets_a_cluster_apart():
    table = view_of(model("cluster").result()).tables[0]
    traits = {round(row[4] / 20): set(row[3].split(", ")) for row in table.rows}
    assert traits[0] == {"high flow", "low heat", "low rpm"}
    assert traits[1] == {"high rpm", "low flow"}


def test_a_column_with_a_taken_name_keeps_its_scale():
    table = view_of(model("taken names").result()).tables[0]
    assert "high weight" in max(table.rows, key=lambda row: row[4])[3]


def test_accuracy_is_drawn_beside_its_baselines_and_drifts():
    result = model("classify").result()
    lines = {line.get_label(): line for line in main_chart("classify").lines}
    for label, key in (("model", "accuracy"), ("majority",) * 2, ("last label", "last_label")):
        assert list(lines[label].get_ydata()[1:]) == [row[key] for row in result["history"]]
    assert list(lines["drift"].get_xdata()) == [event["rows"] for event in result["events"]]


def test_bars_end_at_the_bounds():
    items = model("window").result(top=12)["items"]
    assert any(row["lower"] < row["upper"] for row in items)
    solid, pale = main_chart("window", top=12).collections
    for bars, bound in ((solid, "lower"), (pale, "upper")):
        assert [bar.vertices[:, 0].max() for bar in bars.get_paths()] == [r[bound] for r in items]


def test_the_error_curve_has_its_bound_and_the_chosen_k():
    found = model("sieve")
    curve, _, chosen, bound = main_chart("sieve").lines
    errors = found.curve["error"].to_pylist()
    assert list(curve.get_ydata()) == errors
    assert chosen.get_xydata().tolist() == [[found.k, errors[found.k - 1]]]
    assert set(bound.get_ydata()) == {0.01}


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.parametrize("name", [*JOBS, "no items", "hostile items", "hostile columns"])
def test_plot_gives_a_figure_and_changes_nothing(name):
    before, settings = model(name).result(), dict(mpl.rcParams)
    figure = model(name).plot()
    figure.savefig(BytesIO(), format="png", dpi=30)
    assert len(figure.axes) == max(len(view_of(before).charts()), 1)
    assert pyplot.gcf() is figure
    assert (model(name).result(), dict(mpl.rcParams)) == (before, settings)


@pytest.mark.parametrize("name", [*JOBS, *EMPTY])
def test_a_notebook_shows_pictures_or_at_least_tables(name, monkeypatch):
    assert ("<svg" in model(name)._repr_html_()) == (name in JOBS)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    shown = model(name)._repr_html_()
    assert "<svg" not in shown
    assert ("<table" in shown) == (".[report]" in shown) == (name in JOBS)
    with pytest.raises(tamis.TamisError, match=r"\[report\]"):
        model(name).plot()


def test_html_is_the_same_in_any_thread_and_under_any_settings():
    result = model("frequent").result()
    expected = to_html(result)
    with mpl.rc_context({"text.usetex": True, "font.size": 30}), ThreadPoolExecutor(3) as pool:
        assert list(pool.map(to_html, [result] * 3)) == [expected] * 3
    assert "style=" not in expected


def test_a_miner_with_no_answer_says_why():
    assert "k is too large" in to_html({"task": "cluster", "rows": 3, "fault": "k is too large"})


def test_long_tables_are_cut_and_say_so():
    assert "The first 500 of 1,000 rows" in to_html(model("long window").result(), charts=False)
    assert "The first 50 of 124 columns" in to_html(model("many columns").result(), charts=False)


@given(st.text(), st.integers(4, 60))
def test_shortened_text_fits_its_room(text, room):
    assert width(shorten(text, room)) <= room + 1e-9
    assert "\n" not in shorten(text, room)


def test_names_that_differ_only_in_the_middle_are_told_apart():
    names = [f"species number {number} of the long list" for number in (41, 45, 7)]
    assert tell_apart(names, 16) == ["…41…", "…45…", "…7…"]
