"""Keeps the tables of docs/functions.md in step with the code. Run this file to rewrite them."""

from pathlib import Path

from headrace.sql import functions
from headrace.sql.functions.table import FUNCTIONS

PAGE = Path(__file__).parents[3] / "docs" / "functions.md"
MARK = "<!-- What follows is written by tests/sql/functions/test_manual.py. -->\n"


def page():
    topics = {}
    for name, function in sorted(FUNCTIONS.items()):
        if function.summary and name == function.names[0]:
            forms = "<br>".join(f"`{form}`" for form in function.shown(name))
            others = ", ".join(f"`{other}`" for other in function.names[1:])
            cells = (forms, function.summary + (others and f" Also {others}."))
            line = " | ".join(cell.replace("|", "\\|") for cell in cells)
            topics.setdefault(function.topic, []).append(f"| {line} |\n")
    tables = (
        f"\n## {topic}\n\n| Function | Result |\n|---|---|\n{''.join(lines)}"
        for topic, lines in sorted(topics.items())
    )
    return PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + "".join(tables)


def test_the_page_is_current():
    assert PAGE.read_text(encoding="utf-8") == page()


def test_the_catalogue_lists_other_names_too_and_nothing_internal():
    listed = {name: signature for name, signature, _ in functions.catalogue()}
    assert listed["ucase"] == "ucase(string text) -> string"
    assert "single_value" not in listed


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
