import dataclasses
import typing
from datetime import date, datetime
from decimal import Decimal

import apache_beam as beam
import pyarrow as pa
import pytest

from headrace import DataError, Fields, FromRows, ProgrammingError, Sql, ToRows, WithFields
from headrace.pipeline.rows import as_batches
from support.pipelines import collected, collected_rows

FIELDS = (
    "id int, price decimal(6,2), day date, at timestamp, tags array<string>,"
    " pages map<string,struct<url:string>>, page struct<url:string,hits:array<int>>"
)
ROW = {
    "id": 1,
    "price": Decimal("12.50"),
    "day": date(1, 1, 1),
    "at": datetime(9999, 12, 31, 23, 59, 59, 999999),
    "tags": ["a", None],
    "pages": {"home": {"url": "/"}},
    "page": {"url": "/x", "hits": [1, 2]},
}


class Sale(typing.NamedTuple):
    item: str
    qty: int | None
    sizes: list[float]


@dataclasses.dataclass
class Item:
    name: str
    id: int


def test_rows_keep_their_values_and_types_through_a_shuffle(new_pipeline, tmp_path):
    with new_pipeline() as p:
        rows = p | beam.Create([ROW, {}]) | FromRows(FIELDS) | ToRows() | beam.Reshuffle()
        batches, fields = as_batches(rows)
        again = collected(batches | beam.FlatMap(lambda batch: batch.to_pylist()), tmp_path)
        urls = collected(rows | beam.Map(lambda row: row.page and row.page.url), tmp_path)
    assert fields == Fields(FIELDS)
    assert set(urls()) == {"/x", None}
    assert {**ROW, "pages": [("home", {"url": "/"})]} in again()
    assert dict.fromkeys(ROW) in again()


def test_from_rows_takes_every_kind_of_row(new_pipeline, tmp_path):
    kinds = [(1, "a"), {"NAME": "b", "id": 2}, beam.Row(name="c", id=3), Item("d", 4)]
    with new_pipeline() as p:
        given = p | beam.Impulse() | beam.FlatMap(lambda _: kinds)
        rows = collected_rows(given | FromRows("id int, name string"), tmp_path)
    assert rows() == [(1, "a"), (2, "b"), (3, "c"), (4, "d")]


@pytest.mark.parametrize(
    ("row", "named"), [({"id": 1.5}, "id"), ({"id": 2**31}, "id"), ({"idd": 1}, "idd")]
)
def test_a_value_that_would_be_changed_or_lost_is_an_error(new_pipeline, row, named):
    with pytest.raises(DataError, match=named), new_pipeline() as p:
        p | beam.Create([row]) | FromRows("id int")


def test_sql_takes_rows_that_have_a_beam_schema(new_pipeline, tmp_path):
    sales = [Sale("nut", 2, [0.5]), Sale("nut", None, []), Sale("bolt", 3, [1.0, 2.0])]
    with new_pipeline() as p:
        given = p | beam.Create(sales).with_output_types(Sale)
        query = Sql("SELECT item, sum(qty), max(sizes[0]) FROM PCOLLECTION GROUP BY item")
        rows = collected_rows(given | query, tmp_path)
    assert rows() == [("bolt", 3, 1.0), ("nut", 2, 0.5)]


def test_elements_with_no_schema_are_refused(new_pipeline):
    with pytest.raises(ProgrammingError, match=r"FromRows\(fields\)"):
        new_pipeline() | beam.Create([1]) | Sql("SELECT * FROM PCOLLECTION")


def test_with_fields_restates_the_fields_after_a_map(new_pipeline, tmp_path):
    with new_pipeline() as p:
        made = p | beam.Create([3]) | beam.Map(lambda n: pa.table({"N": range(n)}))
        rows = collected_rows(made | WithFields("n int"), tmp_path)
    assert rows() == [(0,), (1,), (2,)]
