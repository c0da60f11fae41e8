"""The detector on a device."""

import numpy as np

from tamis.columns import raw
from tamis.columns.encoding import Features
from tamis.core.buffer import Buffer, view
from tamis.jit import helper
from tamis.miners.detect.model import Detector
from tamis.miners.detect.state import ALERT, ALERTS_AT, LEARN, STATE, STATE_AT, WATCH
from tamis.miners.detect.watching import watch_row
from tamis.miners.features.device import Function, Given, Numbers, Out, Program

_WATCH = (
    "Judge the stream's next row, and then learn it unless it is part of a fault. Return its "
    "score s: about one normal row in 10^s is as unusual."
)
_WATCH_AT = "Like watch, and also judge the row by its hour. The seconds count from 1970."
_BLAMED = "Return the cause of the latest alert, as one of the causes above, or -1."


def program(miner: Detector) -> Program:
    """Return its C functions. One that settles after a time must be given times."""
    encoding, settle = miner._settled().encoding, miner.settings.settle
    plan = encoding.plan
    coded = plan["kind"] == raw.CODE
    plan["kind"][coded], plan["feature"][coded] = (
        raw.SLOT,
        encoding.numbers + np.arange(coded.sum()),
    )
    functions = [
        Function("watch", _WATCH, watch, "float"),
        Function("watch_at", _WATCH_AT, watch_at, "float", Given("double", "seconds")),
        Function("learn", "Learn a row as normal.", learn),
        Function("alarm", "Return 1 while an alert is open.", alarm, "int", takes_row=False),
        Function("blamed", _BLAMED, blamed, "int", takes_row=False),
    ]
    if settle and settle.timed:
        functions[:2] = [functions[1]._replace(about=f"{_WATCH} The seconds count from 1970.")]
    return Program(functions, {"cause": encoding.features}, plan)


@helper
def watch(buffer: Buffer, features: Features, numbers: Numbers, out: Out) -> float:
    """Judge a row that has no time."""
    return _run(buffer, features, np.nan, WATCH)


@helper
def watch_at(buffer: Buffer, features: Features, numbers: Numbers, out: Out) -> float:
    """Judge a row at the time that is given."""
    return _run(buffer, features, numbers[0, 0], WATCH)


@helper
def learn(buffer: Buffer, features: Features, numbers: Numbers, out: Out) -> float:
    """Learn a row as normal."""
    return _run(buffer, features, np.nan, LEARN)


@helper
def alarm(buffer: Buffer, features: Features, numbers: Numbers, out: Out) -> float:
    """Tell whether an alert is open."""
    return float(view(buffer, STATE_AT, STATE, 1)[0]["open"])


@helper
def blamed(buffer: Buffer, features: Features, numbers: Numbers, out: Out) -> float:
    """Return the feature that the latest alert blames most."""
    raised, alerts = (
        view(buffer, STATE_AT, STATE, 1)[0]["raised"],
        view(buffer, ALERTS_AT, ALERT, 1),
    )
    alert, found, strongest = alerts[(raised - 1) % len(alerts)], -1.0, 0.0
    for place in range(len(alert["strength"]) if raised else 0):
        if alert["strength"][place] > strongest:
            found, strongest = float(alert["column"][place]), alert["strength"][place]
    return found


@helper
def _run(buffer: Buffer, features: Features, seconds: float, mode: int) -> float:
    return float(watch_row(buffer, features[0], seconds, mode))
