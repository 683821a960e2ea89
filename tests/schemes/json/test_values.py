"""What each type accepts."""

from datetime import date, datetime, time
from decimal import Decimal

import pytest

from headrace import DataError
from headrace.schemes.json import Json
from support.json_files import read, serde, tajo

GOOD = [
    ("tinyint", "-128", -128),
    ("bigint", "9007199254740993", 9007199254740993),
    ("int", '" +5 "', 5),
    ("int", "12.0", 12),
    ("double", '"1e2"', 100.0),
    ("double", '"-Infinity"', float("-inf")),
    ("decimal(20,3)", "98765432109876543.219", Decimal("98765432109876543.219")),
    ("decimal(4,1)", "1.25e1", Decimal("12.5")),
    ("boolean", '"TRUE"', True),
    ("binary", '"AQI="', b"\x01\x02"),
    ("binary", r'"\/w=="', b"\xff"),
    ("date", '"2024-02-29"', date(2024, 2, 29)),
    ("time", '"10:11:12.5"', time(10, 11, 12, 500000)),
    ("string", r'"caf\u00e9 \"x\"\n\ud83c\udf0a\u0000\\"', 'café "x"\n🌊\0\\'),
    ("string", "2.50", "2.50"),
    ("string", "false", "false"),
    ("string", '"null"', "null"),
    ("string", r'{ "K": [1, "a \" b", null], "e": { } }', r'{"K":[1,"a \" b",null],"e":{}}'),
    ("timestamp", '"2022-03-01T02:00:00+05:30"', datetime(2022, 2, 28, 20, 30)),
    ("timestamp", "1700000000", datetime(2023, 11, 14, 22, 13, 20)),
    ("timestamp", '"1700000000123"', datetime(2023, 11, 14, 22, 13, 20, 123000)),
    ("timestamp", "1700000000123.5", datetime(2023, 11, 14, 22, 13, 20, 123500)),
    ("timestamp", "1.7E9", datetime(2023, 11, 14, 22, 13, 20)),
    ("timestamp", "-0.25", datetime(1969, 12, 31, 23, 59, 59, 750000)),
    ("timestamp", "-1000000000000", datetime(1938, 4, 24, 22, 13, 20)),
    ("array<int>", "7", [7]),
    ("array<array<int>>", "[1,[2,3],[],null]", [[1], [2, 3], [], None]),
    ("array<struct<x:int>>", '{"x":1}', [{"x": 1}]),
    ("array<int>", '""', None),
    ("map<string,int>", '""', None),
    ("struct<x:int>", '""', None),
    ("map<int,string>", '{"1":2,"-3":null}', {1: "2", -3: None}),
    ("map<string,int>", r'{"A":1,"a":2,"\u00e9":3}', {"A": 1, "a": 2, "é": 3}),
    ("struct<x:int,y:string>", '[1,"b"]', {"x": 1, "y": "b"}),
    ("struct<x:int,y:string>", '{"Y":"b","z":[]}', {"x": None, "y": "b"}),
    ("uniontype<int,string>", '"77"', 77),
    ("uniontype<int,string>", "2.5", "2.5"),
    ("uniontype<array<int>,int>", "3", 3),
    ("uniontype<array<int>,array<string>>", '[1,"b"]', ["1", "b"]),
    ("uniontype<struct<x:int>,map<string,string>>", '{"x":"b"}', {"x": "b"}),
    ("uniontype<struct<x:int>,string>", "[1]", "[1]"),
    ("array<uniontype<int,boolean>>", "[1,true,null]", [1, True, None]),
]
BAD = [
    ("int", "1.5"),
    ("int", "1e3"),
    ("int", '""'),
    ("int", "[1]"),
    ("tinyint", "128"),
    ("float", "1e60"),
    ("decimal(5,2)", "1234"),
    ("boolean", "1"),
    ("binary", "1234"),
    ("varchar(2)", '"abc"'),
    ("date", '"2023-02-29"'),
    ("timestamp", "999999999999"),
    ("timestamp", "1700000000123456"),
    ("timestamp", "-9223372036854775808"),
    ("timestamp", "1700000000.1234567"),
    ("timestamp(9)", "99999999999"),
    ("array<int>", '[1,"deep"]'),
    ("struct<x:int>", "5"),
    ("struct<x:int>", "[1,2]"),
    ("struct<x:int>", '{"x":1,"X":2}'),
    ("map<string,int>", "[]"),
    ("map<int,int>", '{"a":1,"b":2}'),
    ("map<int,int>", '{"1":1,"01":2}'),
    ("uniontype<int,array<int>>", '"x"'),
]


