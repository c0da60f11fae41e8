from datetime import UTC, date, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tamis import InputError
from tamis.columns.times import NO_TIME, looks_like_time, text_nanos, to_nanos
from tamis.sources import Needs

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
