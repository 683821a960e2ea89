"""Times TPC-H on ORC in headrace and its peers, one after another, and checks every answer.

Each engine has a process of its own. It runs all the queries once to warm up, and then `repeats`
more times; the best time of each query counts.
"""

import argparse
import math
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from decimal import Decimal

import tpch_data
from engines import ENGINES


def measure(engine, tables, queries, repeats):
    run = ENGINES[engine](tables)
    seconds, answers = dict.fromkeys(queries, math.inf), {}
    for _ in range(1 + repeats):
        for number, sql in queries.items():
            start = time.perf_counter()
            answers[number] = run(sql)
            seconds[number] = min(seconds[number], time.perf_counter() - start)
    return seconds, answers, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024**2


def agree(rows, expected):
    """Engines round decimal quotients differently, and break ties in ORDER BY as they like."""

    def is_fraction(value):
        return isinstance(value, float | Decimal)

    def in_order(unordered):
        return sorted(unordered, key=lambda row: [str(v) for v in row if not is_fraction(v)])

    return len(rows) == len(expected) and all(
        math.isclose(got, want, rel_tol=1e-9, abs_tol=1e-4) if is_fraction(want) else got == want
        for row, wanted in zip(in_order(rows), in_order(expected), strict=True)
        for got, want in zip(row, wanted, strict=True)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--queries", type=int, nargs="+", default=range(1, 23))
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=["headrace", "spark"])
    parser.add_argument("--repeats", type=int, default=2)
    args = parser.parse_args()
    tables = tpch_data.tables(args.scale)
    queries = {number: tpch_data.queries()[number] for number in args.queries}

    times, peaks, expected = {}, {}, None
    for engine in dict.fromkeys(["duckdb", *args.engines]):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            job = process.submit(measure, engine, tables, queries, args.repeats)
            times[engine], answers, peaks[engine] = job.result()
        expected = expected or answers
        if wrong := [number for number in queries if not agree(answers[number], expected[number])]:
            raise SystemExit(f"{engine} and duckdb disagree on queries {wrong}.")

    def line(label, cells):
        print(f"| {label:>10} | " + " | ".join(f"{cell:>16}" for cell in cells) + " |")

    totals = {engine: sum(each.values()) for engine, each in times.items()}
    line("query", times)
    line("---:", ["---:"] * len(times))
    for number in queries:
        line(number, [f"{each[number]:.2f}" for each in times.values()])
    line("seconds", [f"{total:.2f}" for total in totals.values()])
    line("÷ duckdb", [f"{total / totals['duckdb']:.2f}" for total in totals.values()])
    # Spark's memory is in its JVM, which is another process.
    line("peak GiB", ["" if "spark" in name else f"{peak:.2f}" for name, peak in peaks.items()])


if __name__ == "__main__":
    main()
