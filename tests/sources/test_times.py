from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from tamis import InputError
from tamis.columns.times import NO_TIME, looks_like_time, text_nanos, to_nanos
from tamis.sieving.clock import Clock
from tamis.sources import Needs, streams
from tests.sources.conftest import gather

TIMED = Needs(times=["t"])
FORMS = {
    "%Y-%m-%dT%H:%M:%S": None,
    "%Y-%m-%d %H:%M:%S.%fZ": None,
    "%Y/%m/%d %H:%M:%S UTC": None,
    "%Y%m%dT%H%M%SZ": None,
    "%Y%m%d%H%M%S": None,
    "%d %b %Y %H:%M:%S": None,
    "%B %d %Y %I:%M:%S %p": None,
    "%d/%b/%Y:%H:%M:%S +0000": None,
    "%a %b %d %H:%M:%S %Y": None,
    "%d/%m/%Y %H:%M:%S": "dmy",
    "%d.%m.%Y %H:%M:%S": "dmy",
    "%d/%m/%y %H:%M:%S": "dmy",
    "%m/%d/%Y %I:%M:%S %p": "mdy",
}


def nanos(moment):
    return (moment.replace(tzinfo=None) - datetime(1970, 1, 1)) // timedelta(microseconds=1) * 1000


def table(cells):
    return "t,v\n" + "".join(f"{cell},1\n" for cell in cells)


@given(st.lists(st.datetimes(datetime(1969, 1, 1), datetime(2068, 1, 1)), max_size=5))
def test_dates_agree_with_strftime(moments):
    moments = [moment.replace(microsecond=0) for moment in moments]
    for form, order in FORMS.items():
        texts = pa.array(["oops", None, *(moment.strftime(form) for moment in moments)])
        assert text_nanos(texts, order).tolist() == [NO_TIME] * 2 + list(map(nanos, moments))


@pytest.mark.parametrize("form", FORMS)
def test_the_order_is_found_however_late_it_shows(load, form):
    moments = [datetime(2024, 2, 1) + timedelta(seconds=25 * step) for step in range(45_000)]
    result = load(table(moment.strftime(form) for moment in moments), TIMED)
    assert to_nanos(result.table["t"]).tolist() == list(map(nanos, moments))


def test_ambiguous_dates_name_the_option(load):
    text = table(["01/02/03", "02/02/03"])
    with pytest.raises(InputError, match=r"'01/02/03' in column 't' is ambiguous.*--date-order"):
        load(text, TIMED)
    for order, day in {"dmy": (2003, 2, 1), "mdy": (2003, 1, 2), "ymd": (2001, 2, 3)}.items():
        assert load(text, TIMED, date_order=order).columns["t"][0] == datetime(*day, tzinfo=UTC)
    assert load(text).columns["t"] == ["01/02/03", "02/02/03"]


def test_one_slip_does_not_turn_the_order(load):
    days = [f"{day:02}/03/2024" for day in range(1, 29) for _ in range(50)]
    result = load(table(["03/25/2024", *days]), TIMED)
    assert (result.columns["t"][0].month, result.lines) == (3, [2])


def test_rows_without_a_time_are_rejected(load):
    cells = ["2024-01-31", "", "soon", "2024-02-30", "2024-02-01T05:30:00+05:30", " 2024-02-02 "]
    result = load(table(cells), TIMED)
    assert [moment.day for moment in result.columns["t"]] == [31, 1, 2]
    assert result.lines == [3, 4, 5]
    with pytest.raises(InputError, match="holds 'red', not dates or numbers"):
        load(table(["red", "green", "blue"]), TIMED)


def test_numbers_stay_numbers_unless_their_unit_is_given(load):
    assert load(table([0.5, 1]), TIMED).columns["t"] == [0.5, 1]
    assert load(table([1500]), TIMED, time_unit="ms").columns["t"][0].timestamp() == 1.5
    serial = table([45322.0006944444])
    with pytest.raises(InputError, match="give --time-unit excel or"):
        load(serial, TIMED)
    assert load(serial, Needs(times=["t"], plain_times=True)).columns["t"] == [45322.0006944444]
    assert load(serial, TIMED, time_unit="excel").columns["t"] == [
        datetime(2024, 1, 31, 0, 1, tzinfo=UTC)
    ]


def test_every_way_to_give_a_time():
    moment = datetime(2024, 1, 31)
    seconds = nanos(moment) // 10**9
    for values in (
        [moment, None],
        [date(2024, 1, 31), None],
        np.array(["2024-01-31", "NaT"], "datetime64[s]"),
        np.array(["2024-01-31", "NaT"], "datetime64[D]"),
        pa.array([moment, None], pa.timestamp("ms", "Asia/Tokyo")),
        ["2024-01-31", None],
        ["31/01/2024", "oops"],
        [str(seconds), ""],
        np.array([seconds, np.nan]),
        *([seconds * scale, None] for scale in (1, 10**3, 10**6, 10**9)),
    ):
        assert to_nanos(values).tolist() == [nanos(moment), NO_TIME]
    assert to_nanos([seconds + 0.001])[0] == nanos(moment) + 10**6
    assert to_nanos([datetime(9999, 1, 1)])[0] == NO_TIME
    assert len(to_nanos([])) == 0
    with pytest.raises(InputError, match="day-first or month-first"):
        to_nanos(["01/02/2024"])


