"""Times flows of built-in operations against the equal SQL, from the same files to the same format.

Usage: python benchmarks/flow.py [--rows N] [--repeat N]
Fails if a flow's rows differ from the query's, or if it takes more than 10% longer.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import orc

from headrace import (
    AggregateBy,
    CountBy,
    Each,
    Every,
    Fields,
    Flow,
    GroupBy,
    HashJoin,
    Hfs,
    OrcFile,
    Parquet,
    Pipe,
    SinkMode,
    Sql,
    SumBy,
    Write,
)
from headrace.core.settings import Settings
from headrace.operations import Count, DateParser, ExpressionFunction, RegexSplitGenerator, Where
from headrace.pipeline.runner import Runner

MOST_RATIO = 1.1
FILES, PEOPLE = 8, 100_000


def make_data(root, rows):
    random = np.random.default_rng(0)

    def words(choices, count):
        return pa.array([f"w{n}" for n in range(choices)]).take(
            random.integers(choices, size=count)
        )

    for name in ("orders", "people"):
        (root / name).mkdir()
    count = rows // FILES
    for number in range(FILES):
        days = pa.array(random.integers(19_000, 20_000, count, np.int32), pa.date32())
        orders = {
            "customer": random.integers(PEOPLE, size=count),
            "cents": random.integers(100_000, size=count),
            "day": days.cast(pa.string()),
            "note": pc.binary_join_element_wise(*(words(5000, count) for _ in range(4)), " "),
        }
        orc.write_table(pa.table(orders), root / f"orders/{number}.orc")
    people = {"id": np.arange(PEOPLE), "country": words(200, PEOPLE)}
    orc.write_table(pa.table(people), root / "people/0.orc")


def jobs():
    orders = Pipe("orders")
    words = Each(orders, "note", RegexSplitGenerator("word", " "))
    joined = HashJoin(Each(orders, Where("cents > 500")), "customer", Pipe("people"), "id")
    dated = Each(orders, "day", DateParser("yyyy-MM-dd"), Fields.ALL)
    monthly = Each(dated, ExpressionFunction("month, taxed", "month(ts)", "cents * 2"))
    return {
        "word count": (
            Every(GroupBy(words, "word"), Count("n")),
            "SELECT word, count(*) n FROM orders LATERAL VIEW explode(split(note, ' ')) w AS word"
            " GROUP BY word",
        ),
        "join": (
            AggregateBy(joined, "country", CountBy("n"), SumBy("cents", "total")),
            "SELECT country, count(*) n, sum(cents) total FROM orders JOIN people ON customer = id"
            " WHERE cents > 500 GROUP BY country",
        ),
        "parse": (
            AggregateBy(monthly, "month", SumBy("taxed", "total")),
            "SELECT month(to_timestamp(day, 'yyyy-MM-dd')) month, sum(cents * 2) total FROM orders"
            " GROUP BY 1",
        ),
    }


def compare(root, pipe, sql, repeat):
    """The best time of each, taken in turns."""
    names = [name for name in ("orders", "people") if name in sql]
    sources = {name: Hfs(OrcFile.source().build(), root / name) for name in names}
    sink = Hfs(Parquet(), root / "out", SinkMode.REPLACE)
    ways = {
        "flow": Flow("flow", sources, {pipe: sink}).complete,
        "sql": lambda: Runner(None).run(
            lambda p: p | Sql(sql, **sources) | Write(sink), Settings()
        ),
    }
    best, rows = dict.fromkeys(ways, float("inf")), {}
    for _ in range(repeat):
        for name, way in ways.items():
            start = time.perf_counter()
            way()
            best[name] = min(best[name], time.perf_counter() - start)
            table = sink.read()
            rows[name] = table.sort_by(table.column_names[0])
    if not rows["flow"].equals(rows["sql"]):
        sys.exit(f"The flow's rows differ from those of: {sql}")
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--repeat", type=int, default=3)
    given, ratios = parser.parse_args(), []
    with tempfile.TemporaryDirectory(prefix="bench-flow-") as folder:
        make_data(Path(folder), given.rows)
        print(f"{'job':12}{'flow s':>8}{'SQL s':>8}{'ratio':>8}")
        for name, (pipe, sql) in jobs().items():
            best = compare(Path(folder), pipe, sql, given.repeat)
            ratios.append(best["flow"] / best["sql"])
            print(f"{name:12}{best['flow']:8.2f}{best['sql']:8.2f}{ratios[-1]:8.2f}")
    return max(ratios) > MOST_RATIO


if __name__ == "__main__":
    sys.exit(main())
