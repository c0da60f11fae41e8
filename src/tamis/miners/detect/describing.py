"""Alerts as plain values, in the columns' own names and units."""

import math
from datetime import UTC, datetime, timedelta
from typing import Any

import pyarrow as pa

from tamis.columns.categories import OTHER_NAME
from tamis.columns.encoding import Encoding
from tamis.core.task import Event
from tamis.core.wording import counted, format_column, plain
from tamis.miners.detect.state import STUCK, Status

KINDS = (
    "far", "shift", "jump", "shift", "relation", "noise", "hour", "shift", "relation", "shift",
    "hour", "stuck", "combination",
)  # fmt: skip
"""The word for each cause of blame."""
_PHRASES = {
    "far": "{column} is {seen}, usually {usual}",
    "shift": "{column} has shifted to {seen} from {usual}",
    "jump": "{column} jumped to {seen} from {usual}",
    "relation": "{column} is {seen} where the other columns imply {usual}",
    "noise": "{column} moves by {seen} a row, usually by {usual}",
    "hour": "{column} is {seen}, usually {usual} at this hour",
    "stuck": "{column} is stuck at {seen}",
    "combination": "{column} is {seen} where the most similar normal row has {usual}",
}
_EVENTS = {
    Status.OPEN: ("open", ""),
    Status.CLOSED: ("close", "Over after {}: "),
    Status.SETTLED: ("settle", "The new normal after {}: "),
    Status.DAILY: ("settle", "A daily cycle, and normal from now on: "),
    Status.ACCEPTED: ("close", "Accepted as normal after {}: "),
}
_TIME = pa.timestamp("us", "UTC")
_SEEN = ("seen", "usual")
_ALERT_TYPES = {
    "alert": pa.int64(),
    "start": pa.int64(),
    "end": pa.int64(),
    "peak": pa.float64(),
    "columns": pa.null(),
    "reason": pa.string(),
    "status": pa.string(),
    "message": pa.string(),
    "start_row": pa.int64(),
    "end_row": pa.int64(),
}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def describe(alert: Any, encoding: Encoding) -> Event:
    """Return an alert as the event that brought it to its present status."""
    serial, first, last, start, end, *blame, peak, places, causes, status = alert.item()
    seen, usual, strengths = (values.tolist() for values in blame)
    named = sorted(zip(strengths, places.tolist(), causes.tolist(), seen, usual, strict=True))
    columns = [_blamed(encoding, *one) for strength, *one in reversed(named) if strength > 0]
    event, prefix = _EVENTS[Status(status)]
    reason = "; ".join(map(phrase, columns)) or "the row is unlike those learnt"
    return {
        "event": event,
        "alert": serial,
        "status": Status(status).name.lower(),
        "start": iso_time(start) or first,
        "end": (iso_time(end) or last) if status else None,
        "start_row": first,
        "end_row": last if status else None,
        "peak": round(peak, 2),
        "reason": columns[0]["kind"] if columns else "combination",
        "columns": columns,
        "message": prefix.format(counted(last - first + 1, "row")) + reason,
    }


def with_closes(events: list[Event]) -> list[Event]:
    """Follow each settling with a close, so that a receiver need know only "open" and "close"."""
    return [
        event | {"event": name}
        for event in events
        for name in (("settle", "close") if event["event"] == "settle" else (event["event"],))
    ]


def alerts_table(alerts: list[Event]) -> pa.Table:
    """Return described alerts as a table."""
    timed = any(isinstance(alert["start"], str) for alert in alerts)
    texts = any(isinstance(one["seen"], str) for alert in alerts for one in alert["columns"])
    # A column of Arrow has one type, so a category's names go into fields of their own.
    blamed = {"column": pa.string(), "seen": pa.float64(), "usual": pa.float64()}
    blamed |= {"kind": pa.string()} | {f"{name}_name": pa.string() for name in _SEEN if texts}
    columns = {name: [alert[name] for alert in alerts] for name in _ALERT_TYPES}
    columns["columns"] = [list(map(_typed, named)) for named in columns["columns"]]
    types = _ALERT_TYPES | {"columns": pa.list_(pa.struct(blamed))}
    arrays = {}
    for name, values in columns.items():
        if timed and name in ("start", "end"):
            moments = [value if isinstance(value, str) else None for value in values]
            arrays[name] = pa.array(moments, pa.string()).cast(_TIME)
        else:
            arrays[name] = pa.array(values, types[name])
    return pa.table(arrays)


def phrase(blamed: dict[str, Any]) -> str:
    """Say what is wrong with a column."""
    seen, usual = format_column([blamed["seen"], blamed["usual"]])
    return _PHRASES[blamed["kind"]].format(column=plain(blamed["column"]), seen=seen, usual=usual)


def iso_time(seconds: float) -> str | None:
    """Write seconds since 1970 as ISO 8601 in UTC."""
    if not abs(seconds) < 1e10:
        return None
    return (_EPOCH + timedelta(seconds=seconds)).isoformat().replace("+00:00", "Z")


def _typed(blamed: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(blamed["seen"], str):
        return blamed
    return blamed | dict.fromkeys(_SEEN) | {f"{name}_name": blamed[name] for name in _SEEN}


def _blamed(encoding: Encoding, at: int, cause: int, seen: float, usual: float) -> dict[str, Any]:
    name = encoding.column_of(encoding.features[at])
    if encoding.features[at] == f"{name} (log)":
        seen, usual = (math.exp(min(value, 700)) for value in (seen, usual))
    else:
        name = encoding.features[at]
    values: list[Any] = [value if math.isfinite(value) else None for value in (seen, usual)]
    kind = KINDS[cause]
    if at >= encoding.numbers:
        names = dict(enumerate(encoding.categories[at - encoding.numbers].codes))
        values = [names.get(value, OTHER_NAME) for value in values]
        kind = kind if kind in ("combination", "stuck") else "far"
    elif cause != STUCK and None not in values and (gap := abs(seen - usual)) < math.inf and gap:
        # Digits far below the gap are those of float32.
        digits = 5 - math.floor(math.log10(gap))
        values = [round(seen, digits) + 0.0, round(usual, digits) + 0.0]  # which is never -0.0
    return {"column": name, "seen": values[0], "usual": values[1], "kind": kind}
