"""Figures over time, in a bounded space: the older they are, the further apart.

Each step has a ring of slots that later points overwrite. So nothing is ever thinned by a job of
its own, and a clock that jumps either way cannot make a history grow.
"""

import sqlite3

import msgspec

from tamis.server.database import Statement

_SLOTS = {10: 60, 300: 144, 7200: 120, 172_800: 183}
"""By their step in seconds: ten minutes, half a day, ten days and a year."""
FINEST_STEP = min(_SLOTS)


class Point(msgspec.Struct):
    """Figures at a moment, which is in seconds since 1970."""

    at: float
    figures: dict[str, float]


def of_job(name: str) -> str:
    """Name the history of a fleet's results."""
    return f"job {name}"


def of_agent(id: str) -> str:
    """Name the history of an agent's health."""
    return f"agent {id}"


def adding(subject: str, point: Point, last: float | None) -> list[Statement]:
    """Return what stores a point. `last` is the time of the one before, if that is known."""
    figures = msgspec.json.encode(point.figures).decode()
    return [
        (
            "REPLACE INTO history VALUES (?, ?, ?, ?, ?)",
            [subject, step, int(point.at // step) % slots, point.at, figures],
        )
        for step, slots in _SLOTS.items()
        if last is None or step == FINEST_STEP or point.at // step != last // step
    ]


def forgetting(subject: str) -> Statement:
    """Return what deletes a history."""
    return "DELETE FROM history WHERE subject = ?", [subject]


def read(database: sqlite3.Connection, subject: str) -> list[Point]:
    """Return a history, the oldest point first."""
    query = "SELECT DISTINCT at, figures FROM history WHERE subject = ? ORDER BY at"
    return [Point(at, msgspec.json.decode(text)) for at, text in database.execute(query, [subject])]
