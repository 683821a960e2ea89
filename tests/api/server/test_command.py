import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

from headrace import ProgrammingError
from headrace.cli import app
from support.server import ENDLESS, Calls, add_numbers, command, eventually, impyla, rows


def test_it_makes_a_password_hides_its_scratch_and_cleans_up_when_told_to_end(sql, scratch):
    add_numbers(sql)
    allowed = f"--allow-path={scratch}"
    with command(sql.path, allowed, password="", TMPDIR=str(scratch)) as process:
        assert "jdbc:hive2://127.0.0.1:" in process.banner
        password = re.search(r"Password: (\w{32})\n", process.banner)[1]
        with impyla(process, password) as cursor:
            assert rows(cursor, "SELECT max(n) FROM numbers") == [(99_999,)]
        with Calls(process, password) as calls:
            (own,) = scratch.glob("headrace-server-*/")
            refused = calls.execute(f"INSERT OVERWRITE DIRECTORY '{own}/x' SELECT 1")
            assert "the server's own files" in refused.status.errorMessage
            calls.start(ENDLESS)
            eventually(lambda: list(own.glob("headrace-job-*/")))
            process.terminate()
            assert process.wait(60) == 143
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--host=0.0.0.0"], "needs TLS"),
        (["--tls-key=key.pem"], "needs --tls-cert"),
        (["--tls-cert=missing.pem"], "Cannot use the certificate missing.pem"),
        (["--allow-path=missing"], "takes a folder"),
        (["--allow-paths=."], 'Did you mean "--allow-path"'),
    ],
)
def test_bad_options_are_refused_before_it_listens(tmp_path, monkeypatch, arguments, words):
    monkeypatch.setattr("headrace.server.listener.Server", None)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ProgrammingError, match=words):
        CliRunner().invoke(app, ["serve", "-w", "w", *arguments], catch_exceptions=False)


@pytest.mark.hive
def test_a_million_rows_stream_in_bounded_memory(sql):
    def memory():
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(re.search(r"VmRSS:\s*(\d+) kB", status)[1]) << 10

    add_numbers(sql, 1_000_000)
    with command(sql.path) as process, impyla(process) as cursor:
        assert "Password" not in process.banner
        cursor.execute("SELECT n, lpad(CAST(n AS string), 500, '.') FROM numbers")
        before, peak, count, total = memory(), 0, 0, 0
        while page := cursor.fetchmany(10_000):
            count, total = count + len(page), total + sum(n for n, _ in page)
            peak = max(peak, memory())
    assert (count, total) == (1_000_000, sum(range(1_000_000)))
    assert peak - before < count * 500 / 3
