"""Decimal arithmetic of any types equals that of exact fractions, rounded half up."""

import math
import operator
from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace import DataError
from support.one_stage import plan_of, rows_of, types_of

OPERATIONS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "%": lambda a, b: a - b * math.trunc(a / b),
}


@st.composite
def decimals(draw):
    precision = draw(st.sampled_from([1, 4, 9, 10, 17, 18, 19, 20, 30, 37, 38]))
    scale = draw(st.integers(0, precision))
    most = 10 ** draw(st.integers(1, precision)) - 1
    # Powers of two make quotients that end in a half.
    halving = st.sampled_from([2**n for n in range(most.bit_length())])
    digits = draw(st.integers(0, most) | st.just(10**precision - 1) | halving)
    value = Decimal(f"{draw(st.sampled_from('+-'))}{digits}e-{scale}")
    return Fraction(value), f"CAST('{value:f}' AS DECIMAL({precision},{scale}))"


@pytest.mark.parametrize("symbol", OPERATIONS)
@settings(max_examples=100)
@given(left=decimals(), right=decimals())
def test_arithmetic_is_exact(symbol, left, right):
    plan = plan_of(f"SELECT a {symbol} b FROM VALUES ({left[1]}, {right[1]}) AS v(a, b)")
    if symbol in "/%" and not right[0]:
        assert rows_of(plan) == [[None]]
        return
    (result,) = types_of(plan)
    exact = OPERATIONS[symbol](left[0], right[0])
    digits = math.floor(abs(exact) * 10**result.scale + Fraction(1, 2))
    if digits >= 10**result.precision:
        with pytest.raises(DataError):
            rows_of(plan)
    else:
        assert rows_of(plan) == [[Fraction(digits if exact > 0 else -digits, 10**result.scale)]]


@pytest.mark.parametrize(("dividend", "quotient"), [(1, 1), (3, 2), (5, 3), (-1, -1), (-5, -3)])
def test_a_quotients_half_rounds_away_from_zero(dividend, quotient):
    plan = plan_of(f"SELECT CAST({dividend}e-6 AS DECIMAL(38,6)) / 2")
    assert rows_of(plan) == [[Fraction(quotient, 10**6)]]
