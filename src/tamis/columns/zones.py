"""Times without a zone, as the clocks of one place show them."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tamis.columns.buffers import values_of
from tamis.columns.dates import NO_TIME, ZONE_MINUTES
from tamis.core.units import parse_zone

Nanos = NDArray[np.int64]


class LocalTime:
    """Converts between a zone's clocks and UTC.

    An hour that comes twice, as the clocks go back, is taken as the first. With `in_order`, the
    times are a stream's, and each is taken as the one that follows best on those before it.

    >>> wall = np.array(["2024-10-27T02:50", "2024-10-27T02:10"], "datetime64[ns]")
    >>> utc = LocalTime("Europe/Berlin", in_order=True).to_utc(wall.view(np.int64))
    >>> [str(time) for time in utc.view("datetime64[ns]").astype("datetime64[m]")]
    ['2024-10-27T00:50', '2024-10-27T01:10']
    """

    def __init__(self, zone: str, in_order: bool = False) -> None:
        self.zone, self._in_order = zone, in_order
        self.recent: list[int] = []
        """The stream's last three times, in UTC."""
        seasons = [
            datetime(datetime.now(UTC).year, month, 1, tzinfo=parse_zone(zone)) for month in (1, 7)
        ]
        self.minutes = ZONE_MINUTES | {
            str(day.tzname()): (day.utcoffset() or timedelta()) // timedelta(minutes=1)
            for day in seasons
        }
        """The offsets by abbreviation. The zone's own settle a shared one, such as IST."""

    def to_utc(self, wall: Nanos, zoned: NDArray[np.bool_] | None = None) -> Nanos:
        """Convert the times that are not `zoned`. A skipped one becomes the next there is."""
        local = wall != NO_TIME if zoned is None else (wall != NO_TIME) & ~zoned
        if not local.any():
            return wall
        stamps = pa.array(wall, pa.timestamp("ns"), mask=~local)
        times = np.where(local, self._assumed(stamps, "earliest"), wall)
        if self._in_order:
            self._follow(times, np.where(local, self._assumed(stamps, "latest"), wall))
        return times

    def to_wall(self, times: Nanos) -> Nanos:
        """Return what the clocks showed at these times."""
        stamps = pa.array(times, pa.timestamp("ns", self.zone), mask=times == NO_TIME)
        return values_of(pc.local_timestamp(stamps), np.int64, NO_TIME)

    def _assumed(self, stamps: pa.Array, twice: str) -> Nanos:
        times = pc.assume_timezone(stamps, self.zone, ambiguous=twice, nonexistent="latest")
        return values_of(times, np.int64, NO_TIME)

    def _follow(self, times: Nanos, later: Nanos) -> None:
        """Replace each time by its `later` reading, where that is nearer to what was due."""
        known = times != NO_TIME
        run, later = np.append(np.array(self.recent, np.int64), times[known]), later[known]
        start = len(self.recent)
        for place in (np.flatnonzero(run[start:] != later) + start).tolist():
            if before := run[max(place - 3, 0) : place].tolist():
                is_even = len(before) == 3 and before[2] - before[1] == before[1] - before[0]
                due = 2 * before[2] - before[1] if is_even else before[-1]
                second = int(later[place - start])
                if abs(second - due) <= abs(int(run[place]) - due):
                    run[place] = second
        times[known], self.recent[:] = run[start:], run[-3:].tolist()
