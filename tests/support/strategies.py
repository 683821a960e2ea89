"""Hypothesis strategies for Hive types and for plain values of them."""

from datetime import date, datetime
from decimal import Decimal
from functools import cache

from hypothesis import strategies as st

from headrace.core import types as t
from headrace.core.nanos import from_nanos

SCALARS = (
    *(t.BOOLEAN, *t.INTEGERS, *t.FLOATS, t.STRING, t.BINARY, t.DATE, t.TIME, *t.TIMESTAMPS),
    *(t.DecimalType(5, 2), t.DecimalType(18, 0), t.DecimalType(38, 10), t.DecimalType(38, 38)),
    *(t.CharType(3), t.VarcharType(4)),
)
ANY_CHARACTER = st.characters(codec="utf-8")
MAP_KEYS = (t.STRING, t.INT, t.DATE)
# No member takes another's values, so each value has one right member.
UNIONS = (t.UnionType((t.INT, t.STRING)), t.UnionType((t.BOOLEAN, t.ArrayType(t.DOUBLE))))


def data_types(leaves=SCALARS + UNIONS, map_keys=MAP_KEYS):
    def containers(inner):
        return st.one_of(
            st.builds(t.ArrayType, inner),
            st.builds(t.MapType, st.sampled_from(map_keys), inner),
            st.lists(inner, min_size=1, max_size=3).map(struct_type),
        )

    return st.recursive(st.sampled_from(leaves), containers, max_leaves=4)


def struct_type(members):
    return t.StructType(tuple(t.Field(f"f{i}", each) for i, each in enumerate(members)))


@cache
def values(data_type, alphabet=ANY_CHARACTER):
    """Values of the type, or None. There is no NaN, so that results compare with `==`."""
    return st.none() | _values(data_type, alphabet)


def _values(data_type, alphabet):
    match data_type:
        case t.ArrayType(element):
            return st.lists(values(element, alphabet), max_size=3)
        case t.MapType(key, value):
            return st.dictionaries(_values(key, alphabet), values(value, alphabet), max_size=3)
        case t.StructType(fields):
            return st.fixed_dictionaries({f.name: values(f.type, alphabet) for f in fields})
        case t.UnionType(members):
            return st.one_of([_values(member, alphabet) for member in members])
        case t.DecimalType(precision, scale):
            most = 10**precision - 1
            return st.integers(-most, most).map(lambda digits: Decimal(f"{digits}e-{scale}"))
        case t.CharType(length):
            return st.text(alphabet, max_size=length).map(lambda text: text.ljust(length))
        case t.VarcharType(length):
            return st.text(alphabet, max_size=length)
    if data_type in t.INTEGERS:
        limit = 1 << (data_type.to_arrow().bit_width - 1)
        return st.integers(-limit, limit - 1)
    if data_type in t.FLOATS:
        return st.floats(allow_nan=False, width=data_type.to_arrow().bit_width)
    return {
        t.BOOLEAN: st.booleans(),
        t.STRING: st.text(alphabet, max_size=8),
        t.BINARY: st.binary(max_size=8),
        t.DATE: st.dates() | st.sampled_from([date.min, date.max]),
        t.TIME: st.times(),
        t.TIMESTAMP: st.datetimes() | st.sampled_from([datetime.min, datetime.max]),
        t.TIMESTAMP_NANOS: st.integers(-9 * 10**18, 9 * 10**18).map(from_nanos),
    }[data_type]
