import math
from datetime import date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.core.casts import TextFormat, from_text, to_text
from headrace.core.errors import DataError
from headrace.core.type_strings import parse_type

BERLIN = ZoneInfo("Europe/Berlin")
CLOCKS_GO_BACK = st.datetimes(datetime(2022, 10, 29, 23), datetime(2022, 10, 30, 3))


@pytest.mark.parametrize(
    ("type", "values", "format"),
    [
        ("boolean", st.booleans(), {}),
        ("bigint", st.integers(-(2**63), 2**63 - 1), {}),
        ("float", st.floats(width=32, allow_nan=False), {}),
        ("double", st.floats(allow_nan=False), {}),
        ("decimal(20,12)", st.decimals(-1000, 1000, places=12), {}),
        ("date", st.dates(), {}),
        ("date", st.dates(), {"date": "EEEE d MMM yyyy"}),
        ("time", st.times(), {}),
        ("timestamp", st.datetimes(), {}),
        ("timestamp", st.datetimes() | CLOCKS_GO_BACK, {"zone": BERLIN}),
        ("timestamp", st.datetimes(), {"timestamp": "M/d/yyyy hh:mm:ss.SSSSSS a"}),
        ("timestamp", CLOCKS_GO_BACK, {"timestamp": "yyyyMMddHHmmssSSSSSSX", "zone": BERLIN}),
        ("timestamp(9)", st.integers(-(2**63) + 10**9, 2**63 - 1), {"zone": BERLIN}),
        ("binary", st.binary(), {"binary": "hex"}),
        ("binary", st.binary(), {"binary": "base64"}),
    ],
)
@given(data=st.data())
def test_text_reads_back_as_the_same_values(type, values, format, data):
    type, format = parse_type(type), TextFormat(**format)
    array = pa.array(data.draw(st.lists(st.none() | values, max_size=5)), type.to_arrow())
    assert from_text(to_text(array, type, format), type, format) == (array, None)


@pytest.mark.parametrize(
    ("type", "value", "format", "text"),
    [
        ("double", -1.0, {}, "-1.0"),
        ("double", math.nan, {}, "NaN"),
        ("double", -math.inf, {}, "-Infinity"),
        ("decimal(12,10)", Decimal(0), {}, "0.0000000000"),
        ("timestamp", datetime(2020, 1, 10, 10), {}, "2020-01-10 10:00:00"),
        ("timestamp", datetime(2020, 1, 1, 0, 0, 0, 250000), {}, "2020-01-01 00:00:00.25"),
        ("timestamp", datetime(2020, 7, 1), {"zone": BERLIN}, "2020-07-01 02:00:00"),
        ("date", date(2021, 4, 3), {"date": "dd MMM ''yy"}, "03 Apr '21"),
    ],
)
def test_spellings(type, value, format, text):
    type = parse_type(type)
    written = to_text(pa.array([value], type.to_arrow()), type, TextFormat(**format))
    assert written.to_pylist() == [text]


def test_bytes_that_are_not_text_need_a_decoder():
    with pytest.raises(DataError, match="BINARY_DECODER"):
        to_text(pa.array([b"\xff"]), parse_type("binary"))
