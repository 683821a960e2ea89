"""The limit on a record's size, tried in a process that has little memory."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import gzip, resource, sys
from headrace import DataError
from headrace.schemes.json import Json
from support.files import BytesFile, read_file

resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
MIB = 1 << 20
mebibyte = gzip.compress(b"x" * MIB)

def attempt(start, mebibytes, end):
    data = gzip.compress(start) + mebibyte * mebibytes + gzip.compress(end)
    try:
        table = read_file(Json("s string"), BytesFile(data, "big.json.gz")).table
        print(len(table["s"][1].as_buffer()) // MIB)
    except DataError as error:
        print(error)

attempt(b'{}\\n{"s":"', 63, b'"}')
attempt(b'{}\\n{"s":"', 64, b'"}\\n')
attempt(b'{}\\n{"s":"', 10_000, b'"}')
attempt(b'[{},\\n{"s":"', 10_000, b'"}]')
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_a_record_may_have_64_mib():
    tests = Path(__file__).parents[2]
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT], cwd=tests, capture_output=True, text=True
    )
    refusal = "big.json.gz, line 2: the record is longer than the limit of 64 MiB."
    assert result.stdout.splitlines() == ["63", refusal, refusal, refusal], result.stderr
