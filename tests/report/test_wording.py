"""What terminals and pages say: of odd keys, of close numbers, and of what was asked."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tamis
from tamis.core.view import view_of
from tamis.core.wording import format_column
from tamis.pictures.markup import to_html
from tamis.sources.reader import Reader
from tests.report.results import counted, fed, model, sieved


@pytest.fixture
def source(tmp_path):
    rows = (f"{'ab'[row % 2]},{row % 7},{['idle', 'busy'][row % 3 > 0]}\n" for row in range(400))
    (path := tmp_path / "pumps.csv").write_text("site,heat,state\n" + "".join(rows))
    return path


@given(st.lists(st.integers(-(10**4), 10**4), max_size=20), st.sampled_from([0, 51.5, 1e6]))
def test_numbers_that_differ_are_written_differently(steps, offset):
    values = [offset + step * 1e-4 for step in steps]
    assert len(set(format_column(values))) == len(set(steps))


def test_close_means_and_names_alike_at_both_ends_are_told_apart(monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    lines = str(model("close means")).splitlines()[-3:]
    assert sorted(line.split()[-1] for line in lines) == ["51.5", "51.50001", "51.50002"]
    items = [f"{'a' * 200}{middle}{'b' * 200}" for middle in ("north", "south")]
    page = to_html(counted(items).result(), charts=False)
    assert ("north" in page, "south" in page) == (True, True)


@pytest.mark.parametrize("miner", [tamis.Clusterer, tamis.FrequentItems])
@pytest.mark.parametrize("keys", [3, 40])
def test_keys_that_differ_only_by_chance_are_not_called_unusual(miner, keys):
    random = np.random.default_rng(keys)
    rows = {"site": random.zipf(1.3, 3000) % keys, "x": random.poisson(20, 3000)}
    findings = view_of(fed(tamis.PerKey(miner(), "site"), rows).result()).findings
    assert findings[-1].startswith("No key's figures stand out")


def test_by_key_there_are_rules_and_the_window():
    text = str(model("rules by key"))
    assert "Window: the last 500 rows" in text
    assert "confidence" in text


def test_print_shows_the_commands_table(run, source, tmp_path):
    printed = run("frequent", source, "--item", "state", "--save", tmp_path / "model").out
    assert f"{tamis.load(tmp_path / 'model')}\n" == printed


def test_a_long_item_wraps_inside_one_table(monkeypatch):
    monkeypatch.setenv("COLUMNS", "72")
    text = str(counted(["x" * 200, "東" * 60, "y"]))
    assert (text.count("lower"), text.count("x"), text.count("東")) == (1, 200, 60)
    assert max(map(len, text.splitlines())) <= 72


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("frequent --item state --weight heat", "Each row is weighted by heat"),
        ("frequent --item state --share 0.9", "No item is above 90% of the total"),
        ("frequent --item state --half-life 50 --by site", "Counts halve every 50 rows"),
        ("cluster --half-life 50", "Weights halve every 50 rows"),
        ("sieve --query avg(heat) --window 8 -k 7 --error 0.01", "was given, and is past δ"),
    ],
)
def test_a_page_and_a_terminal_say_what_was_asked(run, source, tmp_path, words, said):
    command, *options = words.split()
    done = run(command, source, *options, "--report", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert (said in done.out, said in page) == (True, True)
    assert all(option in page.partition("<code>")[2].partition("</code>")[0] for option in options)


def test_one_key_of_a_model_is_named(run, source, tmp_path):
    run("frequent", source, "--item", "state", "--by", "site", "--save", tmp_path / "model")
    assert "Only the rows with site = b" in run("inspect", tmp_path / "model", "--key", "b").out


@pytest.mark.parametrize("words", ["frequent --item state", "sieve --query avg(heat)"])
def test_an_interrupted_run_says_so(run, source, monkeypatch, words):
    monkeypatch.setattr(Reader, "__exit__", lambda reader, *_: reader.interrupt())
    command, *options = words.split()
    assert "The run was interrupted" in run(command, source, *options).out


def test_the_verdict_on_a_sieve_is_over_all_hypotheses():
    found = model("hypotheses")
    shown, curves = view_of(found.result()), found.curves
    assert shown.findings == ["Within δ for both hypotheses; max(x) decided k"]
    for (k, *_, verdict), error in zip(
        shown.tables[1].rows, curves["max(x)"]["error"], strict=True
    ):
        assert verdict.startswith("past δ") == (error.as_py() > 0.02), k
    assert "leaves out" in str(sieved())
