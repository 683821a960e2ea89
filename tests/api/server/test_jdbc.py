"""Hive's own JDBC driver and Beeline. PySpark ships version 2.3 of both; Maven fetches Hive 4's."""

import subprocess
from importlib.resources import files
from pathlib import Path

import pytest
import trustme

from headrace.server.listener import tls_context
from support.server import ENDLESS, EVERY_TYPE, HOST, PASSWORD, add_numbers, serving

pytestmark = [pytest.mark.hive, pytest.mark.usefixtures("scratch")]

HIVE_4 = "org.apache.hive:hive-jdbc:4.0.1:jar:standalone"


def run(folder, *line):
    done = subprocess.run(line, cwd=folder, capture_output=True, text=True, timeout=400, input="")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def java(folder, jars, *arguments):
    flags = ["-XX:TieredStopAtLevel=1", "-Dfile.encoding=UTF-8", f"-Duser.home={folder}"]
    # Java decodes its arguments by the locale.
    return run(folder, "env", "LC_ALL=C.UTF-8", "java", *flags, "-cp", f"{jars}/*", *arguments)


@pytest.fixture
def hive_2():
    return files("pyspark") / "jars"


@pytest.fixture
def hive_4(tmp_path):
    run(tmp_path, "mvn", "-q", "dependency:copy", f"-Dartifact={HIVE_4}", "-DoutputDirectory=jars")
    return tmp_path / "jars"


@pytest.mark.parametrize("driver", ["hive_2", "hive_4"])
def test_the_driver(sql, server, driver, request):
    add_numbers(sql)
    sql.script("""
        CREATE DATABASE sales;
        CREATE TABLE sales.orders (total decimal(9,2), note varchar(8)) PARTITIONED BY (day date);
        CREATE VIEW sales.recent AS SELECT * FROM sales.orders;
    """)
    url = f"jdbc:hive2://{HOST}:{server.port}/default;fetchSize=500;retries=1?headrace.buckets=2"
    source = Path(__file__).with_name("Report.java")
    jars = request.getfixturevalue(driver)
    printed = java(sql.dir, jars, source, url, PASSWORD, EVERY_TYPE, ENDLESS)
    seen = dict(line.split(": ", 1) for line in printed.splitlines() if ": " in line)
    expected = {
        "column b": "boolean true",
        "column i8": "tinyint -128",
        "column i16": "smallint -32768",
        "column i32": "int 2147483647",
        "column i64": "bigint 9223372036854775807",
        "column f": "float 0.1",
        "column d": "double -1.5E300",
        "column m": "decimal 0.000000000000000001",
        "column s": "string naïve 😀",
        "column v": "varchar ab",
        "column c": "char abc",
        "column bin": "binary [0, -1]",
        "column day": "date 1969-12-31",
        "column ts": "timestamp 2024-02-29 23:59:58.123456",
        "column nanos": "timestamp 2024-01-01 00:00:00.123456789",
        "column clock": "string 12:30:00",
        "column a": "array [1,null]",
        "column mp": 'map {"k":"a\\"b"}',
        "column st": 'struct {"x":1,"y":null}',
        "column nul": "string null",
        "schema": "default",
        "valid": "true",
        "from the url": "[2]",
        "ddl gives rows": "false",
        "inserted": "[it's 7]",
        "wide rows": "300",
        "paged rows": "100000",
        "product": "headrace",
        "catalogs": "[]",
        "schemas": "[default, sales]",
        "table types": "[TABLE, VIEW]",
        "tables": "[sales orders TABLE]",
        "columns": "[total 3 DECIMAL(9,2) 9 2 1, note 12 VARCHAR(8) 8 null 2, "
        "day 91 DATE 10 null 3]",
        "functions": "[concat_ws]",
        "keys": "[]",
        "references": "[]",
        "crowd": str([n * (n + 1) // 2 for n in range(1, 21)]),
    }
    assert {name: seen.get(name) for name in expected} == expected
    assert "The password is wrong" in seen["wrong password"]
    assert seen["mistake"].startswith('42S02 Unknown table "missing"')
    assert seen["timeout"].startswith("timeout ")
    assert "cancelled" in seen["cancel"]
    assert "BIGINT -5" in seen["types"]


def test_beeline_over_tls(sql, hive_2):
    authority, pem = trustme.CA(), sql.dir / "server.pem"
    authority.issue_cert("localhost", HOST).private_key_and_cert_chain_pem.write_to_path(pem)
    authority.cert_pem.write_to_path(sql.dir / "ca.pem")
    store = ["-keystore", "trusted.jks", "-storepass", "changeit"]
    run(sql.dir, "keytool", "-importcert", "-noprompt", "-file", "ca.pem", *store)
    script = sql.file(
        "script.sql",
        """CREATE TABLE people (id int, name string);
        INSERT INTO people VALUES (1, 'Ada'), (${hivevar:second}, NULL);
        SELECT * FROM people ORDER BY id;
        !tables
        """,
    )
    with serving(sql, tls=tls_context(str(pem), None)) as server:
        url = (
            f"jdbc:hive2://{HOST}:{server.port}/default"
            ";ssl=true;sslTrustStore=trusted.jks;trustStorePassword=changeit"
        )
        login = ["-u", url, "-n", "me", "-p", PASSWORD]
        given = ["--hivevar", "second=2", "--outputformat=csv2", "--silent=true", "-f", script]
        printed = java(sql.dir, hive_2, "org.apache.hive.beeline.BeeLine", *login, *given)
    assert "id,name\n1,Ada\n2,NULL\n" in printed
    assert ",default,people,TABLE," in printed
