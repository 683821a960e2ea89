"""Times a point lookup in a text table with and without an index, and counts the bytes it reads.

Bytes are all that the process reads during the query, the index's own files included (Linux only).
Each repeat looks up another key; the median counts.
"""

import argparse
import re
import statistics
import tempfile
import time
from pathlib import Path

from text import duckdb_connection, line

import headrace

ROW_BYTES = 100
PRIME = 1_000_000_007
STEP = 618_033_989  # Keys are distinct, and in no order.


def key_of(number):
    return number * STEP % PRIME


def generate(rows, path):
    duckdb_connection().execute(
        f"""COPY (
            SELECT i * {STEP} % {PRIME}, i, DATE '2024-01-01' + (i % 365)::INT,
                'order ' || md5(i::VARCHAR) || ' was placed on the web site today'
            FROM range({rows}) AS numbers(i)
        ) TO ? (FORMAT csv, DELIMITER '|', HEADER false)""",
        [str(path)],
    )


def bytes_read():
    return int(re.search(r"rchar: (\d+)", Path("/proc/self/io").read_text())[1])


def measure(connection, numbers):
    """The median seconds and bytes of a lookup. The first is only to warm up."""
    seconds, sizes = [], []
    for number in numbers:
        before, start = bytes_read(), time.perf_counter()
        rows = connection.execute("SELECT * FROM t WHERE id = ?", [key_of(number)]).fetchall()
        seconds.append(time.perf_counter() - start)
        sizes.append(bytes_read() - before)
        if [row[:2] for row in rows] != [(key_of(number), number)]:
            raise SystemExit(f"The lookup of row {number} gave {rows}.")
    return statistics.median(seconds[1:]), statistics.median(sizes[1:])


def compare(args, folder):
    rows, data = int(args.megabytes * 1e6 / ROW_BYTES), folder / "orders.txt"
    generate(rows, data)
    size = data.stat().st_size
    connection = headrace.connect(folder / "warehouse")
    columns = "id bigint, n bigint, day date, note text"
    connection.execute(f"CREATE TABLE t ({columns}) USING text LOCATION ?", [data])
    numbers = [rows * n // (args.repeats + 1) for n in range(args.repeats + 1)]
    scan = measure(connection, numbers)

    start = time.perf_counter()
    connection.execute("CREATE INDEX by_id ON t (id)")
    built = time.perf_counter() - start
    stored = sum(path.stat().st_size for path in folder.rglob("*.arrow"))
    print(f"{size / 1e6:.0f} MB, {rows} rows. The index: {built:.1f} s, {stored / 1e6:.1f} MB.\n")

    line("query", "seconds", "times faster", "MB read", "% of the table")
    line(*["---:"] * 5)
    for name, (seconds, read) in {"scan": scan, "index": measure(connection, numbers)}.items():
        speed, share = scan[0] / seconds, 100 * read / size
        line(name, f"{seconds:.3f}", f"{speed:.1f}", f"{read / 1e6:.3f}", f"{share:.4f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=1000, help="the size of the table")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="bench-index-") as folder:
        compare(args, Path(folder))


if __name__ == "__main__":
    main()
