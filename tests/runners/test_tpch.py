"""TPC-H with every join and aggregate shuffled, against DuckDB's answers."""

from pathlib import Path
from types import SimpleNamespace

import pytest

import headrace

pytestmark = pytest.mark.runners


@pytest.fixture(scope="module")
def tpch():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
        import engines
        import tpch_data
        from tpch import agree

    tables = tpch_data.tables(0.01)
    duckdb = engines.duckdb_engine(tables)
    return SimpleNamespace(tables=tables, queries=tpch_data.queries(), duckdb=duckdb, agree=agree)


@pytest.mark.parametrize("number", range(1, 23), ids="q{:02}".format)
def test_query(flags, number, tpch, tmp_path):
    spread = ["--headrace_buckets=3", "--headrace_broadcast_bytes=0"]
    with headrace.connect(tmp_path, flags + spread) as connection:
        cursor = connection.cursor()
        for name, folder in tpch.tables.items():
            fields = headrace.Hfs(headrace.OrcFile.source().build(), folder).fields
            cursor.execute(f"CREATE TABLE {name} ({fields}) STORED AS ORC LOCATION ?", [folder])
        rows = cursor.execute(sql := tpch.queries[number]).fetchall()
    assert tpch.agree(sql, rows, tpch.duckdb(sql))
