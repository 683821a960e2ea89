"""What has to hold for any input."""

from contextlib import suppress
from unittest.mock import patch

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.core.errors import DataError, Error
from headrace.core.fields import Fields
from headrace.schemes.csv import Csv, TextDelimited, from_properties
from support.files import BytesFile, read_file, write_file

FIELDS = "n int, s string"
IGNORE = {"bad_records_action": "ignore"}
SCHEMES = {
    "default": Csv(FIELDS, fileheader="n,s", commentchar="#", **IGNORE),
    "header": Csv(FIELDS, commentchar="", skip_empty_line=False, **IGNORE),
    "force": Csv("s string, n string", header=False, commentchar="", bad_records_action="force"),
    "multiline": Csv(FIELDS, header=False, commentchar="", multiline=True, **IGNORE),
    "empty null": Csv(FIELDS, header=False, commentchar="", serialization_null_format="", **IGNORE),
    "long delimiter": TextDelimited(FIELDS, text_delimiter=",,", quote_char='"', **IGNORE),
    "table": from_properties(FIELDS, {"text.error-tolerance.max-num": "-1"}, "csv"),
    "hive": from_properties(FIELDS, {"field.delim": ",", "escape.delim": "\\", **IGNORE}, "hive"),
}
PIECES = st.sampled_from(
    [b"1", b"a", b",", b",,", b'"', b'""', b"\\", b"\\N", b" ", b"#", b"\n", b"\r\n", b"\xff"]
)
NOISE = st.lists(PIECES, max_size=4).map(b"".join)
FIELD = NOISE | NOISE.map(b'"%s"'.__mod__) | st.just(b"7")
LINE = st.tuples(FIELD, st.sampled_from([b",", b",", b",,"]), FIELD).map(b"".join)
FILES = st.lists(LINE, max_size=8).map(lambda lines: BytesFile(b"\n".join([b"", b"n,s", *lines])))


@pytest.mark.parametrize("name", SCHEMES)
@given(FILES)
def test_the_fast_and_slow_routes_agree(name, file):
    with patch("headrace.schemes.csv.grid._LONGEST_LINE", 0):
        slow = read_file(SCHEMES[name], file)
    assert read_file(SCHEMES[name], file) == slow


@pytest.mark.parametrize("name", SCHEMES)
@given(FILES, st.integers(1, 30), st.integers(3, 20))
def test_any_split_and_block_size_give_the_same_rows_and_rejects(name, file, split, block):
    whole = read_file(SCHEMES[name], file)
    with patch.multiple("headrace.schemes.lines.framing", BLOCK_BYTES=block, _SMALL_READ=block):
        assert read_file(SCHEMES[name], file, split_bytes=split) == whole


@given(FILES, st.sampled_from([Fields(), "s string", "n int"]))
def test_read_is_kept_plus_rejected_whichever_columns_are_selected(file, select):
    whole = read_file(SCHEMES["default"], file)
    part = read_file(SCHEMES["default"], file, select)
    assert (part.bad, part.counts) == (whole.bad, whole.counts)
    assert part.counts["records"] == part.counts["rows_read"] + len(part.bad)
    assert part.counts["rows_read"] == whole.table.num_rows


TEXTS = st.none() | st.lists(st.sampled_from([*'a1,;:"\\# \r\n~\ufeff', "\\N"]), max_size=5).map(
    "".join
)
RECORDS = st.lists(st.fixed_dictionaries({"s": TEXTS, "t": TEXTS}), max_size=4)
TWO_TEXTS = "s string, t string"


def written_and_read(scheme, records):
    batch = pa.RecordBatch.from_pylist(records, scheme.declared.to_arrow())
    try:
        file = write_file(scheme, scheme.declared, batch)
    except DataError:
        return None
    return read_file(scheme, file, split_bytes=16).table.to_pylist()


@pytest.mark.parametrize(
    "scheme",
    [
        Csv(TWO_TEXTS, multiline=True),
        Csv(TWO_TEXTS, multiline=True, line_separator=",~", header=False),
        Csv(TWO_TEXTS, multiline=True, delimiter=";", quotechar="~", encoding="utf-16"),
    ],
)
@given(RECORDS)
def test_csv_holds_any_text(scheme, records):
    assert written_and_read(scheme, records) == records


@pytest.mark.parametrize(
    "scheme",
    [
        TextDelimited(TWO_TEXTS, text_delimiter="::"),
        from_properties(TWO_TEXTS, {}, "csv"),
        from_properties(TWO_TEXTS, {}, "opencsv"),
        from_properties(TWO_TEXTS, {"field.delim": ",", "escape.delim": "\\"}, "hive"),
    ],
)
@given(RECORDS)
def test_a_table_reads_back_whatever_it_agrees_to_write(scheme, records):
    assert written_and_read(scheme, records) in (records, None)


NESTED = "xs array<string>, m map<int,struct<a:string,b:array<double>>>"
DOUBLES = st.none() | st.lists(st.none() | st.floats(allow_nan=False), max_size=2)
STRUCTS = st.none() | st.fixed_dictionaries({"a": TEXTS, "b": DOUBLES})
MAPS = st.dictionaries(st.integers(0, 9), STRUCTS, max_size=2).map(lambda map: list(map.items()))


@pytest.mark.parametrize(
    "scheme",
    [
        Csv(NESTED, multiline=True, complex_delimiter_level_1=";"),
        from_properties(NESTED, {"collection.delim": ";", "escape.delim": "\\"}, "hive"),
    ],
)
@given(st.none() | st.lists(TEXTS, max_size=3), st.none() | MAPS)
def test_nested_values_read_back_or_are_refused(scheme, xs, m):
    records = [{"xs": xs, "m": m}, {"xs": ["a"], "m": None}]
    assert written_and_read(scheme, records) in (records, None)


EVERY_KIND = "a decimal(5,2), b timestamp, c map<date,struct<x:float,y:boolean>>"


@pytest.mark.parametrize(
    "scheme",
    [Csv(), Csv(EVERY_KIND, header=False, bad_records_action="force"), Csv(encoding="utf-16")],
)
@given(st.lists(st.binary(max_size=8) | PIECES | st.sampled_from([b"\1", b"\2", b"\3", b"\r"])))
def test_random_bytes_give_rows_or_a_clear_error(scheme, pieces):
    with suppress(Error):
        read_file(scheme, BytesFile(b"".join(pieces))).table.validate(full=True)
