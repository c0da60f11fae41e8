"""An alert's life, and what an operator can do about it."""

import datetime

import numpy as np
import pytest

import tamis
from tamis.miners.features.held import pack
from tests.detect.streams import ROWS, STEPS, alerts_of, noise, watched


def shifted(*spans, size=6, seed=0):
    rows = noise(seed=seed)
    for start, stop in spans:
        rows[start:stop, 1] += size
    return rows


def lives(alerts):
    return [(alert["start_row"] // 100 * 100, alert["status"]) for alert in alerts]


@pytest.mark.parametrize("settle", [300, "5m"])
def test_a_state_that_lasts_becomes_normal_and_says_so(settle):
    rows, detector, events = shifted((1000, ROWS)), tamis.Detector(settle=settle), []
    rows[3000, 1] += 8
    alarm = detector.watch(rows, STEPS, events=events)["alarm"].to_numpy()
    assert [(event["event"], event["alert"]) for event in events] == [
        ("open", 1), ("settle", 1), ("close", 1), ("open", 2), ("close", 2),
    ]  # fmt: skip
    assert events[1]["end_row"] - events[1]["start_row"] in (299, 300)
    assert not alarm[1310:3000].any()
    assert events[3]["columns"][0]["usual"] == pytest.approx(6, abs=0.2)


def test_two_states_that_both_settle_are_both_normal():
    rows = shifted((800, 1600), (2400, 3200), size=40)
    assert lives(alerts_of(rows, settle=300)) == [(800, "settled"), (1600, "settled")]


def test_never_settling_freezes_the_baseline():
    rows = noise()
    rows[:, 0] += np.maximum(STEPS - 1000, 0) * 0.002
    frozen = tamis.Detector(settle="never")
    frozen.update(rows[:1000])
    before = frozen.score(rows[-50:])
    frozen.watch(rows[1000:])
    assert [alert["columns"][0]["column"] for alert in frozen.result()["open"]] == ["x0"]
    assert frozen.score(rows[-50:]) == pytest.approx(before)


def test_a_fault_that_comes_and_goes_is_one_alert():
    rows = noise()
    rows[2000 + np.cumsum([0, 5, 8, 15, 20, 30, 25, 40]), 0] = 12
    assert len(alerts_of(rows)) == 1


def test_accepting_an_open_alert_closes_it_and_keeps_the_old_normal():
    rows = shifted((1000, 1300), (2000, 2300))
    rows[3000, 0] = 9
    detector = watched(rows[:1100])
    (event,) = detector.accept()
    assert (event["event"], event["status"], detector.result()["open"]) == ("close", "accepted", [])
    detector.watch(rows[1100:])
    assert lives(detector.result()["alerts"]) == [(1000, "accepted"), (3000, "closed")]


@pytest.mark.parametrize("length", [1, 200])
def test_accepting_a_past_alert_silences_its_like_but_not_worse(length):
    rows = noise()
    for start, value in ((1000, 10), (2000, 10), (3000, 40)):
        rows[start : start + length, 1] = value + 0.5 * rows[start : start + length, 1] * (
            length > 1
        )
    detector = watched(rows[:1500])
    assert detector.accept(1) == []
    detector.watch(rows[1500:])
    assert lives(detector.result()["alerts"]) == [(1000, "accepted"), (3000, "closed")]


def test_accepting_needs_an_alert():
    with pytest.raises(tamis.InputError, match="no alert to accept"):
        watched(noise()).accept()
    with pytest.raises(tamis.InputError, match="no alert 7; it remembers 1 to 1"):
        watched(shifted((1000, 1100))).accept(7)


@pytest.mark.parametrize("taught", [60, 400])
def test_taught_rows_are_normal_and_the_next_are_judged(taught):
    rows, detector = noise(), tamis.Detector()
    rows[10:taught:7, 0] += 30
    detector.update(rows[:taught])
    detector = detector.copy()
    answers = detector.watch([[30, 0, 0, 0], [0, 30, 0, 0]])
    assert answers["alarm"].to_pylist() == [False, True]


def test_answers_and_events_do_not_hang_on_batches():
    rows, whole, parts, found = shifted((700, 800), (1500, ROWS))[:2700], [], [], []
    expected = tamis.Detector().watch(rows, events=whole)
    detector, single = tamis.Detector(), tamis.Detector()
    for part in np.array_split(rows, 37):
        detector.watch(part, events=parts)
    for row in rows:
        peeked = single.score_one(row, next_in_stream=True) if single.rows > 256 else None
        found.append(single.watch_one(row))
        assert peeked in (None, found[-1].score)
    assert parts == whole
    assert [verdict._asdict() for verdict in found] == expected.to_pylist()


def test_scores_do_not_hang_on_the_order_of_rows():
    detector, rows = watched(noise()), 3 * noise(rows=50, seed=1)
    assert detector.score(rows)[::-1].tolist() == detector.score(rows[::-1]).tolist()
    assert detector.score(np.full((1, 4), np.nan)).tolist() == [0]


def test_the_table_of_alerts_has_times_if_the_rows_did():
    times = (1_700_000_000 + STEPS).astype("datetime64[s]")
    first, last = watched(shifted((1000, 1100), (3900, ROWS), size=20), times).alerts().to_pylist()
    assert first["start"] == datetime.datetime.fromtimestamp(1_700_001_000, datetime.UTC)
    assert (last["end"], last["status"], last["start_row"]) == (None, "open", 3900)
    assert {"start", "end", "peak", "columns"} <= set(tamis.Detector().alerts().column_names)


@pytest.mark.parametrize("memory", ["5KiB", "1MiB"])
def test_an_open_alert_outlasts_a_resize(memory):
    rows = shifted((2000, 2400))
    detector = watched(rows[:2200])
    detector.resize(memory)
    detector.watch(rows[2200:])
    (alert,) = detector.result()["alerts"]
    assert 2400 <= alert["end"] < 2450


def test_a_merge_takes_both_normals_in_any_order_of_columns():
    cold, hot = tamis.Detector(), tamis.Detector()
    a, b = noise(2).T
    cold.update({"a": a, "b": b})
    hot.update({"b": b[::-1], "a": 3 * a + 100})
    probes = {"a": [0, 100, 0], "b": [0, 0, 9]}
    assert (cold.score(probes) > 5).tolist() == [False, True, True]
    cold.merge(hot)
    assert (cold.score(probes) > 5).tolist() == [False, False, True]


def test_a_merge_pools_the_hours_of_columns_with_other_origins():
    cycle, times = 5 * np.sin(STEPS * 2 * np.pi / 288), STEPS * 300
    rows, others = (1000 + cycle + 0.3 * noise(1, seed=seed)[:, 0] for seed in (0, 1))
    rows[3656:3680] += 8
    detector = watched({"x": rows[:3456]}, times[:3456])
    detector.merge(watched({"x": others[100:]}, times[100:]))
    detector.watch({"x": rows[3456:]}, times[3456:])
    (alert,) = detector.result()["alerts"]
    assert (alert["start"], alert["reason"]) == ("1970-01-13T16:40:00Z", "hour")


def test_a_late_column_is_watched_and_old_alerts_keep_their_names():
    rows = shifted((500, 600))
    rows[3000, 3] = 12
    detector = watched({"a": rows[:1000, 0], "b": rows[:1000, 1]})
    detector.watch([{"late": row[3], "a": row[0], "b": row[1]} for row in rows[1000:].tolist()])
    named = [alert["columns"][0]["column"] for alert in detector.result()["alerts"]]
    assert named == ["b", "late"]


def test_options_change_without_losing_what_was_learnt():
    detector = watched(noise())
    detector.adjust(sensitivity=1e-11, settle="never")
    assert not detector.watch_one([6.5, 0, 0, 0]).alarm
    assert detector.watch_one([12, 0, 0, 0]).alarm
    assert tamis.from_bytes(detector.to_bytes()).settings.settle is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sensitivity": 2}, "false alerts"),
        ({"sensitivity": "high"}, "false alerts"),
        ({"settle": 0}, "settle is a number of rows"),
        ({"settle": "soon"}, "not a duration"),
        ({"settle": "1h"}, "needs each row's time"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(tamis.InputError, match=message):
        watched(noise(rows=5), **options)


@pytest.mark.parametrize("extra", [[None, 1, 1], [None, 7], "watch"])
def test_a_snapshot_with_a_damaged_first_row_is_refused(extra):
    detector = watched(noise()[:1])
    ((cells, _),) = detector._first.rows()
    detector._first.data = pack((cells, extra))
    with pytest.raises(tamis.TamisError, match="inconsistent"):
        tamis.from_bytes(detector.to_bytes())
