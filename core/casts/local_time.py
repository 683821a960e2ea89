"""Offsets of a time zone from UTC, for many moments at once."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta, tzinfo

import numpy as np

DAY = 86_400
FIRST_SECOND = -62_135_596_800  # Of the year 1.
LAST_SECOND = 253_402_300_799  # Of the year 9999.
_EPOCH = datetime(1970, 1, 1)


def offsets_at_local(seconds: np.ndarray, zone: tzinfo) -> np.ndarray:
    """As in Java, a wall-clock time that is repeated or skipped takes the earlier offset."""
    return _offsets(seconds, zone, zone.utcoffset)


def offsets_at_utc(seconds: np.ndarray, zone: tzinfo) -> np.ndarray:
    return _offsets(seconds, zone, lambda at: at.replace(tzinfo=UTC).astimezone(zone).utcoffset())


def _offsets(
    seconds: np.ndarray, zone: tzinfo, look_up: Callable[[datetime], timedelta | None]
) -> np.ndarray:
    if (fixed := zone.utcoffset(None)) is not None:
        return np.full(len(seconds), int(fixed.total_seconds()))

    def each(moments: np.ndarray) -> np.ndarray:
        safe = moments.clip(FIRST_SECOND + DAY, LAST_SECOND - DAY).tolist()
        found = [look_up(_EPOCH + timedelta(seconds=moment)) for moment in safe]
        return np.array(found, "timedelta64[s]").astype(np.int64)

    # Only on a day when the clocks change does each moment need a look-up of its own.
    days, day_of = np.unique(seconds // DAY, return_inverse=True)
    at_start, at_end = each(days * DAY), each((days + 1) * DAY)
    offsets = at_start[day_of]
    changing = (at_start != at_end)[day_of]
    offsets[changing] = each(seconds[changing])
    return offsets
