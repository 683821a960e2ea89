"""Evaluates a predicate exactly, on a whole batch at a time."""

import math
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from headrace.core import nested, types
from headrace.core.fields import Fields
from headrace.core.nanos import to_nanos
from headrace.core.predicates import And, Compare, In, IsNull, Not, Or, Path, Predicate
from headrace.core.types import DataType

_COMPARISONS = {
    "=": pc.equal,
    "<": pc.less,
    "<=": pc.less_equal,
    ">": pc.greater,
    ">=": pc.greater_equal,
}


def matches(predicate: Predicate, batch: pa.RecordBatch, fields: Fields) -> pa.BooleanArray:
    """For each row, whether the predicate is true of it. No element is NULL."""
    return _truth(predicate, batch, fields).fill_null(False)


def _truth(predicate: Predicate, batch: pa.RecordBatch, fields: Fields) -> pa.BooleanArray:
    match predicate:
        case Not(term):
            return pc.invert(_truth(term, batch, fields))
        case And(terms) | Or(terms):
            both = isinstance(predicate, And)
            each = (_truth(term, batch, fields) for term in terms)
            neutral = pa.repeat(both, batch.num_rows)
            return reduce(pc.and_kleene if both else pc.or_kleene, each, neutral)
    column = _column(predicate.path, batch, fields)
    if isinstance(predicate, IsNull):
        return column.is_null()
    data_type = fields.type_at(predicate.path)
    if isinstance(predicate, In):
        column, literals = _comparable(column, predicate.values, data_type)
        found = pc.is_in(column, literals)
        return pc.if_else(column.is_valid(), found, None) if column.null_count else found
    if data_type in types.FLOATS:
        return _compare_floats(column, predicate)
    column, literals = _comparable(column, (predicate.value,), data_type)
    return _COMPARISONS[predicate.operator](column, literals[0])


def _column(path: Path, batch: pa.RecordBatch, fields: Fields) -> pa.Array:
    field = fields[path[0]]
    column = batch.column(field.name)
    for name in path[1:]:
        assert isinstance(field.type, types.StructType)
        field = Fields(field.type)[name]
        column = nested.struct_member(column, column.type.get_field_index(field.name))
    return column


def _compare_floats(column: pa.Array, leaf: Compare) -> pa.BooleanArray:
    if math.isnan(leaf.value):
        # Every number is below NaN, as false is below true.
        return _COMPARISONS[leaf.operator](pc.is_nan(column), True)
    truth = _COMPARISONS[leaf.operator](column, pa.scalar(leaf.value, pa.float64()))
    return pc.or_(truth, pc.is_nan(column)) if ">" in leaf.operator else truth


def _comparable(
    column: pa.Array, literals: tuple[Any, ...], data_type: DataType
) -> tuple[pa.Array, pa.Array]:
    """Both sides in one Arrow type, in which equal values have equal bits."""
    if isinstance(data_type, types.CharType):
        trimmed = [literal.rstrip(" ") for literal in literals]
        return pc.ascii_rtrim(column, " "), pa.array(trimmed, pa.string())
    if data_type in types.FLOATS:
        return _one_zero_one_nan(column), _one_zero_one_nan(pa.array(literals, pa.float64()))
    if data_type == types.TIMESTAMP_NANOS:
        # A literal beyond the years that the column holds becomes the end of its range.
        nanos = [min(max(to_nanos(literal), -(2**63)), 2**63 - 1) for literal in literals]
        return column, pa.array(nanos, column.type)
    return column, pa.array(literals, column.type)


def _one_zero_one_nan(numbers: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_nan(numbers), math.nan, pc.add(numbers.cast(pa.float64()), 0.0))