@pytest.mark.parametrize(("type", "text", "value"), GOOD)
def test_good_values(type, text, value):
    lines = f'{{"v":{text}}}\n{{}}\n{{"v":null}}\n{{"v":{text}}}'
    assert read(Json(f"v {type}"), lines).rows == [(value,), (None,), (None,), (value,)]


@pytest.mark.parametrize(("type", "text"), BAD)
def test_a_bad_value_is_an_error_or_only_its_column_is_null(type, text):
    fields, lines = f"id int, v {type}", f'{{"id":1}}\n{{"id":2,"v":{text}}}\n'
    with pytest.raises(DataError, match=r'in\.json, line 2: column "v'):
        read(Json(fields), lines)
    assert read(Json(fields), lines, "id int").rows == [(1,), (2,)]
    forced = read(Json(fields, bad_records_action="force"), lines)
    assert forced.rows == [(1, None), (2, None)]
    assert [(record.line, record.column) for record in forced.bad] == [(2, "v")]


def test_epochs_and_text_mix_in_one_column():
    lines = '{"t":86400}\n{"t":"1970-01-03 00:00:00"}\n{"t":259200.0}\n'
    assert read(Json("t timestamp"), lines).rows == [(datetime(1970, 1, d),) for d in (2, 3, 4)]


def test_nanosecond_epochs_are_exact():
    table = read(Json("t timestamp(9)"), '{"t":1700000000.123456789}').table
    assert table["t"][0].value == 1700000000123456789


def test_the_zone_applies_only_to_text_without_an_offset():
    lines = '{"t":"2022-07-15 06:00:00"}\n{"t":"2022-07-15T06:00:00Z"}\n{"t":1657864800}'
    rows = read(tajo("t timestamp", {"timezone": "PST"}), lines).rows
    assert [row[0].hour for row in rows] == [13, 6, 6]


def test_date_patterns():
    scheme = Json("d date, t timestamp", dateformat="dd/MM/yyyy", timestampformat="yyyyMMddHH")
    rows = read(scheme, '{"d":"01/03/2024","t":2024030110}').rows
    assert rows == [(date(2024, 3, 1), datetime(2024, 3, 1, 10))]


def test_the_serde_lowers_every_key_but_no_value():
    line = r'{"M":{"RYE":"X"},"S":{"Éa":[{"B":"C:\"D\":"}],"":1}}' + '\n{"s":"A"}\n{"s":["B"]}'
    assert read(serde("m map<string,string>, s string"), line).rows == [
        ({"rye": "X"}, r'{"éa":[{"b":"C:\"D\":"}],"":1}'),
        (None, "A"),
        (None, '["B"]'),
    ]


def test_case_sensitive_keys():
    properties = {"case.insensitive": "false", "mapping.low": "rate", "mapping.up": "Rate"}
    scheme = serde("ID int, low int, up int", properties)
    assert read(scheme, '{"rate":1,"Rate":2,"ID":9}\n{"id":8}').rows == [
        (None, 1, 2),
        (8, None, None),
    ]


def test_mapping_reaches_nested_fields_and_may_share_a_key():
    scheme = Json("src string, dst string, legs array<struct<src:int>>", mapping={"SRC": "Dst"})
    line = '{"dst":"sea","src":"unused","legs":[{"DST":1}]}'
    assert read(scheme, line).rows == [("sea", "sea", [{"src": 1}])]


def test_a_dotted_key_gives_way_to_the_underscored_one():
    lines = '{"a.b":1}\n{"a_b":2,"a.b":3}\n{"a.b":3,"a_b":null}\n'
    assert read(Json("a_b int", dots_in_keys=True), lines).rows == [(1,), (2,), (None,)]
    assert read(Json("a_b int"), lines).rows == [(None,), (2,), (None,)]


def test_part_of_a_struct_keeps_positions_and_verdicts():
    scheme = Json("s struct<a:int,b:int>", ignore_malformed_json=True)
    lines = '{"s":[1,2]}\n{"s":{"a":"x","b":3}}'
    assert read(scheme, lines, "s struct<b:int>").rows == [({"b": 2},), (None,)]


def test_a_self_describing_table_offers_any_path():
    scheme = tajo(None)
    names = ["Owner", "owner.home.town", "a.b", "nowhere"]
    fields = ", ".join(f"`{name}` {scheme.virtual_field(name).type}" for name in names)
    lines = '{"owner":{"home":{"Town":7}},"a.b":true}\n{"owner":["x"],"a":{"b":1.0}}'
    assert len(scheme.declared) == 0
    assert read(scheme, lines, fields).rows == [
        ('{"home":{"Town":7}}', "7", "true", None),
        ('["x"]', None, "1.0", None),
    ]
    assert tajo("a int").virtual_field("b") is None
