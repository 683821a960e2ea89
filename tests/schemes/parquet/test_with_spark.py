"""Parquet files pass between Spark and headrace unchanged."""

from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from headrace import Fields, Hfs, Parquet
from headrace.core.values import from_python, rows_of
from support.files import write_file
from support.spark import spark_session

pytestmark = pytest.mark.spark

FIELDS = Fields(
    "n tinyint, money decimal(6,2), d date, t timestamp, xs array<struct<t:timestamp>>, "
    "m map<string,array<int>>"
)
DAYS = ["0001-01-01", "1000-03-01", "1582-10-04", "1582-10-15", "1969-12-31", "9999-12-31"]
QUERY = """
    SELECT tinyint(-1) n, CAST(-1.28 AS decimal(6,2)) money, date(day) d, t,
           array(named_struct('t', t), NULL) xs, map('k', array(1, NULL)) m
    FROM (SELECT day, timestamp(day || ' 23:59:59.5') t
          FROM (SELECT explode(split(:days, ',')) day))
"""


def row_for(day):
    t = datetime.fromisoformat(f"{day} 23:59:59.5")
    return -1, Decimal("-1.28"), date.fromisoformat(day), t, [{"t": t}, None], {"k": [1, None]}


@pytest.mark.parametrize("timestamps", ["INT96", "TIMESTAMP_MILLIS"])
@pytest.mark.parametrize("legacy", [False, True])
def test_reading_sparks_parquet(tmp_path, legacy, timestamps):
    spark = spark_session().newSession()
    spark.conf.set("spark.sql.parquet.outputTimestampType", timestamps)
    spark.conf.set("spark.sql.parquet.writeLegacyFormat", legacy)
    for kind in ("datetime", "int96"):
        mode = "LEGACY" if legacy else "CORRECTED"
        spark.conf.set(f"spark.sql.parquet.{kind}RebaseModeInWrite", mode)
    spark.sql(QUERY, {"days": ",".join(DAYS)}).write.parquet(str(tmp_path / "t"))
    table = Hfs(Parquet(), tmp_path / "t").read()
    assert Fields(table.schema) == FIELDS
    rows = [row for batch in table.to_batches() for row in rows_of(batch, [f.type for f in FIELDS])]
    assert rows == [row_for(day) for day in DAYS]


@pytest.mark.parametrize("compression", ["snappy", "gzip", "zstd", "lz4"])
def test_spark_reads_parquet(tmp_path, compression):
    columns = zip(*map(row_for, DAYS), strict=True)
    arrays = [from_python(*pair) for pair in zip(columns, FIELDS, strict=True)]
    batch = pa.record_batch(arrays, FIELDS.to_arrow())
    file = write_file(Parquet(compression=compression), FIELDS, batch)
    (tmp_path / "a.parquet").write_bytes(file.data)
    spark = spark_session()
    expected = spark.sql(QUERY, {"days": ",".join(DAYS)})
    found = spark.read.schema(expected.schema).parquet(str(tmp_path))
    assert found.toJSON().collect() == expected.toJSON().collect()
