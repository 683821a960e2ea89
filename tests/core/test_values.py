import pickle
import re
from collections import namedtuple
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace import DataError, Fields
from headrace.core.batches import batch_of
from headrace.core.nanos import from_nanos, to_nanos
from headrace.core.types import DATE, INT, STRING, TIMESTAMP_NANOS, Field
from headrace.core.values import from_python, rows_of, to_python
from support import strategies


def field(type_string):
    return Fields(f"x {type_string}")["x"]


@settings(max_examples=150)
@given(strategies.data_types(), st.data())
def test_values_come_back_from_any_slice(data_type, data):
    values = data.draw(st.lists(strategies.values(data_type), max_size=5))
    start = data.draw(st.integers(0, len(values)))
    array = from_python(values, Field("x", data_type))
    array.validate(full=True)
    assert array.type == data_type.to_arrow()
    assert to_python(array[start:], data_type) == values[start:]


@pytest.mark.parametrize(
    ("type_string", "value", "shown"),
    [
        ("int", 1.5, "1.5"),
        ("int", True, "True"),
        ("int", "1", "'1'"),
        ("tinyint", 300, "300"),
        ("bigint", 2**63, str(2**63)),
        ("float", 1e300, "1e+300"),
        ("double", 2**53 + 1, str(2**53 + 1)),
        ("boolean", 1, "1"),
        ("string", b"a", "b'a'"),
        ("string", "\ud800", "ud800"),
        ("binary", "a", "'a'"),
        ("varchar(2)", "abc", "'abc'"),
        ("char(2)", "abc", "'abc'"),
        ("decimal(5,2)", Decimal("1.234"), "1.234"),
        ("decimal(5,2)", Decimal("1E+50"), "1E+50"),
        ("decimal(5,2)", 1000, "1000"),
        ("decimal(5,2)", Decimal("NaN"), "NaN"),
        ("date", datetime(2020, 1, 1, 5), "datetime"),
        ("time", time(1, tzinfo=timezone(timedelta(hours=1))), "zone"),
        ("timestamp", from_nanos(1), "TIMESTAMP(9)"),
        ("timestamp(9)", datetime(9999, 1, 1), "9999"),
        ("array<string>", "abc", "'abc'"),
        ("array<int>", [1, 1.5], "1.5"),
        ("map<int,int>", {None: 1}, "None"),
        ("struct<a:int>", {"b": 1}, "'b'"),
        ("struct<a:int>", {"a": 1, "A": 2}, "'A'"),
        ("struct<a:int>", (1, 2), "2 members"),
        ("uniontype<int,string>", 1.5, "1.5"),
    ],
)
def test_a_wrong_value_is_named_with_its_field(type_string, value, shown):
    with pytest.raises(DataError, match=f'"x".*{re.escape(shown)}'):
        from_python([None, value], field(type_string))


@pytest.mark.parametrize(
    ("type_string", "value", "expected"),
    [
        ("char(3)", "é", "é  "),
        ("double", 2, 2.0),
        ("decimal(3,2)", Decimal("1.5" + "0" * 50), Decimal("1.50")),
        (
            "timestamp",
            datetime(2020, 1, 1, 9, tzinfo=timezone(timedelta(hours=9))),
            datetime(2020, 1, 1),
        ),
        ("struct<a:int,B:int>", {"b": 1}, {"a": None, "B": 1}),
        ("struct<a:int,b:int>", namedtuple("Row", "b a")(1, 2), {"a": 2, "b": 1}),
        ("struct<a:int,b:int>", (1, 2), {"a": 1, "b": 2}),
    ],
)
def test_other_spellings_of_a_value(type_string, value, expected):
    wanted = field(type_string)
    assert to_python(from_python([value], wanted), wanted.type) == [expected]


def test_a_union_takes_the_first_member_that_holds_the_value():
    array = from_python(
        [1, 300, 0.5, 0.1, "a"], field("uniontype<tinyint,int,float,double,string>")
    )
    assert array.type_codes.to_pylist() == [0, 1, 2, 3, 4]


def test_rows():
    batch = pa.record_batch({"a": pa.array([1, None], pa.int32()), "b": ["x", "y"]})
    assert rows_of(batch, [INT, STRING]) == [(1, "x"), (None, "y")]
    assert rows_of(batch_of(Fields(), [], 2), []) == [(), ()]


def test_a_date_that_python_lacks_is_an_error():
    assert to_python(pa.array([-719162], pa.date32()), DATE) == [date.min]
    with pytest.raises(DataError, match="9999"):
        to_python(pa.array([-719163], pa.date32()), DATE)


def test_nanoseconds_are_shown_compared_and_kept():
    whole, finer = to_python(pa.array([-1000, -1], pa.timestamp("ns")), TIMESTAMP_NANOS)
    assert type(whole) is datetime
    assert str(finer) == "1969-12-31 23:59:59.999999999"
    assert whole < finer < datetime(1970, 1, 1)
    assert whole != finer
    assert pickle.loads(pickle.dumps(finer)) == finer
    assert to_nanos(finer + timedelta(seconds=2) - timedelta(seconds=1)) == 10**9 - 1
    assert to_nanos(finer.replace(second=58)) == -(10**9) - 1


def test_rows_with_a_union_become_a_batch():
    row = Field("row", Fields("u uniontype<int,string>").struct)
    batch = pa.RecordBatch.from_struct_array(from_python([(1,), ("a",), (None,)], row))
    assert batch["u"].to_pylist() == [1, "a", None]
