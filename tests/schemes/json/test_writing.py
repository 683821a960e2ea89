import json
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace import ProgrammingError
from headrace.core.batches import batch_of
from headrace.core.fields import Fields
from headrace.core.types import Field
from headrace.core.values import from_python
from headrace.schemes.json import Json, to_json
from support import strategies
from support.files import write_file
from support.json_files import read


def written(scheme, fields, *rows):
    fields = Fields(fields)
    columns = [
        from_python(values, field)
        for field, values in zip(fields, zip(*rows, strict=True), strict=True)
    ]
    return write_file(scheme, fields, batch_of(fields, columns, len(rows))).data.decode()


def test_null_fields_are_left_out_unless_explicit():
    fields = "id int, pos struct<x:int,y:int>, xs array<int>, m map<int,int>"
    rows = (None, {"x": None, "y": 2}, [None, 3], {1: None}), (None, None, None, None)
    assert written(Json(), fields, *rows) == '{"pos":{"y":2},"xs":[null,3],"m":{"1":null}}\n{}\n'
    assert written(Json(explicit_null=True), fields, *rows).splitlines() == [
        '{"id":null,"pos":{"x":null,"y":2},"xs":[null,3],"m":{"1":null}}',
        '{"id":null,"pos":null,"xs":null,"m":null}',
    ]


def test_timestamps_are_utc_unless_a_zone_is_given():
    row = (datetime(2020, 1, 31, 10, 0, 0, 250000),)
    assert written(Json(), "t timestamp", row) == '{"t":"2020-01-31T10:00:00.25Z"}\n'
    assert written(Json(timezone="UTC+9"), "t timestamp", row) == '{"t":"2020-01-31 19:00:00.25"}\n'


def test_keys_follow_the_mapping():
    scheme = Json(mapping={"a": 'x "1"'})
    assert written(scheme, "s struct<a:int>", ({"a": 1},)) == '{"s":{"x \\"1\\"":1}}\n'
    with pytest.raises(ProgrammingError, match='"b"'):
        Json(mapping={"a": "B"}).check_writable(Fields("s array<struct<a:int,b:int>>"))


def test_header_lines_cost_no_rows():
    scheme = Json("a int", text_skip_headerlines=2)
    assert read(scheme, written(scheme, "a int", (1,))).rows == [(1,)]


def test_to_json_of_scalars():
    def texts(type, *values):
        field = Fields(f"v {type}")["v"]
        return to_json(from_python(values, field), field.type).to_pylist()

    assert texts("double", 1.0, float("nan"), None) == ["1.0", '"NaN"', None]
    assert texts("binary", b"\x01\x02") == ['"AQI="']
    assert texts("uniontype<int,string>", 1, "a", None) == ["1", '"a"', None]
    every_escape = "".join(map(chr, range(130))) + "🌊"
    assert texts("string", every_escape) == [json.dumps(every_escape, ensure_ascii=False)]


# UNIONTYPE<INT,STRING> is left out: it reads the text "1" as a number.
TYPES = strategies.data_types((*strategies.SCALARS, strategies.UNIONS[1]))


@given(
    st.data(),
    st.lists(TYPES, min_size=1, max_size=4),
    st.booleans(),
    st.sampled_from([None, "PST"]),
)
def test_writing_then_reading_is_exact(data, types, explicit_null, timezone):
    fields = Fields(*(Field(f"C{index}", each) for index, each in enumerate(types)))
    row = st.tuples(*map(strategies.values, types))
    rows = data.draw(st.lists(row, min_size=1, max_size=5))
    scheme = Json(fields, explicit_null=explicit_null, timezone=timezone)
    text = written(scheme, fields, *rows)
    assert all(isinstance(json.loads(line), dict) for line in text.split("\n")[:-1])
    assert read(scheme, text, fields).rows == rows
