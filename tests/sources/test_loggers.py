import pytest

from tamis.sources import Needs, streams
from tests.agent.rig import write_job
from tests.sources.loggers import DAMP, HEAT, LAYOUTS, TIMES, rows


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_readings(load, monkeypatch, layout):
    found = load(LAYOUTS[layout])
    assert (found.columns["heat"], found.columns["damp"], found.rejects) == (HEAT, DAMP, [])
    monkeypatch.setattr(streams, "CHUNK_BYTES", 50)
    found = load(LAYOUTS[layout], Needs(columns=[], verbatim=["heat"], times=["time"]))
    assert (found.columns["time"], len(set(found.columns["heat"])), found.rejects) == (TIMES, 7, [])


@pytest.mark.parametrize("layout", list(LAYOUTS)[::3])
def test_a_file_a_pipe_and_an_agent_agree(saved, pipe, run, tmp_path, layout):
    options = {"item": "damp", "time": "time", "window": "1h"}
    flags = [text for name, value in options.items() for text in (f"--{name}", value)]
    from_file = run("frequent", saved(LAYOUTS[layout]), *flags, "--json").json()
    assert (from_file["rows"], from_file["rejected"]) == (40, 0)
    pipe.write(LAYOUTS[layout].encode())
    pipe.close()
    assert run("frequent", "-", *flags, "--json").json() == from_file
    job = write_job(tmp_path, source={"file": "data.csv"}, mine=[{"task": "frequent"} | options])
    (mined,) = run("agent", job, "--json").json()["miners"]
    assert (mined["items"], mined["account"]) == (from_file["items"], from_file["account"])


def test_a_preamble_of_any_width_above_rows_without_names(load):
    top = "PLACE,Lowtown,50.0\nDESIGN," + "Hot,7/13," * 9 + "\nPERIODS,1,Data,Sunday\n"
    found = load(top + rows("2001,{n},?9?9,{a},{b},0"))
    assert (found.columns["x3"], found.rejects) == (HEAT, [])
    assert "3 lines above the table" in found.notes


def test_a_first_row_with_bad_cells_is_no_annotation(load):
    assert load("site,a,b\nX,ERR,ERR\n" + rows("X,{a},{b}")).lines == [2]
    assert load("n,a,b\n7,ERR,ERR\n" + rows("{n},{a},{b}")).lines == [2]
    assert len(load("site,a,b\nY,NA,NA\n" + rows("X,{a},{b}")).table) == 41


def test_a_cut_row_is_not_filled_in(load):
    assert load("n,a,b\n" + rows("{n},{a},{b}") + "40,2\n").lines == [42]
    assert load("n,a,b,note\n" + rows("{n},{a},{b}") + "40,2\n").lines == [42]
