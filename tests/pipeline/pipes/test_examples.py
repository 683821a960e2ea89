import math
import runpy
from datetime import datetime
from pathlib import Path

import pytest

from headrace import Hfs, Json, Parquet

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    def example(name):
        monkeypatch.setattr("sys.argv", [name, str(tmp_path)])
        return runpy.run_path(str(EXAMPLES / name))

    return example


def test_word_count(run):
    counts = run("word_count.py")["result"].read().to_pydict()
    assert counts["word"][:4] == ["the", "water", "wheel", "and"]
    assert (counts["n"][:4], sum(counts["n"])) == ([6, 2, 2, 1], 18)


def test_log_parser(run, tmp_path):
    trapped = run("log_parser.py")["trap"].read()
    assert sorted(trapped["trap_operation"].to_pylist()) == [
        f"Each({name})" for name in ("DateParser", "RegexParser", "path_of")
    ]
    requests = Hfs(Parquet(), tmp_path / "log-parser/requests").read().sort_by("time")
    assert requests["time"].to_pylist() == [datetime(2023, 2, 27, 10, 0, s) for s in (1, 2, 5)]
    pages = Hfs(Json(), tmp_path / "log-parser/pages").read().sort_by("path")
    assert pages.to_pydict() == {"path": ["/cart", "/shop"], "hits": [1, 2], "bytes": [0, 1536]}


def test_tf_idf(run, tmp_path):
    keywords = dict(run("tf_idf.py")["keywords"].rows())
    assert keywords == {"mill": "wheel", "river": "water", "bread": "flour"}
    rows = Hfs(Json(), tmp_path / "tf-idf/weights").read().to_pylist()
    mill = {row["word"]: row["weight"] for row in rows if row["doc"] == "mill"}
    assert (mill["the"], mill["stones"]) == (0, pytest.approx(math.log(3 / 2)))


def test_nightly(run):
    first = run("nightly.py")
    assert [
        (r["item"], float(r["revenue"]), r["remaining"]) for r in first["report"].read().to_pylist()
    ] == [
        ("bolt", 1.75, 33),
        ("nut", 2.0, 480),
    ]
    assert first["stats"].completed["sales"].trapped == {"sales": 1}
    assert first["stats"].completed["shelf"].rejected == {"stock": 0, "prices": 1}
    assert run("nightly.py")["stats"].completed == {}
