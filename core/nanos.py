"""Python values for TIMESTAMP(9)."""

import operator
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)


def _comparison(compare: Callable[[int, int], bool]) -> Callable[[Any, Any], bool]:
    def method(self: datetime, other: object) -> Any:
        if not isinstance(other, datetime) or (self.tzinfo is None) != (other.tzinfo is None):
            return NotImplemented
        return compare(to_nanos(self), to_nanos(other))

    return method


class NanoDatetime(datetime):
    """A datetime with three more digits, which it shows, compares and keeps when shifted."""

    nanosecond = 0  # Past the microsecond, as pandas has it.

    __eq__ = _comparison(operator.eq)
    __ne__ = _comparison(operator.ne)
    __lt__ = _comparison(operator.lt)
    __le__ = _comparison(operator.le)
    __gt__ = _comparison(operator.gt)
    __ge__ = _comparison(operator.ge)
    __hash__ = datetime.__hash__

    def isoformat(self, sep: str = "T", timespec: str = "auto") -> str:
        if timespec != "auto":
            return super().isoformat(sep, timespec)
        text = super().isoformat(sep, "microseconds")
        return f"{text[:26]}{self.nanosecond:03}{text[26:]}"

    def replace(self, *args: Any, **changes: Any) -> Any:
        return _with_nanosecond(super().replace(*args, **changes), self.nanosecond)

    def astimezone(self, tz: Any = None) -> Any:
        return _with_nanosecond(super().astimezone(tz), self.nanosecond)

    def __add__(self, shift: timedelta) -> Any:
        if not isinstance(shift, timedelta):
            return NotImplemented
        return _with_nanosecond(super().__add__(shift), self.nanosecond)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self + -other if isinstance(other, timedelta) else super().__sub__(other)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _with_nanosecond, (datetime.combine(self.date(), self.timetz()), self.nanosecond)

    def __repr__(self) -> str:
        return f"<NanoDatetime {self}>"


def from_nanos(nanos: int) -> datetime:
    """The time that far from 1970: a plain datetime, unless that would lose digits."""
    micros, nanosecond = divmod(nanos, 1000)
    return _with_nanosecond(_EPOCH + micros * _MICROSECOND, nanosecond)


def to_nanos(value: datetime) -> int:
    """Nanoseconds from 1970 of any datetime, in any year. One with no zone is in UTC."""
    epoch = _EPOCH if value.utcoffset() is None else _EPOCH.replace(tzinfo=UTC)
    micros = datetime.__sub__(value, epoch) // _MICROSECOND
    return micros * 1000 + getattr(value, "nanosecond", 0)


def _with_nanosecond(value: datetime, nanosecond: int) -> datetime:
    if not nanosecond:
        return value
    finer = NanoDatetime.combine(value.date(), value.timetz())
    finer.nanosecond = nanosecond
    return finer
