import math
from datetime import datetime

import duckdb
import pyarrow as pa
import pytest

from headrace.core.fields import Fields
from headrace.core.filtering import matches
from headrace.core.predicate_parsing import parse_predicate, typed
from headrace.core.predicates import Compare, In, Not

FIELDS = Fields("n int, d double, t string, s struct<k:int>")
BATCH = pa.record_batch(
    [
        [1, 2, None, 4, 5],
        [-0.0, math.nan, 1.5, None, math.inf],
        ["a", "😀", "～", "", None],
        [{"k": 1}, None, {"k": None}, {"k": 2}, {"k": 3}],
    ],
    FIELDS.to_arrow(),
)


@pytest.mark.parametrize(
    "condition",
    [
        "n <> 2",
        "n NOT IN (1, 4)",
        "NOT (n > 1 AND d < 2)",
        "n IS NULL OR 4 <= n",
        "n NOT BETWEEN 2 AND 4",
        "d > 100",
        "NOT (d <= 1.5)",
        "d IN (0, 1.5)",
        "t > '～'",
        "s.k IS NULL",
        "s.K >= 2",
    ],
)
def test_agrees_with_duckdb(condition):
    off = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with duckdb.connect(config=off) as connection:
        connection.register("batch", pa.table(BATCH))
        expected = connection.execute(f"SELECT coalesce({condition}, false) FROM batch").fetchall()
    found = matches(typed(parse_predicate(condition), FIELDS), BATCH, FIELDS)
    assert found.to_pylist() == [each for (each,) in expected]


@pytest.mark.parametrize(
    ("kind", "column", "predicate", "expected"),
    [
        ("float", [1, -math.nan, None], Compare(("x",), "=", math.nan), [False, True, False]),
        ("float", [1, math.nan, None], Compare(("x",), "<", math.nan), [True, False, False]),
        ("double", [1, -math.nan, None], Not(In(("x",), (math.nan,))), [True, False, False]),
        ("char(3)", ["a  ", "a\t "], Compare(("x",), "<=", "a "), [True, False]),
        ("timestamp(9)", [0, None], Compare(("x",), "<", datetime.max), [True, False]),
    ],
)
def test_nan_padding_and_distant_years(kind, column, predicate, expected):
    fields = Fields(f"x {kind}")
    batch = pa.record_batch([column], fields.to_arrow())
    assert matches(predicate, batch, fields).to_pylist() == expected
