from datetime import datetime

import apache_beam as beam
import pytest

from headrace import Csv, FromRows, Hfs, Json, Read, TextDelimited, Write
from support.pipelines import collected_rows
from support.warehouse import sql

__all__ = ["sql"]

FIELDS = "at timestamp"
# The second lies in the hour that New York's clocks repeat.
MOMENTS = [datetime(2020, 1, 31, 15), datetime(2020, 11, 1, 6, 30)]


@pytest.mark.parametrize(
    ("scheme", "first_text"),
    [
        (Csv(FIELDS), "2020-01-31 10:00:00"),
        (TextDelimited(FIELDS), "2020-01-31 10:00:00"),
        (Csv(FIELDS, timezone="Asia/Seoul"), "2020-02-01 00:00:00"),
        (Json(FIELDS), "2020-01-31T15:00:00Z"),
        (Json(FIELDS, timestampformat="dd.MM.yyyy HH:mmXXX"), "31.01.2020 10:00-05:00"),
    ],
)
def test_timestamps_read_back_in_the_zone_of_the_job(new_pipeline, tmp_path, scheme, first_text):
    tap, flag = Hfs(scheme, tmp_path / "out"), "--headrace_timezone=America/New_York"
    with new_pipeline(flag) as p:
        _ = p | beam.Create([(at,) for at in MOMENTS]) | FromRows(FIELDS) | Write(tap)
    assert first_text in "".join(file.read_text() for file in (tmp_path / "out").iterdir())
    with new_pipeline(flag) as p:
        rows = collected_rows(p | Read(tap), tmp_path)
    assert rows() == [(at,) for at in MOMENTS]


def test_a_text_table_reads_back_in_the_zone_of_the_session(sql):
    sql.script("""
        SET headrace.timezone=Asia/Seoul;
        CREATE TABLE t (at timestamp) USING text;
        INSERT INTO t VALUES (TIMESTAMP '2020-01-31 15:00:00');
    """)
    assert sql("SELECT at FROM t") == sql("SELECT TIMESTAMP '2020-01-31 15:00:00'")
