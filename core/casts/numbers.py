"""Reads numbers. Each function gives NULL for text that is not a number of its type."""

import re
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace.core.casts.strings import bytes_of, joined, matches, offsets_of, only
from headrace.core.types import MAX_PRECISION

WHOLE = r"[+-]?[0-9]+(?:\.0*)?"
_MANTISSA = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)"
NUMBER = _MANTISSA + r"(?:[eE][+-]?[0-9]+)?"
NOT_FINITE = r"NaN|[+-]?Infinity"


def quick_integers(strings: pa.Array, arrow: pa.DataType) -> pa.Array | None:
    # Arrow would read 0xFFFFFFFF as -1.
    return None if _has_letters(strings) else strings.cast(arrow)


def plain_integer(arrow: pa.DataType) -> str:
    return rf"-?\d{{1,{len(str(1 << arrow.bit_width - 1)) - 1}}}"


def integers(strings: pa.Array, arrow: pa.DataType) -> pa.Array:
    parts = pc.extract_regex(strings, r"^(?:\+|(?P<sign>-))?0*(?P<digits>\d{1,19})(?:\.0*)?$")
    wide = joined(*parts.flatten()).cast(pa.decimal128(19))
    limit = 1 << arrow.bit_width - 1
    fits = pc.and_(pc.greater_equal(wide, Decimal(-limit)), pc.less(wide, Decimal(limit)))
    return only(wide, fits).cast(arrow)


def quick_floats(strings: pa.Array, arrow: pa.DataType) -> pa.Array | None:
    values = strings.cast(arrow)
    return None if pc.is_finite(values).false_count else values


def plain_float(arrow: pa.DataType) -> str:
    return r"-?\d{1,30}(?:\.\d+)?"


def floats(strings: pa.Array, arrow: pa.DataType) -> pa.Array:
    named = matches(strings, NOT_FINITE)
    values = only(strings, pc.or_(named, matches(strings, NUMBER))).cast(arrow)
    return only(values, pc.or_(named, pc.is_finite(values)))


def quick_decimals(strings: pa.Array, arrow: pa.DataType) -> pa.Array | None:
    # Arrow can wrap round silently once digits or an exponent take it past 128 bits.
    longest = np.diff(offsets_of(strings)).max(initial=0)
    if longest + arrow.scale > MAX_PRECISION or _has_letters(strings):
        return None
    return strings.cast(arrow)


def plain_decimal(arrow: pa.DataType) -> str:
    digits = arrow.precision - arrow.scale
    whole = rf"\d{{1,{digits}}}" if digits else "0"
    return rf"-?{whole}(?:\.\d{{1,{arrow.scale}}})?" if arrow.scale else f"-?{whole}"


def decimals(strings: pa.Array, arrow: pa.DataType) -> pa.Array:
    strings = only(strings, matches(strings, NUMBER))
    scientific = pc.match_substring(strings, "e", ignore_case=True).fill_null(False)
    if scientific.true_count:
        spelled = [_without_exponent(text) for text in strings.filter(scientific).to_pylist()]
        strings = pc.replace_with_mask(strings, scientific, pa.array(spelled, pa.string()))
    # Only the first digit past the scale matters to rounding half up.
    digits = arrow.precision - arrow.scale
    sign, whole, fraction = pc.extract_regex(
        strings,
        rf"^(?P<sign>[+-]?)0*(?P<whole>\d{{0,{digits}}})"
        rf"(?:\.(?P<fraction>\d{{0,{arrow.scale + 1}}})\d*)?$",
    ).flatten()
    wide = pa.decimal256(arrow.precision + 2, arrow.scale + 1)
    exact = joined(sign, "0", whole, ".", fraction, "0").cast(wide)
    rounded = pc.round(exact, arrow.scale, round_mode="half_towards_infinity")
    fits = pc.less(pc.abs(rounded), pa.scalar(10**digits, wide))
    return only(rounded, fits).cast(arrow)


def _without_exponent(text: str) -> str | None:
    """The number in plain digits, or None if it is too large for any DECIMAL."""
    mantissa, exponent = re.split("[eE]", text)
    number, reach = Decimal(mantissa), 2 * MAX_PRECISION
    magnitude = number.adjusted() + float(exponent)
    if not number or magnitude < -reach:
        return "0"
    return format(Decimal(text), "f") if magnitude < reach else None


def _has_letters(strings: pa.Array) -> bool:
    return bool(bytes_of(strings).max(initial=0) > ord("9"))
