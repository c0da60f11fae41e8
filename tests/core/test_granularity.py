"""The controller, on a miner whose rate of new entries is a known power of its threshold."""

import numpy as np
import pytest

from tamis.core import granularity
from tamis.core.budget import allocate
from tamis.core.trace import read_trace

CAPACITY, INTERVAL = 4000, 800.0


class Simulation:
    def __init__(self, power, longest=INTERVAL):
        self.control, self.trace = allocate(granularity.control_shapes(8192)).values()
        granularity.start(self.control, 1.0, 1e-9, INTERVAL, longest)
        self.state, self.power, self.entries, self.now = self.control[0], power, 3000, 0.0

    def interval(self, data_rate, novelty=1.0):
        """Run one interval. Return the share of it that memory lasted, and the entries made."""
        state, began, length = self.state, self.now, self.state["interval"]
        while True:
            rate = data_rate * min(novelty * state["threshold"] ** -self.power, 1.0)
            spent = min(state["frame_end"] - self.now, (CAPACITY - self.entries) / rate)
            births = round(spent * rate)
            self.now += spent
            self.entries += births
            state["rows"] += round(spent * data_rate)
            state["births"] += births
            if granularity.end_frame(self.control, self.trace, self.entries, CAPACITY, self.now):
                granularity.next_interval(self.control, self.now, 2.0)
                made, self.entries = self.entries - 3000, 3000
                return (self.now - began) / length, made


@pytest.mark.parametrize("power", [1, 2, 10, 40])
def test_free_memory_lasts_the_interval_as_the_stream_changes(power):
    simulation, thresholds = Simulation(power), []
    for data_rate, novelty in [(10, 1), (1000, 1), (1000, 1e-3), (10, 50)]:
        for _ in range(16):
            lasted, made = simulation.interval(data_rate, novelty)
        assert lasted > 0.9
        assert made > 900
        thresholds.append(simulation.state["threshold"])
    assert np.sign(np.diff(thresholds)).tolist() == [1, -1, 1]


def test_an_adaptive_interval_grows_to_its_longest():
    simulation, lengths = Simulation(2, longest=5000.0), []
    for _ in range(4):
        simulation.interval(10)
        lengths.append(simulation.state["interval"])
    assert lengths == [1600, 3200, 5000, 5000]


def test_the_trace_thins_evenly_and_ends_at_the_newest_frame():
    simulation = Simulation(2)
    for _ in range(100):
        simulation.interval(10)
        rows = read_trace(simulation.control, simulation.trace)["rows"]
        assert rows[-1] == simulation.state["rows"]
    gaps = np.diff(rows[:-1])
    assert 4 <= len(rows) <= 8
    assert gaps.max() < 1.2 * gaps.min()
