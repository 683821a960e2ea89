"""TPC-H's queries 1 and 6 as one would write them in plain Beam, with a dict for each row."""

import os
import pickle
import tempfile
from datetime import date
from decimal import Decimal
from pathlib import Path

import apache_beam as beam
import tpch_data
from apache_beam.options.pipeline_options import PipelineOptions
from pyarrow import orc

LEAST_DISCOUNT, MOST_DISCOUNT = Decimal("0.05"), Decimal("0.07")


class ColumnSums(beam.CombineFn):
    def create_accumulator(self):
        return None

    def add_input(self, sums, values):
        return values if sums is None else [a + b for a, b in zip(sums, values, strict=True)]

    def merge_accumulators(self, parts):
        return [sum(column) for column in zip(*filter(None, parts), strict=True)]

    def extract_output(self, sums):
        return sums


def rows_of(path, columns):
    for batch in orc.read_table(path, columns).to_batches(10_000):
        yield from batch.to_pylist()


def pricing_terms(row):
    quantity, price, discount = row["l_quantity"], row["l_extendedprice"], row["l_discount"]
    discounted = price * (1 - discount)
    terms = [quantity, price, discounted, discounted * (1 + row["l_tax"]), discount, 1]
    return (row["l_returnflag"], row["l_linestatus"]), terms


def pricing_row(key, sums):
    quantity, price, discounted, charge, discount, count = sums
    averages = (quantity / count, price / count, discount / count)
    return (*key, quantity, price, discounted, charge, *averages, count)


def query_1(files):
    columns = [
        "quantity",
        "extendedprice",
        "discount",
        "tax",
        "returnflag",
        "linestatus",
        "shipdate",
    ]
    return (
        files
        | beam.FlatMap(rows_of, [f"l_{name}" for name in columns])
        | beam.Filter(lambda row: row["l_shipdate"] <= date(1998, 9, 2))
        | beam.Map(pricing_terms)
        | beam.CombinePerKey(ColumnSums())
        | beam.MapTuple(pricing_row)
    )


def query_6(files):
    return (
        files
        | beam.FlatMap(rows_of, ["l_quantity", "l_extendedprice", "l_discount", "l_shipdate"])
        | beam.Filter(
            lambda row: (
                row["l_shipdate"].year == 1994
                and LEAST_DISCOUNT <= row["l_discount"] <= MOST_DISCOUNT
                and row["l_quantity"] < 24
            )
        )
        | beam.Map(lambda row: row["l_extendedprice"] * row["l_discount"])
        | beam.CombineGlobally(sum)
        | beam.Map(lambda revenue: (revenue,))
    )


def run(folder, sql, workers):
    """Worker processes let Python rows use every core."""
    query = {tpch_data.queries()[1]: query_1, tpch_data.queries()[6]: query_6}[sql]
    flags = [f"--direct_num_workers={workers}", "--direct_running_mode=multi_processing"]
    os.environ["PYTHONPATH"] = str(Path(__file__).parent)
    with tempfile.TemporaryDirectory() as scratch:
        result = Path(scratch, "rows")
        with beam.Pipeline("FnApiRunner", PipelineOptions(flags)) as pipeline:
            files = pipeline | beam.Create(sorted(map(str, Path(folder).glob("*.orc"))))
            rows = query(files) | beam.combiners.ToList()
            rows | "Save" >> beam.Map(lambda found: result.write_bytes(pickle.dumps(found)))
        return sorted(pickle.loads(result.read_bytes()))
