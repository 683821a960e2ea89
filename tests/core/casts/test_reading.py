import math
from datetime import date, datetime, time
from decimal import ROUND_HALF_UP, Context, Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.core.casts import TextFormat, from_text
from headrace.core.errors import ProgrammingError
from headrace.core.type_strings import parse_type

GOOD = {
    "tinyint": {"127": 127, "-128": -128, "+8": 8, " 5 ": 5, "007": 7, "12.0": 12, "-0": 0},
    "bigint": {str(2**63 - 1): 2**63 - 1, str(-(2**63)): -(2**63), "0" * 50 + "1": 1},
    "float": {"0.5": 0.5, "1e3": 1000.0, "-Infinity": -math.inf},
    "double": {"+.5": 0.5, "5.": 5.0, "1E-2": 0.01, "1e-999": 0.0, "Infinity": math.inf},
    "decimal(5,2)": {
        "1.005": Decimal("1.01"),
        "-1.005": Decimal("-1.01"),
        "999.994": Decimal("999.99"),
        "1.5e2": Decimal("150"),
        ".5": Decimal("0.5"),
        "1e-99999999999999999999": Decimal(0),
    },
    "decimal(2,2)": {"0.25": Decimal("0.25"), "0": Decimal(0)},
    "decimal(38,0)": {"9" * 38: Decimal("9" * 38)},
    "boolean": {"true": True, "FALSE": False, " True ": True},
    "date": {
        "2024-02-29": date(2024, 2, 29),
        "0001-01-01": date.min,
        "9999-12-31": date.max,
        "2024/01/31": date(2024, 1, 31),
        "31 Jan 2024": date(2024, 1, 31),
        "2024-01-31 00:00:00": date(2024, 1, 31),
    },
    "timestamp": {
        "2024-03-01 07:08:09.5": datetime(2024, 3, 1, 7, 8, 9, 500000),
        "1969-12-31 23:59:59.999999000": datetime(1969, 12, 31, 23, 59, 59, 999999),
        "2024-03-01T07:08": datetime(2024, 3, 1, 7, 8),
        "2024-03-01": datetime(2024, 3, 1),
        "2022-03-01T02:00:00+05:30": datetime(2022, 2, 28, 20, 30),
        "2022-03-01T20:00:00.250-0800": datetime(2022, 3, 2, 4, 0, 0, 250000),
        "9999-12-31T23:59:59Z": datetime(9999, 12, 31, 23, 59, 59),
    },
    "time": {"07:08:09.25": time(7, 8, 9, 250000), "23:59": time(23, 59)},
    "string": {" a ": " a ", "": ""},
    "varchar(2)": {"éé": "éé"},
    "char(2)": {"é": "é ", "ab  ": "ab"},
}
BAD = {
    "tinyint": ["128", "-129", "1.5", "1e1", "0x1F", "1_0", "", " ", "-", "+-1", "١"],
    "int": ["0xFFFFFFFF", "2147483648", "1,000"],
    "bigint": [str(2**63), "9" * 60],
    "float": ["1e39"],
    "double": ["1e999", "1,5", "inf", "nan(1)", "1d", ".", "0x10", "e5"],
    "decimal(5,2)": ["1234", "999.995", "1e3", "NaN", ".", "-", "1e99999999999999999999"],
    "decimal(38,10)": ["1" + "0" * 37, str(2**128 + 1)],
    "boolean": ["yes", "1", "t", ""],
    "date": ["2023-02-29", "0000-01-01", "10000-01-01", "01/03/2024", "2024-01-05 10:00:00"],
    "timestamp": [
        "2024-04-31 10:00:00",
        "2024-01-01 24:00:00",
        "2024-01-01 10:00:60",
        "2024-01-01 10",
        "2024-01-01T10+01:00",
        "2024-01-01 10:00:00.1234567",
        "0001-01-01T00:00:00+01:00",
        "9999-12-31T23:59:59-01:00",
        "epoch",
    ],
    "timestamp(9)": ["2263-01-01 00:00:00", "2024-01-01 10:00:00.1234567891"],
    "time": ["24:00:00", "7", "10:00:00.1234567"],
    "varchar(2)": ["abc"],
    "char(2)": ["abc"],
}


def read(texts, type, **format):
    values, bad = from_text(pa.array(texts, pa.string()), parse_type(type), TextFormat(**format))
    values.validate(full=True)
    assert values.type == parse_type(type).to_arrow()
    return values.to_pylist(), bad and bad.to_pylist()


@pytest.mark.parametrize("type", GOOD)
def test_good_values_alone_and_together(type):
    for text, value in GOOD[type].items():
        assert read([text, None], type) == ([value, None], None)
    assert read(list(GOOD[type]), type) == (list(GOOD[type].values()), None)


