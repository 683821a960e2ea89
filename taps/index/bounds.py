"""The range of keys in each leaf, and the leaves that a condition can match."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace.core.fields import Fields
from headrace.core.filtering import matches
from headrace.core.predicates import And, Compare, In, IsNull, Not, Or, Predicate
from headrace.core.types import BOOLEAN, FLOATS, CharType, Field

_ANY = And(())


def bound_fields(keys: Fields) -> Fields:
    def of(key: Field) -> Fields:
        ends = (Field(f"{key.name}_{end}", key.type) for end in ("min", "max"))
        return Fields(*ends, Field(f"{key.name}_null", BOOLEAN))

    return Fields(*map(of, keys))


def bounds_of(leaf: pa.RecordBatch, keys: Fields) -> Sequence[pa.Scalar]:
    """The values of `bound_fields`. Every key has its own, so the leaf may be in any order."""
    bounds = []
    for key in keys:
        column = leaf[key.name]
        if isinstance(key.type, CharType):
            column = pc.ascii_rtrim(column, " ")
        low, high = pc.min_max(column).values()
        if key.type in FLOATS and pc.is_nan(column).true_count:
            high = pa.scalar(math.nan, column.type)  # Arrow passes over it. In SQL it is greatest.
        bounds += [low, high, pa.scalar(column.null_count > 0)]
    return bounds


def possible_leaves(condition: Predicate, root: pa.RecordBatch, keys: Fields) -> np.ndarray:
    """Rows of the root. The condition has NOT only around single tests."""
    found = matches(_on_bounds(condition), root, bound_fields(keys))
    return np.flatnonzero(found.to_numpy(zero_copy_only=False))


def _on_bounds(condition: Predicate) -> Predicate:
    match condition:
        case And(terms) | Or(terms):
            return type(condition)(tuple(map(_on_bounds, terms)))
        case In(path, values):
            return Or(tuple(_on_bounds(Compare(path, "=", value)) for value in values))
        case Compare(path, "=", value):
            return _on_bounds(And((Compare(path, "<=", value), Compare(path, ">=", value))))
        case Compare((key,), operator, value):
            return Compare((f"{key}_{'min' if '<' in operator else 'max'}",), operator, value)
        case IsNull((key,)):
            return Compare((f"{key}_null",), "=", True)
        case Not(IsNull((key,))):
            return Not(IsNull((f"{key}_min",)))
        case Not(Compare((key,), operator, value)) if operator != "=":
            return Not(Compare((f"{key}_{'max' if '<' in operator else 'min'}",), operator, value))
    return _ANY
