"""Runs each page's Python blocks in one namespace, and its SQL blocks on one warehouse."""

import re
import shutil
from pathlib import Path

import pytest

import headrace
from headrace.sql.ddl.script import split

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sql)\n(.*?)^```", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!https?:)([^)#]+)")


def with_examples(page):
    return bool(BLOCK.search(page.read_text()))


@pytest.mark.parametrize("page", [*filter(with_examples, PAGES)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copy(ROOT / "examples/sample_data.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    namespace = {"__name__": "__page__"}
    with headrace.connect("page-warehouse") as connection:
        for language, code in BLOCK.findall(page.read_text()):
            if language == "python":
                exec(compile(code, page.name, "exec"), namespace)
            else:
                for statement in split(code):
                    connection.cursor().execute(statement.text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = LINK.findall(re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_links_every_page():
    linked = {ROOT / target for target in LINK.findall(PAGES[0].read_text())}
    assert set(PAGES[1:]) <= linked


def test_the_readme_shows_the_demo_as_it_is():
    _, code = BLOCK.findall(PAGES[0].read_text())[0]
    assert (ROOT / "examples/daily_report.py").read_text().endswith(code)
