"""A gateway learns each pump's usual states in 256 KiB, restarts, and flags an odd reading."""

import tempfile
from pathlib import Path

import numpy as np

import tamis

random = np.random.default_rng(0)
SPEEDS = {"well": [0, 1450], "booster": [900, 2900], "drain": [0, 700, 1400]}


def readings(count):
    """Make up a batch. Each pump runs at a few speeds, and warms with its speed."""
    pumps = random.choice(list(SPEEDS), count)
    rpm = np.array([random.choice(SPEEDS[pump]) for pump in pumps]) + random.normal(0, 20, count)
    return {"pump": pumps, "rpm": rpm, "celsius": 20 + rpm / 60 + random.normal(0, 1, count)}


states = tamis.PerKey(tamis.Clusterer(), by="pump", memory="256KiB")
with tempfile.TemporaryDirectory() as folder:
    for _ in range(10):
        states.update(readings(2000))
        states.save(Path(folder, "states.tamis"))
    states = tamis.load(Path(folder, "states.tamis"))  # as after a power cut

for pump in SPEEDS:
    speeds = sorted(round(rpm / 50) * 50 for rpm in states[pump].clusters()["rpm"].to_pylist())
    print(f"{pump} runs at {speeds} rpm")

# The same reading is usual for one pump and odd for another.
latest = {"pump": ["booster", "well"], "rpm": [2900, 2900], "celsius": [68, 68]}
for pump, answer in zip(latest["pump"], states.predict(latest).to_pylist(), strict=True):
    print(f"2900 rpm is {'odd' if answer['outlier'] else 'usual'} for {pump}")
