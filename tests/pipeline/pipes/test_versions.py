import re
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from headrace.pipeline.pipes.versions import spelled


class Rate:
    def __init__(self, rate):
        self.rate = rate

    def __call__(self, amount):
        return amount * self.rate


def closed_over(value):
    return lambda: value


def with_one(n):
    return [0] * 5000 + [n] + [0] * 5000


@pytest.mark.parametrize(
    "make",
    [
        Rate,
        lambda n: Rate(n).__call__,
        lambda n: closed_over(Rate(n)),
        lambda n: closed_over(Decimal(n)),
        lambda n: closed_over(re.compile("a" * 300 + str(n))),
        lambda n: closed_over(np.array(with_one(n))),
        lambda n: closed_over(pa.table({"n": with_one(n)})),
        lambda n: lambda *, rate=n: rate,
        lambda n: eval("lambda xs: sum(x * RATE for x in xs)", {"RATE": n}),
    ],
)
def test_a_function_is_spelled_with_every_value_that_it_uses(make):
    one, same, other = (list(spelled(make(n), {})) for n in (1, 1, 2))
    assert one == same != other