def test_what_looks_like_a_time():
    assert all(map(looks_like_time, ["2024-01-31", "1/2/2024", "01.02.03", "10:15", "2024-01"]))
    assert not any(map(looks_like_time, ["", "May", "1.2.3", "10.0.0.1", "20240131", "3/4"]))


def stamps(found, name="t"):
    return [f"{time:%Y-%m-%d %H:%M:%S.%f}".removesuffix(".000000") for time in found.columns[name]]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("d,c\n14/03/2024,1:05 pm\n", "d,c"),
        ("c,d\n13:05:00,20240314\n", "d"),
        ("Date;Time\n14/03/2024;13.05.00\n", "time"),
        ("y,m,d,h,n\n2024,3,14,13,5\n", "y,m,d,h,n"),
        ('{"d": "2024-03-14", "h": 13, "n": 5}\n', "d,h,n"),
    ],
)
def test_a_time_in_several_columns(load, text, name):
    assert stamps(load(text, Needs(times=[name])), name) == ["2024-03-14 13:05:00"]


def test_a_date_with_its_hour_is_no_count_of_seconds(load):
    text = "t\n" + "".join(f"20240314{hour:02}\n" for hour in range(24))
    assert stamps(load(text, Needs(times=["t"])))[13] == "2024-03-14 13:00:00"


def test_a_date_and_a_clock_in_parquet(tmp_path):
    moment = datetime(2024, 3, 14, 13, 5)
    parquet.write_table(pa.table({"d": [moment.date()], "c": [moment.time()]}), tmp_path / "a")
    found = gather(tmp_path / "a", Needs(columns=[], times=["d"]))
    assert stamps(found, "d") == ["2024-03-14 13:05:00"]


def test_a_format_reads_any_other_form(load):
    needs = Needs(times=["t"])
    text = "t;n\n29|02|24 13h05:01,25;1\n30|02|24 13h05:01,5;1\n01|03|24 00h00:00,0;1\n"
    found = load(text, needs, time_format="%d|%m|%y %Hh%M:%S,%f", delimiter=";")
    assert stamps(found) == ["2024-02-29 13:05:01.250000", "2024-03-01 00:00:00"]
    assert "does not fit the time format" in found.rejects[0].reason
    assert stamps(load("t\n2024074\n", needs, time_format="%Y%j")) == ["2024-03-14 00:00:00"]
    arff = "@relation r\n@attribute t date \"dd/MM/yy'T'HH\"\n@data\n01/02/03T04\n"
    assert stamps(load(arff, needs)) == ["2003-02-01 04:00:00"]
    with pytest.raises(InputError, match="as for strptime"):
        load(text, needs, time_format="dd.MM.yyyy")


def test_zones_by_their_abbreviations(load):
    needs, text = Needs(times=["t"]), "t\n" + "2024-03-14 12:00:00 {0}\n" * 3
    assert stamps(load(text.format("CET"), needs))[0] == "2024-03-14 11:00:00"
    assert stamps(load(text.format("IST"), needs, timezone="Asia/Kolkata"))[0].endswith("06:30:00")
    with pytest.raises(InputError, match=r"zone IST.*--timezone"):
        load(text.format("IST"), needs)


@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M"])
@pytest.mark.parametrize(("minutes", "devices"), [(1, 1), (15, 3), (30, 1), (60, 1), (-10, 1)])
@pytest.mark.parametrize("start", ["2024-03-31", "2024-10-27"])
def test_local_times_go_on_through_a_change_of_the_clocks(
    load, monkeypatch, form, minutes, devices, start
):
    monkeypatch.setattr(streams, "CHUNK_BYTES", 200)
    steps = range(-300, 300, abs(minutes))[:: 1 if minutes > 0 else -1]
    midnight = datetime.fromisoformat(start).replace(tzinfo=UTC)
    times = [midnight + timedelta(minutes=step) for step in steps for _ in range(devices)]
    text = "".join(f"{time.astimezone(ZoneInfo('Europe/Berlin')):{form}},1\n" for time in times)
    assert load("t,n\n" + text, Needs(times=["t"]), timezone="Europe/Berlin").columns["t"] == times


def test_a_time_with_a_zone_keeps_it(load):
    found = load("t\n2024-01-31 10:00Z\n2024-01-31 10:00\n", Needs(times=["t"]), timezone="+02:00")
    assert stamps(found) == ["2024-01-31 10:00:00", "2024-01-31 08:00:00"]


def test_a_year_that_int96_holds_and_nanoseconds_do_not(tmp_path):
    table = pa.table({"t": [datetime(2024, 1, 1), datetime(9999, 12, 31)]})
    parquet.write_table(table, tmp_path / "a", use_deprecated_int96_timestamps=True)
    assert gather(tmp_path / "a", Needs(times=["t"])).lines == [2]


@pytest.mark.parametrize(("step", "period"), [("1mo", "M"), ("3mo", "Q"), ("1y", "Y"), ("1d", "D")])
def test_steps_follow_the_calendar_of_their_zone(step, period):
    times = pd.date_range("2023-01-01", "2025-01-01", freq="5h", tz="America/New_York")
    clock = Clock.of("t", step, "America/New_York")
    steps = clock.runs(pa.table({"t": times})).steps
    expected = times.tz_localize(None).to_period(period).unique().start_time.tz_localize(times.tz)
    assert clock.starts(steps).to_pylist() == list(expected)
    assert clock.describe(int(steps[0])) == "2023-01-01 00:00:00-05:00"
    assert clock.step_at("2023-01-01") == steps[0]
