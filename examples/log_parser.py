"""Parses a web server's log into Parquet. Lines that do not parse go to a trap.

Usage: python log_parser.py [OUTPUT_FOLDER]
"""

import sys
from pathlib import Path
from urllib.parse import urlsplit

from headrace import (
    AggregateBy,
    CountBy,
    Each,
    Fields,
    Flow,
    Hfs,
    Json,
    Parquet,
    Pipe,
    SinkMode,
    SubAssembly,
    SumBy,
    TextLine,
)
from headrace.operations import DateParser, RegexParser, function, increment

LOG = """\
192.0.2.1 - - [27/Feb/2023:10:00:01 +0000] "GET /shop?page=2 HTTP/1.1" 200 512
192.0.2.2 - - [27/Feb/2023:11:00:02 +0100] "GET /shop HTTP/1.1" 200 1024
192.0.2.3 - - [30/Feb/2023:10:00:03 +0000] "GET /shop HTTP/1.1" 200 64
the server was restarted
192.0.2.1 - - [27/Feb/2023:10:00:05 +0000] "GET /cart HTTP/1.1" 404 0
192.0.2.4 - - [27/Feb/2023:10:00:06 +0000] "GET //[oops HTTP/1.1" 400 0
"""
REQUEST = r'^(\S+) \S+ \S+ \[([^\]]+)\] "\w+ (\S+) [^"]*" (\d+) (\d+)$'


@function("path string")
def path_of(url):
    parts = urlsplit(url)
    if parts.query:
        increment("requests with a query")
    return parts.path


class ParseLog(SubAssembly):
    def __init__(self, lines):
        pipe = Each(lines, "line", RegexParser("ip, time, url, status int, size bigint", REQUEST))
        pipe = Each(pipe, "time", DateParser("time", "dd/MMM/yyyy:HH:mm:ss Z"), Fields.REPLACE)
        super().__init__(Each(pipe, "url", path_of, Fields.REPLACE))


out = Path(sys.argv[1] if len(sys.argv) > 1 else "out") / "log-parser"
out.mkdir(parents=True, exist_ok=True)
(out / "access.log").write_text(LOG)

requests = ParseLog(Pipe("log"))
pages = AggregateBy(Pipe("pages", requests), "path", CountBy("hits"), SumBy("size", "bytes"))

trap = Hfs(Json(), out / "trapped", SinkMode.REPLACE)
flow = Flow(
    "parse log",
    sources={"log": Hfs(TextLine(), out / "access.log")},
    sinks={
        requests: Hfs(Parquet(), out / "requests", SinkMode.REPLACE),
        pages: Hfs(Json(), out / "pages", SinkMode.REPLACE),
    },
    traps={"log": trap},
)
print(flow.complete())
print(*sorted(trap.read()["trap_error"].to_pylist()), sep="\n")
