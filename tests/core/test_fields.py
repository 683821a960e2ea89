import pickle

import pyarrow as pa
import pytest

from headrace import Fields, ProgrammingError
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
