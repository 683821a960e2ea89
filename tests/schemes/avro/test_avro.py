import io
import json
from datetime import UTC, date, datetime, time
from decimal import Decimal

import fastavro
import pyarrow as pa
import pytest

from headrace import Avro, DataError, Fields, NotSupportedError, ProgrammingError
from headrace.core.values import from_python, to_python
from headrace.schemes.avro import from_properties
from support.files import BytesFile, read_file, write_file


def record(name="r", **fields):
    members = [{"name": key, "type": value} for key, value in fields.items()]
    return {"type": "record", "name": name, "fields": members}


def avro(schema, records, **options):
    stream = io.BytesIO()
    fastavro.writer(stream, schema, records, **options)
    return BytesFile(stream.getvalue(), "a.avro")


def logical(kind, name, /, **more):
    return {"type": kind, "logicalType": name, **more}


def column(file):
    field = Avro().resolved([file]).declared["x"]
    return str(field.type), to_python(read_file(Avro(), file).table["x"], field.type)


@pytest.mark.parametrize(
    ("schema", "stored", "type_string", "value"),
    [
        (["string", "null"], None, "string", None),
        ({"type": "enum", "name": "e", "symbols": ["A", "B"]}, "B", "string", "B"),
        ({"type": "fixed", "name": "f", "size": 2}, b"ab", "binary", b"ab"),
        (logical("int", "date"), -719162, "date", date.min),
        (logical("int", "time-millis"), 1500, "time", time(0, 0, 1, 500000)),
        (
            logical("long", "timestamp-millis"),
            -1,
            "timestamp",
            datetime(1969, 12, 31, 23, 59, 59, 999000),
        ),
        (
            logical("long", "local-timestamp-micros"),
            1,
            "timestamp",
            datetime(1970, 1, 1, 0, 0, 0, 1),
        ),
        (logical("long", "unheard-of"), 1, "bigint", 1),
        (logical("string", "varchar", maxLength=3), "a", "varchar(3)", "a"),
        (
            logical("bytes", "decimal", precision=5, scale=2),
            Decimal("-1.28"),
            "decimal(5,2)",
            Decimal("-1.28"),
        ),
        (
            logical("fixed", "decimal", name="d", size=20, precision=9),
            Decimal(-300),
            "decimal(9,0)",
            -300,
        ),
        (["int", "null", "string"], "a", "uniontype<int,string>", "a"),
        (
            ["int", logical("long", "timestamp-millis")],
            ("long", 0),
            "uniontype<int,timestamp>",
            datetime(1970, 1, 1),
        ),
        (
            record("n.s", a=record("p", v="int"), b="p"),
            {"a": {"v": 1}, "b": {"v": 2}},
            "struct<a:struct<v:int>,b:struct<v:int>>",
            {"a": {"v": 1}, "b": {"v": 2}},
        ),
    ],
)
def test_types_as_fastavro_writes_them(schema, stored, type_string, value):
    assert column(avro(record(x=schema), [{"x": stored}])) == (type_string, [value])


def test_a_union_keeps_the_branch_that_was_written():
    file = avro(record(x=["int", "long"]), [{"x": ("long", 1)}, {"x": ("int", 1)}])
    assert read_file(Avro(), file).table["x"].chunk(0).type_codes.to_pylist() == [1, 0]


def test_values_other_than_records_make_one_column():
    assert read_file(Avro(), avro("long", [1, 2])).table.to_pydict() == {"value": [1, 2]}


def test_a_recursive_schema_is_refused():
    with pytest.raises(NotSupportedError, match=r"a\.avro.*holds itself"):
        column(avro(record(x=["null", "r"]), [{"x": None}]))


def test_a_decimal_beyond_its_precision_is_an_error():
    schema = record(x=logical("bytes", "decimal", precision=2))
    with pytest.raises(DataError, match=r"a\.avro"):
        column(avro(schema, [{"x": (100).to_bytes(2, "big")}]))


def test_hives_calendar_and_clock():
    schema = record(d=logical("int", "date"), t=logical("long", "timestamp-millis"))
    metadata = {"writer.time.zone": "Asia/Seoul", "writer.proleptic": "false"}
    file = avro(schema, [{"d": date(1582, 10, 14), "t": 0}], metadata=metadata)
    expected = {"d": date(1582, 10, 4), "t": datetime(1970, 1, 1, 9)}
    assert read_file(Avro(), file).table.to_pylist() == [expected]


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "bzip2", "xz"])
def test_codecs_both_ways_with_fastavro(codec):
    records = [{"n": n} for n in range(300)]
    file = avro(record(n="long"), records, codec=codec, sync_interval=100)
    assert read_file(Avro(), file, split_bytes=37).table.to_pylist() == records

    scheme = from_properties(None, {"avro.output.codec": codec.upper()})
    written = write_file(scheme, "n bigint", pa.RecordBatch.from_pylist(records))
    reader = fastavro.reader(io.BytesIO(written.data))
    assert (reader.codec, list(reader)) == (codec, records)


def test_zstandard():
    written = write_file(Avro(codec="zstd"), "n bigint", pa.record_batch({"n": [1]}))
    assert b"zstandard" in written.data
    assert b"\x28\xb5\x2f\xfd" in written.data
    assert read_file(Avro(), written).table.to_pylist() == [{"n": 1}]


def test_fastavro_reads_what_is_written():
    fields = Fields(
        "d decimal(20,2), t timestamp, u uniontype<int,array<date>>, m map<string,tinyint>"
    )
    row = {"d": Decimal("-1.28"), "t": datetime(2020, 1, 1), "u": [date.max], "m": {"a": None}}
    batch = pa.record_batch([from_python([row[f.name]], f) for f in fields], fields.to_arrow())
    (found,) = fastavro.reader(io.BytesIO(write_file(Avro(), fields, batch).data))
    assert found == {**row, "t": datetime(2020, 1, 1, tzinfo=UTC)}


@pytest.mark.parametrize("split_bytes", [None, 50])
def test_a_cut_within_a_block_or_a_broken_marker_is_an_error(split_bytes):
    data = avro(record(n="long"), [{"n": n} for n in range(99)], sync_interval=50).data
    sync = data[-16:]
    second = data.index(sync, data.index(sync) + 1)
    cuts = [data[:end] for end in range(1, len(data), 3) if not data[:end].endswith(sync)]
    for damaged in [*cuts, data[:second] + bytes(16) + data[second + 16 :]]:
        with pytest.raises(DataError, match=r"bad\.avro"):
            read_file(Avro("n bigint"), BytesFile(damaged, "bad.avro"), split_bytes=split_bytes)


@pytest.mark.parametrize(
    "fields",
    ["x map<int,int>", "x uniontype<int,smallint>", "x uniontype<int>", "s struct<`x y`:int>"],
)
def test_what_avro_cannot_hold_is_refused_before_a_job_starts(fields):
    with pytest.raises(NotSupportedError, match='"x'):
        Avro().check_writable(Fields(fields))


def test_a_table_may_state_its_columns_as_a_schema():
    literal = json.dumps(record(a="int"))
    assert from_properties(None, {"avro.schema.literal": literal}).declared == Fields("a int")
    with pytest.raises(ProgrammingError, match=r"avro\.schema\.literal"):
        from_properties(None, {"avro.schema.literal": "{}"})


def test_estimate():
    file = avro(record(s="string"), [{"s": "x" * 50}] * 1000, sync_interval=2000)
    assert Avro().estimate([file]).rows == pytest.approx(1000, rel=0.05)
