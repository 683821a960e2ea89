"""Times what does not grow with the rows: start-up, a small query, and many small files."""

import argparse
import logging
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import apache_beam as beam
import pyarrow as pa
from apache_beam.options.pipeline_options import PipelineOptions
from engines import CORES, headrace_engine, spark_engine
from pyarrow import orc

ROWS_PER_FILE = 100
QUERY = "SELECT kind, sum(id) FROM t WHERE id >= 0 GROUP BY kind ORDER BY kind"
FIRST_ROW = """
import sys, headrace
print(headrace.connect(sys.argv[1]).cursor().execute(sys.argv[2]).fetchone())
"""


def best(repeats, run, expected=None):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        found = run()
        times.append(time.perf_counter() - start)
        if expected is not None and found != expected:
            raise SystemExit(f"The answer is {found}, not {expected}.")
    return min(times)


def write_files(folder, count):
    """Returns the answer to the query."""
    folder.mkdir()
    for number in range(count):
        ids = range(number * ROWS_PER_FILE, (number + 1) * ROWS_PER_FILE)
        rows = pa.table({"id": ids, "kind": ["even", "odd"] * (ROWS_PER_FILE // 2)})
        orc.write_table(rows, folder / f"{number:06}_0.orc", compression="zstd")
    total = count * ROWS_PER_FILE
    return [("even", sum(range(0, total, 2))), ("odd", sum(range(1, total, 2)))]


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], check=True, capture_output=True).stdout


def empty_pipeline():
    with beam.Pipeline("FnApiRunner", PipelineOptions([f"--direct_num_workers={CORES}"])) as p:
        p | beam.Create([(0, 0)]) | beam.GroupByKey()


def measure(folder, files):
    expected = write_files(folder / "one", 1)
    run = headrace_engine({"t": str(folder / "one")}, warehouse=folder / "warehouse")
    first_row = best(
        5, lambda: python("-c", FIRST_ROW, folder / "warehouse", QUERY), b"%a\n" % (expected[0],)
    )
    importing = best(5, lambda: python("-c", "import apache_beam"))
    line("process start to first row", first_row, "import apache_beam", importing)
    small = best(20, lambda: run(QUERY), expected)
    line("small query", small, "empty pipeline", best(20, empty_pipeline))

    expected = write_files(folder / "many", files)
    tables = {"t": str(folder / "many")}
    # Each time includes the listing, which Spark does as it makes the table.
    packing = {"spark.sql.files.openCostInBytes": 64 << 10}  # Its default makes 300 tasks.
    ours, theirs = (
        best(3, lambda engine=engine: engine(tables)(QUERY), expected)
        for engine in (headrace_engine, partial(spark_engine, **packing))
    )
    line(f"{files:,} small files", ours, "Spark", theirs)


def line(work, seconds, peer, peer_seconds):
    ratio = seconds / peer_seconds
    print(f"| {work} | {seconds:.3f} | {peer} | {peer_seconds:.3f} | {ratio:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=10_000)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    print("| work | seconds | compared with | seconds | ratio |\n|---|---:|---|---:|---:|")
    with tempfile.TemporaryDirectory(prefix="bench-overheads-") as folder:
        measure(Path(folder), args.files)


if __name__ == "__main__":
    main()
