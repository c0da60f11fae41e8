"""The schedule of commits, against a model of a broker and on a clock of its own."""

import numpy as np
import pytest

from tamis.agent.feeds.commits import CommitSchedule

ROUND_TRIP = 0.002


def play(published, window):
    """Return the number of commits, and how long each message waited in the broker."""
    schedule, commits, waiting, free_at, delays = CommitSchedule(), 0, 0, 0.0, []
    for moment in published:
        while waiting == window or schedule.due <= max(moment, free_at):
            now = schedule.due
            schedule.committed(now)
            free_at = now + ROUND_TRIP if waiting == window else free_at
            commits, waiting = commits + 1, 0
        waiting, now = waiting + 1, max(moment, free_at)
        schedule.received(now, waiting)
        delays.append(now - moment)
    return commits, np.array(delays)


def arrivals(rate, seconds, regular):
    gaps = np.random.default_rng(0).exponential(1 / rate, int(rate * seconds))
    return np.cumsum(np.full(len(gaps), 1 / rate) if regular else gaps).tolist()


@pytest.mark.parametrize("regular", [True, False])
@pytest.mark.parametrize("rate", [0.2, 1, 30, 100])
def test_a_wide_window_gets_few_commits(rate, regular):
    commits, delays = play(arrivals(rate, 3600 / max(rate / 10, 1), regular), window=1000)
    assert commits < 1.3 * max(len(delays) / 20, 3600 / 20) and not delays.any()


@pytest.mark.parametrize("window", [1, 2, 5, 9, 19])
def test_a_narrow_window_runs_at_the_speed_of_its_round_trips(window):
    _, delays = play([100.0] * 10_000, window)
    assert delays[-1] < 1.1 * ROUND_TRIP * 10_000 / window + 0.2


@pytest.mark.parametrize("regular", [True, False])
def test_a_narrow_window_does_not_hold_a_slow_stream_back(regular):
    _, delays = play(arrivals(1, 3600, regular), window=1)
    assert delays.mean() < 1
