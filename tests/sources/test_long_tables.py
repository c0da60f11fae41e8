import json
import random

import pandas as pd
import pytest

from tamis import InputError
from tamis.sources import Needs, streams, time_order
from tests.agent.rig import write_job
from tests.sources.conftest import gather
from tests.sources.loggers import DAMP, HEAT, TIMES, rows

STAMP = "{t:%Y-%m-%dT%H:%M:%SZ}"
HOME = (
    "entity_id,state,last_changed\n"
    + rows("gate,on," + STAMP)
    + rows("heat,{a}," + STAMP)
    + rows("damp,{b}," + STAMP)
)
INFLUX = (
    "#datatype,string,long,dateTime,double,string,string\n,result,table,_time,_value,_field,host\n"
)


def influx(*hosts):
    series = [
        f",,0,{STAMP},{{{v}}},{f},{h}" for h in hosts for f, v in (("heat", "a"), ("damp", "b"))
    ]
    return INFLUX + "".join(map(rows, series))


def senml():
    records = []
    for time, heat, damp in zip(TIMES, HEAT, DAMP, strict=True):
        records += [{"bt": time.timestamp() - 5, "n": "heat", "t": 5, "u": "Cel", "v": heat}]
        records += [{"n": "damp", "t": 5, "v": damp}]
    return json.dumps(records)


@pytest.mark.parametrize(
    ("text", "pivot"),
    [
        (HOME, "entity_id"),
        (HOME, "last_changed,entity_id,state"),
        (influx("a"), "_field"),
        (senml(), "n"),
        (
            "When;Tag;Level\n" + rows(f"{STAMP};heat;{{a}}\n{STAMP};damp;{{b}}").replace(".", ","),
            "tag",
        ),
    ],
    ids=["home", "named", "influx", "senml", "historian"],
)
def test_one_option_gives_a_column_for_each_name(load, pipe, text, pivot):
    found = load(text, name="data", pivot=pivot)
    assert next(iter(found.columns.values())) == TIMES
    assert (found.columns["heat"], found.columns["damp"], found.rejects) == (HEAT, DAMP, [])
    pipe.write(text.encode())
    pipe.close()
    assert gather("-", pivot=pivot).columns == found.columns


def test_shuffled_readings_with_gaps_pivot_as_in_pandas(load, monkeypatch):
    monkeypatch.setattr(streams, "CHUNK_BYTES", 500)
    monkeypatch.setattr(time_order, "_PIECE_ROWS", 7)
    draw = random.Random(1)
    long = [(1_700_000_000 + t, name, t + ord(name)) for t in range(400) for name in "abcd"]
    frame = pd.DataFrame(draw.sample(long, 1300), columns=["time", "name", "value"])
    wide = load(frame.to_csv(index=False), pivot="name").table.to_pandas()
    expected = frame.pivot(index="time", columns="name", values="value")
    assert wide[list("abcd")].fillna(-1).values.tolist() == expected.fillna(-1).values.tolist()


def test_a_state_holds_until_it_changes(load):
    changes = [("gate", "on", 0), ("gate", "off", 35), ("heat", 20, 10), ("heat", 21, 20)]
    changes += [("heat", "unavailable", 30), ("heat", 22, 40)]
    text = "".join(f"{name},{state},2024-03-14 00:{at:02}\n" for name, state, at in changes)
    found = load("entity_id,state,last_changed\n" + text, pivot="entity_id").columns
    assert found["gate"] == ["on", "on", "off", "off"]
    assert found["heat"] == [20, 21, None, 22]


def test_series_that_clash_are_told_apart_or_refused(load):
    with pytest.raises(InputError, match=r"several readings at one time.*'host'"):
        load(influx("a", "b"), pivot="_field")
    assert load(influx("a", "b"), pivot="host,_field").columns["b.damp"] == DAMP
    found = load(influx("a", "b"), Needs(verbatim=["host"]), pivot="_field").columns
    assert (found["host"], found["heat"][::2]) == (["a", "b"] * 40, HEAT)


def test_a_command_and_an_agent_agree(saved, run, tmp_path):
    result = run("frequent", saved(HOME), "--pivot", "entity_id", "--item", "damp", "--json").json()
    source = {"file": "data.csv", "pivot": "entity_id"}
    job = write_job(tmp_path, source=source, mine=[{"task": "frequent", "item": "damp"}])
    assert run("agent", job, "--json").json()["miners"][0]["items"] == result["items"]
    assert [item["count"] for item in result["items"]] == [14, 13, 13]
