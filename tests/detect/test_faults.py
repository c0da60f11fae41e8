"""Each kind of fault gives one alert that names it, and what is no fault gives none."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import tamis
from tests.detect.streams import ROWS, STEPS, alerts_of, blamed, noise, watched


@pytest.mark.parametrize("memory", ["4KiB", "64KiB"])
@pytest.mark.parametrize("size", [1.5, 4, 1000])
def test_a_shift_is_one_alert_for_as_long_as_it_lasts(size, memory):
    rows = 50 + noise(6)
    rows[2000:2400, 1] += size
    detector = tamis.Detector(memory)
    alarm = detector.watch(rows)["alarm"].to_numpy()
    (alert,) = detector.result()["alerts"]
    assert 2000 <= alert["start"] < 2030
    assert 2400 <= alert["end"] < 2480
    assert np.flatnonzero(alarm).tolist() == list(range(alert["start"], alert["end"] + 1))
    (column,) = alert["columns"]
    assert column["column"] == "x1"
    assert column["usual"] == pytest.approx(50, abs=0.3)
    assert column["seen"] == pytest.approx(50 + size, abs=min(size * 0.7, 3.5))


def test_a_far_row_is_never_learnt_however_often_it_comes():
    rows = noise()
    rows[1000::150, 2] = 9
    alerts = alerts_of(rows)
    assert [alert["start"] for alert in alerts] == list(range(1000, ROWS, 150))
    assert all(blamed(alert) == [("x2", "far")] for alert in alerts)
    assert alerts[-1]["columns"][0]["seen"] == 9


def test_a_rare_group_stays_unusual():
    rows = noise()
    rows[1000::100] = 4 + 0.3 * noise(rows=30, seed=1)
    assert [alert["start"] for alert in alerts_of(rows)] == list(range(1000, ROWS, 100))


def test_a_rare_group_is_blamed_with_its_columns_usual_values():
    rows = 10 + noise(8)
    rows[1000::100] = 13 + 0.3 * noise(8, rows=30, seed=1)
    columns = [one for alert in alerts_of(rows) for one in alert["columns"]]
    assert len(columns) == 90
    assert all(one["seen"] > 12.5 and abs(one["usual"] - 10) < 0.2 for one in columns)


def test_no_alert_calls_what_it_saw_usual():
    random = np.random.default_rng(0)
    names = {name: random.choice(["a", "b", None], ROWS, p=[0.9, 0.05, 0.05]) for name in "xyz"}
    events = []
    tamis.Detector(sensitivity=0.02).watch(names | {"load": noise(1)[:, 0]}, events=events)
    assert len(events) > 40
    for event in events:
        assert event["columns"]
        for one in event["columns"]:
            assert one["kind"] == "stuck" or one["usual"] not in (one["seen"], None, "(other)")


def test_a_column_with_bursts_gets_used_to_larger_ones():
    rows = noise(1)
    rows[[60, 150]] = 9
    rows[600::200], rows[3900] = 40, 400
    starts = [alert["start"] for alert in alerts_of(rows)]
    assert (starts[0], starts[-1]) == (600, 3900)
    assert len(starts) <= 5


def test_a_step_across_a_break_in_the_stream_is_no_jump():
    rows = noise(1).cumsum(axis=0)
    rows[3000:] += 12
    assert [alert["reason"] for alert in alerts_of(rows, STEPS * 60)] == ["jump"]
    assert alerts_of(rows, (STEPS + 150 * (STEPS >= 3000)) * 60) == []


def test_a_group_that_was_there_from_the_start_ranks_first():
    rows, odd = noise(8), np.random.default_rng(1).random(ROWS) < 0.05
    rows[odd] = 2.5 + 0.2 * rows[odd]
    detector = tamis.Detector()
    scores = detector.watch(rows)["score"].to_numpy()
    assert roc_auc_score(odd[256:], scores[256:]) > 0.98
    assert roc_auc_score(odd, detector.score(rows)) > 0.98


def test_a_broken_relation_says_what_the_others_imply():
    rows = noise()
    rows[:, 1] = 2 * rows[:, 0] + 0.1 * rows[:, 1]
    rows[3000, :2] = 1, -2
    (alert,) = alerts_of(rows)
    assert sorted(blamed(alert)) == [("x0", "relation"), ("x1", "relation")]
    usual = {one["column"]: one["usual"] for one in alert["columns"]}
    assert usual == pytest.approx({"x0": -1, "x1": 2}, abs=0.15)


def test_a_row_in_a_hole_is_found():
    angles = np.random.default_rng(1).random(ROWS) * 2 * np.pi
    rows = np.column_stack([np.cos(angles), np.sin(angles)]) + 0.03 * noise(2)
    rows[3000] = 0
    assert [(one["start"], one["reason"]) for one in alerts_of(rows)] == [(3000, "combination")]


@pytest.mark.parametrize("value", [0.0, 0.3])
def test_a_stuck_sensor(value):
    rows = noise()
    rows[2000:2300, 3] = value
    (alert,) = alerts_of(rows)
    assert alert["start"] < 2020
    assert alert["message"].endswith(f"x3 is stuck at {value:g}")


def test_a_sensor_that_turns_noisy():
    rows = noise()
    rows[2000:2300, 3] *= 3
    (alert,) = alerts_of(rows)
    assert alert["columns"][0]["column"] == "x3"
    assert alert["end"] >= 2300


def test_a_usual_value_at_an_unusual_hour():
    rows = 0.3 * noise(2)
    rows[:, 0] += 5 * np.sin(STEPS * 2 * np.pi / 288)
    night = slice(288 * 12 + 200, 288 * 12 + 230)
    rows[night, 0] += 8
    (alert,) = alerts_of(rows, STEPS * 300)
    assert (alert["start"], alert["reason"]) == ("1970-01-13T16:40:00Z", "hour")
    assert alert["end_row"] >= night.stop
    assert alert["columns"][0]["usual"] < -2


def test_a_calm_hour_is_judged_more_strictly_than_a_busy_one():
    busy = np.sin(STEPS * 2 * np.pi / 288) > 0
    rows = 0.5 * noise(1) * np.where(busy, 5, 1)[:, np.newaxis]
    rows[[288 * 12 + 70, 288 * 12 + 215]] = 7
    detector = tamis.Detector()
    detector.update(rows[:864], time=STEPS[:864] * 300)
    detector.watch(rows[864:], STEPS[864:] * 300)
    (alert,) = detector.result()["alerts"]
    assert (alert["start_row"], alert["reason"]) == (288 * 12 + 215, "hour")


@pytest.mark.parametrize("day", [4, 10])
def test_a_fault_in_the_first_weeks_has_no_echo(day):
    steps = np.arange(288 * 40)
    rows = 5 * np.sin(steps * 2 * np.pi / 288) + 0.3 * noise(1, len(steps))[:, 0]
    rows[288 * day + 200 : 288 * day + 240] += 30
    assert [one["start_row"] // 288 for one in alerts_of({"x": rows}, steps * 300)] == [day]


def test_a_new_name_and_a_run_of_a_rare_one():
    names = np.random.default_rng(0).choice(["ok", "idle", "retry"], ROWS, p=[0.7, 0.29, 0.01])
    names[2000], names[3000:3100] = "fire", "retry"
    detector = watched({"load": noise(1)[:, 0], "state": names})
    seen = [alert["columns"][0] for alert in detector.result()["alerts"]]
    assert [(one["column"], one["seen"], one["usual"]) for one in seen] == [
        ("state", "fire", "ok"),
        ("state", "retry", "ok"),
    ]
    assert detector.alerts()["columns"][0][0]["seen_name"].as_py() == "fire"


def test_an_alert_on_a_new_name_closes_soon_after_its_run():
    modes = np.where(abs(STEPS - 800) < 250, "run", "idle")
    (alert,) = alerts_of({"mode": modes, "celsius": noise(1)[:, 0]})
    assert alert["start"] == 551
    assert 1050 <= alert["end"] < 1080


def test_a_column_of_logarithms_is_blamed_in_its_own_units():
    sizes = 1000 * np.exp(0.3 * noise(1)[:, 0])
    sizes[3000] = 1e6
    (column,) = alerts_of({"size": sizes}, roles={"size": "log"})[0]["columns"]
    assert (column["column"], column["seen"]) == ("size", pytest.approx(1e6))


def test_a_wild_value_among_the_first_rows_does_not_blind_its_column():
    rows = noise()
    rows[[3, 2000], 0] = -9999, 8
    assert [alert["start"] for alert in alerts_of(rows)] == [2000]


@pytest.mark.parametrize(("offset", "unit"), [(1e9, 1), (0, 1e-25), (0, 1e25)])
def test_units_and_offsets_do_not_matter(offset, unit):
    rows = noise()
    rows[2000:2100, 1] += 5
    plain, moved = (alerts_of(each) for each in (rows, offset + unit * rows))
    assert [one["start"] for one in moved] == [one["start"] for one in plain] != []


def _stepped_with_flags_and_gaps(random, rows):
    cells = [random.normal(230, 1, rows).round(), random.normal(20, 0.03, rows).round(1)]
    cells = np.column_stack([*cells, *(random.random(rows) < share for share in (0.5, 0.005))])
    return np.where(random.random(cells.shape) < 0.05, np.nan, cells)


def _cycle(rows):
    return 10 * np.sin(np.arange(rows)[:, np.newaxis] * 2 * np.pi / 1440)


@pytest.mark.parametrize(
    ("make", "most"),
    [
        (lambda random, rows: random.normal(size=(rows, 6)), 2),
        (_stepped_with_flags_and_gaps, 2),
        (lambda random, rows: random.poisson([0.2, 3, 40], (rows, 3)), 2),
        (lambda random, rows: random.lognormal(size=(rows, 1)), 10),
        (lambda random, rows: random.normal(size=(rows, 2)).cumsum(axis=0), 2),
        (lambda random, rows: random.normal(size=(rows, 2)) + _cycle(rows), 2),
        (lambda random, rows: np.maximum(random.normal(0, 0.1, (rows, 1)) + _cycle(rows), 0), 2),
    ],
    ids=["normal", "stepped", "counts", "log-normal", "wander", "daily", "off at night"],
)
def test_false_alerts_in_100_000_rows(make, most):
    streams = (make(np.random.default_rng(seed), 50_000) for seed in (7, 8))
    assert sum(len(alerts_of(rows, np.arange(50_000) * 60)) for rows in streams) <= most


def test_a_fault_in_one_column_leaves_others_free_to_wander():
    rows = noise(3)
    rows[:, 0] += STEPS * 0.003
    rows[:, 1] += 0.1 * noise(1, seed=1)[:, 0].cumsum()
    rows[2000:2600, 2] += 5
    assert [blamed(alert) for alert in alerts_of(rows)] == [[("x2", "shift")]]


def test_a_machine_that_runs_each_day_is_known_from_the_second():
    rows = noise(2)
    rows[:, 0] += 20 * (abs(STEPS % 1440 - 750) < 250)
    starts = [alert["start_row"] for alert in alerts_of(rows[:2880], STEPS[:2880] * 60)]
    assert starts == [501]


MONTH = np.arange(30 * 1440)  # in minutes


def _timer_pump(random):
    running = abs(MONTH % 1440 - 800) < 250
    flow, amps = running * random.normal([[30], [11]], [[1], [0.3]], (2, len(MONTH)))
    return np.column_stack([flow, amps + random.normal(0, 0.01, len(MONTH))])


def _solar_panel(random):
    sun = np.sin(2 * np.pi * (MONTH / 1440 - 0.25)).clip(0)
    return (1000 * sun * random.uniform(0.7, 1, len(MONTH)))[:, np.newaxis]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("machine", [_timer_pump, _solar_panel])
def test_a_daily_cycle_that_starts_at_rest_is_learnt_and_then_watched(machine, seed):
    rows, fault = machine(np.random.default_rng(seed)), 20 * 1440 + 700
    rows[fault : fault + 60, 0] *= 1.6
    detector = tamis.Detector()
    alarm = detector.watch(rows, MONTH * 60)["alarm"].to_numpy()
    assert "daily" in [alert["status"] for alert in detector.result()["alerts"]]
    assert alarm[fault + 10 : fault + 60].all()
    assert alarm[5 * 1440 :].sum() < 200


def test_freezing_while_a_daily_cycle_is_learnt_leaves_no_column_unwatched():
    rows, detector, cut = _solar_panel(np.random.default_rng(0)), tamis.Detector(), 2 * 1440
    detector.watch(rows[:cut], MONTH[:cut] * 60)
    assert detector.result()["alerts"][-1]["status"] == "daily"
    detector.adjust(settle="never")
    assert detector.watch([[5000.0]], [cut * 60])["alarm"][0].as_py()


def test_a_long_fault_that_comes_at_all_hours_is_no_daily_cycle():
    rows = np.random.default_rng(0).normal(size=(10 * 1440, 2))
    starts = range(1000, len(rows) - 100, 180)
    for start in starts:
        rows[start : start + 40, 0] += 10
    detector = tamis.Detector()
    detector.watch(rows, MONTH[: len(rows)] * 60)
    assert detector.result()["alerts_raised"] == len(starts)


def test_weekends_that_outlast_settle_are_learnt():
    rate = (50 + 40 * np.sin(2 * np.pi * MONTH / 1440)) * np.where(MONTH // 1440 % 7 < 5, 1, 0.4)
    rows = np.random.default_rng(0).poisson(rate)[:, np.newaxis]
    alarm = tamis.Detector().watch(rows, MONTH * 60)["alarm"].to_numpy()
    assert alarm[5 * 1440 : 6 * 1440].mean() > 0.5
    assert alarm[14 * 1440 :].mean() < 0.02  # the hours around each change are still hard to judge


@pytest.mark.parametrize("every", [20, 100])
@pytest.mark.parametrize("related", [False, True])
def test_a_column_that_seldom_reports_breaks_no_relation(every, related):
    raised = 0
    for seed in range(4):
        rows = np.random.default_rng(seed).normal(size=(50_000, 3))
        rows[:, 0] += 5 * related * rows[:, 1]
        rows[np.arange(50_000) % every > 0, 0] = np.nan
        raised += len(alerts_of(rows))
    assert raised <= 4


@pytest.mark.parametrize("seed", range(4))
def test_an_accepted_run_of_a_machine_covers_its_later_runs(seed):
    rows = _timer_pump(np.random.default_rng(seed))[:20_000]
    rows = np.column_stack([rows, np.random.default_rng(9).normal(size=len(rows))])
    rows[2200:2250, 2] += 8  # a fault elsewhere, while the second run is being learnt
    detector = watched(rows[:1440])
    detector.accept(next(one["alert"] for one in detector.result()["alerts"] if one["peak"] > 20))
    alarm = detector.watch(rows[1440:])["alarm"].to_numpy()
    assert alarm[2200 - 1440 : 2250 - 1440].all()
    assert alarm[3000:].mean() < 0.01


@pytest.mark.parametrize("columns", [1, 3, 20])
@pytest.mark.parametrize("law", ["normal", "uniform", "lognormal"])
def test_a_score_means_the_same_on_every_stream(law, columns):
    rows = getattr(np.random.default_rng(0), law)(size=(12_000, columns))
    scores = tamis.Detector().watch(rows)["score"].to_numpy()[2000:]
    assert (scores > 1).mean() == pytest.approx(0.1, rel=0.2)
    assert (scores > 2).mean() == pytest.approx(0.01, rel=0.5)


def test_sensitivity_is_about_the_rate_of_false_alerts():
    rows = noise(rows=50_000)
    raised = [watched(rows, sensitivity=one).result()["alerts_raised"] for one in (1e-3, 1e-7)]
    assert 10 <= raised[0] <= 75
    assert raised[1] == 0
