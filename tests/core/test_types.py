import pyarrow as pa
import pytest

from headrace import NotSupportedError, ProgrammingError
from headrace.core import types
from headrace.core.type_strings import MAX_NESTING, parse_type

HIVE_TYPES = {
    "boolean": pa.bool_(),
    "tinyint": pa.int8(),
    "smallint": pa.int16(),
    "int": pa.int32(),
    "bigint": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "string": pa.string(),
    "char(3)": pa.string(),
    "varchar(5)": pa.string(),
    "binary": pa.binary(),
    "decimal(10,2)": pa.decimal128(10, 2),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
    "timestamp(9)": pa.timestamp("ns"),
    "array<int>": pa.list_(pa.int32()),
    "map<string,int>": pa.map_(pa.string(), pa.int32()),
    "struct<x:int,`a ``b`:date>": pa.struct({"x": pa.int32(), "a `b": pa.date32()}),
    "uniontype<int,string>": pa.sparse_union(
        [pa.field("tag0", pa.int32()), pa.field("tag1", pa.string())]
    ),
}


@pytest.mark.parametrize(("text", "arrow"), HIVE_TYPES.items())
def test_a_type_string_reads_back_and_has_an_arrow_type(text, arrow):
    parsed = parse_type(text)
    assert str(parsed) == text
    assert parsed.to_arrow() == arrow
    assert types.from_arrow(arrow).to_arrow() == arrow


@pytest.mark.parametrize(
    ("spelling", "meaning"),
    [
        ("INT8", "bigint"),
        ("Float4", "float"),
        ("TEXT", "string"),
        ("DOUBLE PRECISION", "double"),
        ("decimal", "decimal(10,0)"),
        ("NUMERIC ( 5 )", "decimal(5,0)"),
        ("RECORD (a INT1, b RECORD (c BLOB))", "struct<a:tinyint,b:struct<c:binary>>"),
        ("struct<a: int COMMENT 'it, > all'>", "struct<a:int>"),
    ],
)
def test_other_spellings(spelling, meaning):
    assert str(parse_type(spelling)) == meaning


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("strng", 'Did you mean "string"'),
        ("array<int", 'expected ">", found the end'),
        ("map<int>", "1 types are given where 2 must be"),
        ("map<array<int>,int>", "key must be a scalar"),
        ("decimal(39,0)", "precision is 1 to 38"),
        ("char(0)", "1 to 255"),
        ("struct<a:int,A:int>", '"A" is repeated'),
        ("int int", "expected the end"),
        ("array<" * 5000 + "int" + ">" * 5000, f"at most {MAX_NESTING} deep"),
    ],
    ids=lambda value: value[:20],
)
def test_a_wrong_type_string_names_its_fault(text, message):
    with pytest.raises(ProgrammingError, match=message):
        parse_type(text)


def test_unsigned_arrow_types_widen_so_that_every_value_fits():
    assert types.from_arrow(pa.uint32()) == types.BIGINT
    assert types.from_arrow(pa.uint64()) == types.DecimalType(20, 0)


def test_an_arrow_type_with_no_equal_is_refused():
    with pytest.raises(NotSupportedError, match="duration"):
        types.from_arrow(pa.duration("s"))
