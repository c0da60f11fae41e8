"""Each key has only its own columns and types, and no key's rows affect another's answers."""

import json

import numpy as np
import pandas as pd
import pytest

import tamis

DEVICES = {
    "shed": {"temp": 20, "hum": 50},
    "hall": {"co2": 400, "temp": 18},
    "plug": {f"watts{phase}": 100 for phase in range(6)},
}


def messages(count=2400):
    random, rows = np.random.default_rng(0), []
    for device in random.choice([*DEVICES, "door", "mute"], count).tolist():
        row = {name: random.normal(mean, 1) for name, mean in DEVICES.get(device, {}).items()}
        others = {"door": {"temp": str(random.choice(["hot", "cold"]))}, "mute": {"temp": None}}
        rows.append({"device": device, **row, **others.get(device, {})})
    return rows


def by_device(*batches):
    model = tamis.PerKey(tamis.Clusterer("16KiB"), "device")
    for batch in batches:
        model.update(batch)
    return model


@pytest.mark.parametrize("form", [list, pd.DataFrame])
def test_a_key_has_the_model_that_it_would_have_alone(form):
    rows = [row for row in messages() if form is list or row["device"] != "door"]
    model = by_device(form(rows[:700]), form(rows[700:]))
    answers = model.predict(form(rows))["outlier_score"].to_numpy()
    for device, columns in DEVICES.items():
        own = [row["device"] == device for row in rows]
        alone = by_device(form([row for row in rows if row["device"] == device]))
        assert model[device].roles == dict.fromkeys(columns, "number")
        expected = alone.predict(form(rows))["outlier_score"].to_numpy()[own]
        assert answers[own] == pytest.approx(expected, rel=1e-4)
    assert np.isnan(answers).tolist() == [row["device"] == "mute" for row in rows]
    assert model.result()["rows"] == len(rows)


@pytest.mark.parametrize("cell", [21.5, "on"])
def test_a_silent_device_gets_its_columns_when_it_speaks(cell):
    model = by_device([{"device": "a", "state": None}] * 300, [{"device": "a", "state": cell}] * 50)
    assert model.roles == {"state": "number" if cell == 21.5 else "category"}
    assert model["a"].clusters()["state"].to_pylist() == [cell]


def test_keys_of_any_columns_can_be_merged_into_the_others():
    model = by_device(messages())
    model.resize("24KiB")
    assert (model.rows, len(model.keys()) < 5) == (2400, True)


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_the_command_types_a_column_for_each_key(run, suffix, tmp_path):
    table, path, saved = pd.DataFrame(messages()), tmp_path / f"in.{suffix}", tmp_path / "model"
    lines = "\n".join(map(json.dumps, messages()))
    path.write_text(table.to_csv(index=False) if suffix == "csv" else lines)
    for options in (["--by", "device", "--save", saved], ["--resume", saved]):
        result = run("cluster", path, *options, "--json").json()
        roles = {found["key"]: found["roles"] for found in result["keys"]}
        assert (result["rejected"], roles["door"]) == (0, {"temp": "category"})
        assert roles["shed"] == {"temp": "number", "hum": "number"}
    assert len(run("predict", saved, path).out.splitlines()) >= 2400


def test_the_keys_of_other_devices_take_no_room(run, tmp_path):
    random, path = np.random.default_rng(0), tmp_path / "in.jsonl"
    fields = [[f"a_field_of_device_{key}_{at}" for at in range(20)] for key in range(45)]
    rows = [
        {"device": key, **dict(zip(fields[key], random.normal(size=20), strict=True))}
        for key in [*range(45)] * 20
    ]
    path.write_text("\n".join(map(json.dumps, rows)))
    result = run("cluster", path, "--by", "device", "--memory", "1MiB", "--json").json()
    assert {found["key"]: {*found["roles"]} for found in result["keys"]} == {
        str(key): {*names} for key, names in enumerate(fields)
    }