@pytest.mark.parametrize("type", BAD)
def test_bad_values_are_null_and_marked(type):
    for text in BAD[type]:
        assert read([None, text], type) == ([None, None], [False, True]), text
    good = GOOD.get(type, {})
    values, bad = read([*good, *BAD[type]], type)
    assert values == [*good.values()] + [None] * len(BAD[type])
    assert bad == [False] * len(good) + [True] * len(BAD[type])


def test_a_slice_is_read_from_its_own_start():
    values, bad = from_text(pa.array(["1", "0x1", "3", "x"]).slice(1), parse_type("int"))
    assert (values.to_pylist(), bad.to_pylist()) == ([None, 3, None], [True, False, True])


def test_nanoseconds_are_kept():
    values, _ = from_text(pa.array(["1970-01-01 00:00:01.000000001"]), parse_type("timestamp(9)"))
    assert values[0].value == 1_000_000_001


NEAR_NUMBERS = st.text("0123456789+-.exX", max_size=6)
NEAR_DATES = st.from_regex(
    r"(0000|1900|2024)-(00|02|04|12)-(01|29|31)"
    r"([ T](00|23|24)(:59(:[056]0(\.[01]{0,8})?)?)?(Z|[+-](01|24)(:?30)?)?)?",
    fullmatch=True,
)


@pytest.mark.parametrize("type", ["smallint", "double", "decimal(4,1)", "date", "timestamp"])
@given(st.lists(NEAR_NUMBERS | NEAR_DATES, min_size=1, max_size=6))
def test_every_route_gives_the_same_answer(type, texts):
    general = read([f" {text}" for text in texts], type)[0]  # A space rules out the others.
    assert read(texts, type)[0] == general
    assert [read([text], type)[0][0] for text in texts] == general


@given(st.decimals(-1001, 1001, places=5), st.sampled_from("fe"))
def test_decimals_round_as_python_rounds_half_up(number, style):
    rounded = number.quantize(Decimal("0.01"), context=Context(rounding=ROUND_HALF_UP))
    expected = rounded if abs(rounded) < 1000 else None
    assert read([format(number, style)], "decimal(5,2)")[0] == [expected]


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        ("dd/MM/yyyy", "03/04/2021", datetime(2021, 4, 3)),
        ("dd/MM/yyyy", "3/4/2021", datetime(2021, 4, 3)),
        ("dd/MM/yyyy", "31/04/2021", None),
        ("dd/MM/yyyy", "03/04/21", None),
        ("dd/MM/yyyy", "03/04/2021 x", None),
        ("dd/MM/yyyy", "2021-04-03", None),
        ("yyyyMMdd HHmm", "20210403 1705", datetime(2021, 4, 3, 17, 5)),
        ("yyyyMMdd", "2021043", None),
        ("d-MMM-yy", "3-APR-99", datetime(1999, 4, 3)),
        ("EEE, MMMM d yyyy", "Sat, April 3 2021", datetime(2021, 4, 3)),
        ("M/d/yy h:mm a", "4/3/21 12:05 am", datetime(2021, 4, 3, 0, 5)),
        ("M/d/yy h:mm a", "4/3/21 13:05 PM", None),
        ("yyyy.MM.dd ss.SSS", "2021.04.03 09.25", datetime(2021, 4, 3, 0, 0, 9, 250000)),
        ("yyyy.MM.dd", "2021x04x03", None),
        ("yyyy-MM-dd'T'HH:mmXXX", "2021-04-03T01:00-02:30", datetime(2021, 4, 3, 3, 30)),
        ("yyyy H 'o''clock' Z", "2021 5 o'clock +0100", datetime(2021, 1, 1, 4)),
    ],
)
def test_java_patterns(pattern, text, expected):
    assert read([text], "timestamp", timestamp=pattern)[0] == [expected]


@pytest.mark.parametrize(
    "pattern", ["qqqq-bb", "yyyy-mm-dd HH:mm", "hh:mm", "yyyy 'at", "", "YYYY"]
)
def test_a_faulty_pattern_is_refused_by_its_option(pattern):
    with pytest.raises(ProgrammingError, match="DATEFORMAT"):
        TextFormat(date=pattern)


def test_the_zone_applies_only_where_the_text_names_none():
    texts = ["2022-01-15 06:00:00", "2050-07-15 06:00:00", "2022-07-15T06:00:00Z"]
    texts += ["2022-11-06 01:30:00", "2022-11-06 02:30:00"]
    assert read(texts, "timestamp", zone=ZoneInfo("America/Los_Angeles"))[0] == [
        datetime(2022, 1, 15, 14),
        datetime(2050, 7, 15, 13),
        datetime(2022, 7, 15, 6),
        datetime(2022, 11, 6, 8, 30),
        datetime(2022, 11, 6, 10, 30),
    ]


def test_binary_decoders():
    assert read(["00ff"], "binary")[0] == [b"00ff"]
    assert read(["00ff", "zz", "0"], "binary", binary="hex")[0] == [b"\0\xff", None, None]
    assert read(["AQI=", "AQI", "A!=="], "binary", binary="base64")[0] == [b"\1\2", b"\1\2", None]
