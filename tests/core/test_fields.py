import pickle

import pyarrow as pa
import pytest

from headrace import Csv, Fields, Json, Parquet, ProgrammingError
from headrace.core.types import INT


def test_every_spelling_gives_the_same_fields():
    fields = Fields("a int, b string")
    assert fields == Fields("struct<a:int,b:string>")
    assert fields == Fields(pa.schema({"a": pa.int32(), "b": pa.large_string()}))
    assert fields == Fields.join("a int", Fields("b string"))
    assert fields == Fields(str(fields)) == pickle.loads(pickle.dumps(fields))


def test_names_keep_their_case_but_match_without_it():
    fields = Fields("Id int, Address struct<Zip:int>")
    assert fields.select(["ID"]).names == ["Id"]
    assert fields.type_at(["address", "ZIP"]) == INT
    with pytest.raises(ProgrammingError, match='"ID" is repeated'):
        Fields(fields, "ID int")


def test_an_unknown_name_suggests_the_nearest():
    with pytest.raises(ProgrammingError, match='Did you mean "total"'):
        Fields("id int, total double")["totl"]


def test_names_and_positions_need_no_types():
    fields = Fields("a, `b c`", "d int")
    assert fields.names == ["a", "b c", "d"]
    assert fields == Fields(["a", "`b c`"]) + "d int"
    assert fields - Fields(0, "D") == Fields("`b c`")
    assert fields.rename("d, a", "x, y") == Fields("y", "`b c`", "x int")
    assert fields.select(Fields(-1, "a")) == Fields("d int", "a")
    with pytest.raises(ProgrammingError, match="Wanted: z\nAvailable: a, b c, d"):
        fields.subtract("z")


@pytest.mark.parametrize("fields", ["a", "a, b", Fields("a int", "b")])
@pytest.mark.parametrize("scheme", [Csv, Json, Parquet])
def test_a_scheme_says_that_fields_need_types(scheme, fields):
    with pytest.raises(ProgrammingError, match="need types"):
        scheme(fields)
