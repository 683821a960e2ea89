import math

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.core.fields import Fields
from headrace.core.filtering import matches
from headrace.core.predicates import And, Compare, In, IsNull, Not, Or
from headrace.core.statistics import ColumnStatistics, might_match
from support.predicates import predicates

X = ("x",)
ONE_TO_FIVE = ColumnStatistics(1, 5, has_null=False, has_value=True)
ONLY_NULLS = ColumnStatistics.of_constant(None)


@pytest.mark.parametrize(
    ("predicate", "statistics", "expected"),
    [
        (Compare(X, "<", 1), ONE_TO_FIVE, False),
        (Compare(X, "<=", 1), ONE_TO_FIVE, True),
        (Compare(X, ">", 5), ONE_TO_FIVE, False),
        (Not(Compare(X, "<=", 5)), ONE_TO_FIVE, False),
        (In(X, (0, 6)), ONE_TO_FIVE, False),
        (IsNull(X), ONE_TO_FIVE, False),
        (Or((IsNull(X), Compare(X, "=", 3))), ONE_TO_FIVE, True),
        (And((IsNull(X), Compare(X, "=", 3))), ONE_TO_FIVE, False),
        (Not(In(X, (7, 8))), ColumnStatistics(7, 7), False),
        (Not(Compare(X, "=", 1)), ONLY_NULLS, False),
        (Not(IsNull(X)), ONLY_NULLS, False),
        (Compare(X, "=", 1), None, True),
        (Compare(X, "<", 1), ColumnStatistics(maximum=5), True),
        (Compare(X, ">", 9.0), ColumnStatistics(1.0, 5.0), True),
        (Compare(X, ">", 9.0), ColumnStatistics(1.0, 5.0, has_nan=False), False),
        (Compare(X, "=", 9.0), ColumnStatistics(1.0, 5.0), False),
        (Compare(X, "=", 9.0), ColumnStatistics(math.nan, math.nan), True),
        (Compare(X, "=", 3), ColumnStatistics(1, 5, might_contain=lambda _: False), False),
        (Compare(X, "=", "ab"), ColumnStatistics("ab  ", "ab  ", padded=True), True),
        (Compare(X, "=", "aa"), ColumnStatistics("ab  ", "ab  ", padded=True), False),
    ],
)
def test_verdicts(predicate, statistics, expected):
    assert might_match(predicate, lambda _: statistics) is expected


@settings(max_examples=200)
@given(st.data())
@pytest.mark.parametrize(
    ("kind", "choices"),
    [
        ("double", [-math.inf, -0.0, 0.0, 1.0, 2.0, math.nan]),
        ("char(2)", ["  ", "a ", "a\t", "ab", "b "]),
    ],
)
def test_data_with_a_match_is_never_ruled_out(kind, choices, data):
    fields = Fields(f"x {kind}")
    column = data.draw(st.lists(st.sampled_from([None, *choices]), min_size=1, max_size=3))
    predicate = data.draw(predicates({X: st.sampled_from(choices)}))
    ordered = [value for value in column if value is not None and value == value]
    statistics = ColumnStatistics(
        min(ordered, default=None),
        max(ordered, default=None),
        None in column,
        set(column) != {None},
        padded=kind != "double",
    )
    if matches(predicate, pa.record_batch([column], fields.to_arrow()), fields).true_count:
        assert might_match(predicate, lambda _: statistics)
