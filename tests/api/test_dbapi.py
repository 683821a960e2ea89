import tempfile
import threading
from datetime import date, datetime
from decimal import Decimal

import apache_beam as beam
import pandas as pd
import pytest

import headrace


@pytest.fixture
def numbers(sql):
    sql.file("t/a", "".join(f"{n}\n" for n in range(10_000)))
    sql("CREATE TABLE t (n int) USING text LOCATION '{dir}/t'")
    return sql.connection


def test_parameters_stay_values_and_come_back_as_they_went(sql):
    values = ("x'; DROP TABLE t; -- ? ${hivevar:a}", None, True, 2**40, 0.1, Decimal("1.50"), b"\0")
    values += (date(2020, 2, 29), datetime(1969, 12, 31, 23, 59, 59, 5), [1, None], {"k": 1})
    cursor = sql.connection.execute(f"SELECT {', '.join('?' * len(values))}", values)
    assert cursor.fetchall() == [values]
    codes = [column[1] for column in cursor.description]
    assert (codes[0], codes[3], codes[6]) == (headrace.STRING, headrace.NUMBER, headrace.BINARY)
    assert codes[7] == headrace.DATETIME != codes[0]
    assert cursor.description[5][4:6] == (3, 2)


def test_parameters_in_definitions(sql):
    odd = sql.dir / "it's"
    sql("CREATE TABLE t (a int) PARTITIONED BY (k date) LOCATION :at", {"at": odd})
    sql("ALTER TABLE t ADD PARTITION (k=?)", [date(2020, 1, 31)])
    assert (odd / "k=2020-01-31").is_dir()
    for wrong in ([1], "1", 1):
        with pytest.raises(headrace.ProgrammingError, match="arameters"):
            sql("DROP TABLE t", wrong)


def test_fetches_of_all_kinds_share_one_pass(numbers):
    cursor = numbers.execute("SELECT n, n FROM t ORDER BY n")
    assert cursor.fetchone() == (0, 0)
    cursor.arraysize = 2
    assert cursor.fetchmany() == [(1, 1), (2, 2)]
    assert cursor.fetchmany(9000)[-1] == (9002, 9002)
    assert next(cursor) == (9003, 9003)
    rest = cursor.fetch_arrow()
    assert rest.column_names == ["n", "n"]
    assert rest.column(1).to_pylist() == list(range(9004, 10_000))
    assert (cursor.fetchone(), cursor.fetchall(), cursor.rowcount) == (None, [], 10_000)


def test_executemany_is_one_commit(sql):
    sql("CREATE TABLE t (a tinyint, b string)")
    cursor = sql.connection.cursor()
    with pytest.raises(headrace.DataError):
        cursor.executemany("INSERT INTO t VALUES (?, ?)", [(1, "a"), (300, "b")])
    cursor.executemany("INSERT INTO t (b, a) VALUES (?, ?)", ((None, n) for n in range(100)))
    assert cursor.rowcount == 100
    assert sorted(sql.rows("t")) == [(n, None) for n in range(100)]
    assert len(list(sql.path.glob("t/part-*"))) == 1


@pytest.mark.filterwarnings("ignore:pandas only supports")
def test_pandas_read_sql(numbers):
    frame = pd.read_sql("SELECT n FROM t WHERE n < ? ORDER BY n", numbers, params=(3,))
    assert frame.to_dict("list") == {"n": [0, 1, 2]}
    chunks = pd.read_sql("SELECT n FROM t", numbers, chunksize=6000)
    assert [len(chunk) for chunk in chunks] == [6000, 4000]


def test_scratch_goes_with_the_rows_and_after_a_failure(numbers, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    with pytest.raises(headrace.DataError):
        numbers.execute("SELECT CAST(n AS tinyint) FROM t")
    cursor = numbers.execute("SELECT n FROM t")
    assert cursor.fetchone()
    assert list(scratch.iterdir())
    numbers.close()
    assert not list(scratch.iterdir())


def test_cancel_from_another_thread(numbers):
    cursor = numbers.cursor()
    CANCEL.append(cursor.cancel)
    numbers.create_function("stop", cancelling, returns="int")
    with pytest.raises(headrace.OperationalError, match="cancelled"):
        cursor.execute("CREATE TABLE u AS SELECT stop(n) AS n FROM t WHERE n < 5")
    assert cursor.execute("SHOW TABLES").fetchall() == [("t",)]


CANCEL = []


def cancelling(n):
    thread = threading.Thread(target=CANCEL[-1])
    thread.start()
    thread.join()
    return n


def test_a_table_is_a_tap_for_any_pipeline(sql, new_pipeline):
    sql("CREATE TABLE t (a int) PARTITIONED BY (k string)")
    with new_pipeline() as pipeline:
        rows = pipeline | beam.Create([beam.Row(a=1, k="x")]) | headrace.FromRows("a int, k string")
        rows | headrace.Write(sql.connection.tap("Default.T"))
    assert sql.column("SHOW PARTITIONS t") == ["k=x"]
    assert sql.rows("t") == [(1, "x")]


def test_misuse_is_named(sql):
    cursor = sql.connection.execute("CREATE TABLE t (a int)")
    assert (cursor.description, cursor.rowcount) == (None, -1)
    with pytest.raises(headrace.ProgrammingError, match="no rows"):
        cursor.fetchone()
    with pytest.raises(headrace.ProgrammingError, match="line 2"):
        sql.script("USE default;\nUSE other")
    sql.connection.close()
    for use in (cursor.fetchall, sql.connection.cursor, sql.connection.commit):
        with pytest.raises(headrace.InterfaceError, match="closed"):
            use()


def test_a_warehouse_is_a_local_folder(sql):
    with pytest.raises(headrace.NotSupportedError, match="local folder"):
        headrace.connect("nowhere://bucket/warehouse")
    with pytest.raises(headrace.OperationalError, match="a-file"):
        headrace.connect(sql.file("a-file"))


def test_a_union_value_is_its_members_value(sql):
    sql.file("t/a.json", '{"u":1}\n{"u":"x"}\n')
    sql("CREATE TABLE t (u uniontype<int,string>) USING json LOCATION '{dir}/t'")
    assert set(sql.column("SELECT u FROM t")) == {1, "x"}
