"""Chooses a type for a column from a sample of its text."""

from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from headrace.core import types
from headrace.core.casts.numbers import NOT_FINITE
from headrace.core.casts.reading import SPACES, from_text
from headrace.core.casts.strings import matches
from headrace.core.casts.text_format import DEFAULT_FORMAT, TextFormat
from headrace.core.types import DataType

# A leading zero or plus sign marks a code or a phone number, which a number would not keep.
_WHOLE = r"-?(?:0|[1-9]\d*)"
_NUMBER = rf"(?:{_WHOLE}(?:\.\d+)?|-?\.\d+)(?:[eE][+-]?\d{{1,3}})?"
_DOUBLE_DIGITS = 15  # A DOUBLE keeps any number of this many.


def infer_type(strings: pa.Array, format: TextFormat = DEFAULT_FORMAT) -> DataType:
    """The type that holds every text without loss, or else STRING. Blank texts say nothing."""
    texts = pc.utf8_trim(strings.cast(pa.string()), SPACES).drop_null().unique()
    texts = texts.filter(pc.not_equal(texts, ""))
    if not len(texts):
        return types.STRING
    candidates = [types.BOOLEAN, types.DATE, types.TIMESTAMP, types.TIMESTAMP_NANOS]
    if not format.date and pc.match_substring(texts, ":").true_count:
        candidates.remove(types.DATE)  # Times that all fall at midnight are still times.
    # Numbers are the cheaper test, but under a pattern such as yyyyMMdd the dates come first.
    place = len(candidates) if format.date or format.timestamp else 0
    if not matches(texts, _WHOLE).false_count:
        candidates.insert(place, types.BIGINT)
    elif not matches(texts, f"{_NUMBER}|{NOT_FINITE}").false_count and _fit_doubles(texts):
        candidates.insert(place, types.DOUBLE)
    fitting = (type for type in candidates if from_text(texts, type, format)[1] is None)
    return next(fitting, types.STRING)


def _fit_doubles(texts: pa.Array) -> bool:
    long = texts.filter(pc.greater(pc.binary_length(texts), _DOUBLE_DIGITS))
    return all(_is_double(text) for text in long.to_pylist())


def _is_double(text: str) -> bool:
    """Whether some DOUBLE prints as this number, to as many digits as it has."""
    digits = len("".join(map(str, Decimal(text).as_tuple().digits)).rstrip("0"))
    return Decimal(f"{float(text):.{max(digits, 1)}g}") == Decimal(text)
