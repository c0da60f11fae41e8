"""The optimizer against a simulated device, so that a day takes a moment."""

import random
from itertools import groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tamis.agent.optimizer import Limits, Load, Resources, first_plan, next_plan

BOUNDED = Limits(2**20, cpu=0.25, error=0.05)
MINING, READING = 1e-4, 1e-6
CAPACITY = 0.25 / (MINING + READING)


def simulate(limits, rates, resources=lambda frame: Resources(), noise=0.0, waits=False):
    """Yield each frame's plan and load."""
    plan, backlog, chance = first_plan(limits, resources(0)), 0.0, random.Random(0)
    for frame, rate in enumerate(rates):
        mining = MINING * 0.6**plan.coarsened / plan.k * chance.uniform(1 - noise, 1 + noise)
        cost, share = mining + READING, mining / (mining + READING)
        handled = min(backlog + rate, plan.cpu / cost)
        backlog += rate - handled
        most_k = 1 + 60 * rate * (limits.error / 2) ** 2 if limits.error else 1
        cpu = handled * cost
        load = Load(rate * (not waits), handled, backlog, cpu, cpu / plan.cpu, share, share, most_k)
        plan = next_plan(plan, limits, resources(frame), load)
        yield plan, load


def steps(frames):
    """Return the kinds of change, in order."""
    words = [reason.split()[0] for plan, _ in frames for reason in plan.reasons]
    return [word for word, _ in groupby(words)]


@pytest.mark.parametrize("times", [3, 10, 30])
def test_it_settles_near_the_budget_within_ten_frames(times):
    frames = list(simulate(BOUNDED, [times * CAPACITY] * 200, noise=0.05))
    assert steps(frames) == ["coarsening", "sieving"]
    assert all(0.2 <= load.cpu <= 0.2501 and load.backlog < load.offered for _, load in frames[10:])
    assert sum(len(plan.reasons) for plan, _ in frames[20:]) <= 2


def test_it_goes_back_in_the_opposite_order():
    limits = Limits(2**20, cpu=0.25, error=0.002)
    frames = list(simulate(limits, [10 * CAPACITY] * 15 + [CAPACITY / 10] * 200))
    assert steps(frames[:15]) == ["coarsening", "sieving", "asking"]
    assert steps(frames[15:])[-2:] == ["no", "refining"]
    assert not frames[-1][0].is_degraded


def test_without_an_error_bound_it_never_sieves():
    frames = list(simulate(Limits(2**20, cpu=0.25), [10 * CAPACITY] * 20))
    assert {plan.k for plan, _ in frames} == {1}
    assert frames[-1][0].asks_for == "server"


def test_a_source_that_waits_and_a_short_burst_change_nothing():
    assert not steps(simulate(BOUNDED, [10 * CAPACITY] * 20, waits=True))
    assert not steps(simulate(BOUNDED, [5 * CAPACITY] + [CAPACITY / 2] * 30))


@pytest.mark.parametrize("times", [0.4, 0.7, 0.95, 1.05, 1.3, 1.7, 2.6])
def test_a_steady_stream_does_not_make_it_flap(times):
    frames = list(simulate(BOUNDED, [times * CAPACITY] * 3000, noise=0.15))
    assert sum(len(plan.reasons) for plan, _ in frames[100:]) <= 6


def test_regular_bursts_stop_it_from_resizing_each_time():
    frames = list(simulate(Limits(2**20, cpu=0.25), ([1.5 * CAPACITY] * 6 + [10] * 14) * 50))
    assert sum("refining" in reason for plan, _ in frames for reason in plan.reasons) <= 4


def test_it_finds_the_highest_rate_that_the_device_can_hold():
    plan, _ = list(simulate(BOUNDED, [CAPACITY / 2] * 3))[-1]
    assert plan.capacity == pytest.approx(CAPACITY)


def test_a_day_of_battery():
    def resources(frame):
        level = 1 - frame / 9000 + 0.01 * (frame % 2)  # a reading that wavers
        return Resources(battery=level, plugged=frame > 8000)

    frames = list(simulate(Limits(2**16, battery=0.2), [10] * 8640, resources))
    states = [
        key for key, _ in groupby((plan.power, plan.cpu, plan.asks_for) for plan, _ in frames)
    ]
    normal = ("normal", 1, None)
    assert states == [normal, ("low", 0.5, None), ("floor", 0.1, "device"), normal]


def test_memory_follows_the_device_at_once_and_ignores_wavering():
    def resources(frame):
        return Resources(memory=2**18 - 999 * (frame % 3) if 5 <= frame < 50 else 2**30)

    sizes = [plan.memory for plan, _ in simulate(BOUNDED, [10] * 60, resources)]
    assert sizes[5] <= 2**18
    assert [size for size, _ in groupby(sizes)] == [2**20, sizes[5], 2**20]


@given(st.lists(st.floats(0, 1e6), max_size=60), st.sampled_from([None, 0.001, 0.05]))
def test_no_plan_breaks_a_limit_or_changes_without_a_reason(rates, error):
    before = first_plan(limits := Limits(2**16, cpu=0.25, error=error), Resources())
    for plan, load in simulate(limits, rates):
        assert 1 <= plan.k <= load.most_k
        assert plan.memory <= limits.memory and plan.cpu <= limits.cpu
        changed = any(
            getattr(plan, n) != getattr(before, n) for n in ("k", "coarsened", "asks_for")
        )
        assert changed == bool(plan.reasons)
        before = plan
