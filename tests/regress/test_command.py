"""`tamis regress`, and what else takes its models."""

import numpy as np
import pandas as pd
import pytest

import tamis


@pytest.fixture
def houses(tmp_path):
    random = np.random.default_rng(0)
    town, rooms = random.choice(["Ayr", "Bath"], 1500), random.integers(1, 9, 1500)
    price = rooms * np.where(town == "Ayr", 10, 50) + random.normal(size=1500).round(2)
    frame = pd.DataFrame({"town": town, "rooms": rooms, "Price": price})
    frame.to_csv(tmp_path / "houses.csv", index=False)
    return frame, tmp_path / "houses.csv"


def test_the_command_is_the_library(run, houses, tmp_path):
    frame, path = houses
    done = run("regress", path, "--target", "price", "--json", "--out", tmp_path / "out.csv")
    expected = tamis.Regressor().test_then_train(frame, "Price")
    written = pd.read_csv(tmp_path / "out.csv")["prediction"]
    assert written.to_numpy() == pytest.approx(expected, nan_ok=True)
    assert done.json()["mae"] == pytest.approx(np.nanmean(abs(expected - frame["Price"])))
    shown = run("regress", path, "--target", "price", "--report", tmp_path / "page.html").out
    assert all(words in shown for words in ("baseline: mean", "baseline: last value", "rooms"))
    assert "Error over time" in (tmp_path / "page.html").read_text()


def test_empty_targets_are_predicted_and_text_is_rejected(run, houses):
    frame, path = houses
    frame["Price"] = frame["Price"].astype(object)
    frame.loc[[5, 900], "Price"], frame.loc[1000, "Price"] = None, "ask"
    frame.to_csv(path, index=False, sep=";")
    account = run("regress", path, "--target", "Price", "--json").json()["account"]
    assert (account["mined"], account["filtered"], account["rejected"]) == (1497, 2, 1)


def test_a_saved_model_predicts_with_intervals_and_goes_on(run, houses, tmp_path):
    frame, path = houses
    run("regress", path, "--target", "Price", "--save", model := tmp_path / "houses.tamis")
    frame.drop(columns="Price").to_csv(new := tmp_path / "new.csv", index=False)
    run("predict", model, new, "--out", out := tmp_path / "out.csv")
    found = pd.read_csv(out)
    assert abs(found["prediction"] - frame["Price"]).mean() < 1.2
    assert 0.85 < frame["Price"].between(found["lower"], found["upper"]).mean() < 0.97
    assert run("regress", path, "--resume", model, "--json").json()["rows"] == 3000
    assert "another target" in run("regress", path, "--resume", model, "--target", "rooms").err


def test_each_key_has_its_own_model(run, houses):
    result = run("regress", houses[1], "--target", "Price", "--by", "town", "--json").json()
    assert sorted(key["key"] for key in result["keys"]) == ["Ayr", "Bath"]
    assert result["mae"] == pytest.approx(np.mean([key["mae"] for key in result["keys"]]), rel=0.1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "--target"),
        (("--target", "cost"), "cost"),
        (("--target", "town"), "town"),
        (("--target", "Price", "--ignore", "price"), "is the target"),
    ],
)
def test_mistakes_are_named(run, houses, flags, message):
    done = run("regress", houses[1], *flags)
    assert done.status != 0
    assert message in done.err
