"""The cases on which the built-in functions are compared with Spark."""

import json
import re
from datetime import date
from decimal import Context, Decimal
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).parents[1] / "sql" / "functions" / "cases"
ANSWERS = FOLDER / "spark.jsonl"
TABLE = (FOLDER / "table.sql").read_text(encoding="utf-8")

_COLUMN = re.compile(r"\b(id|i|b|x|m|w|s|n|d|t|p|a|kv)\b")


class Case(NamedTuple):
    line: str
    query: str
    in_spark: str


def cases():
    return [*_read("scalars.txt", _select), *_read("queries.txt", str)]


def recorded():
    lines = ANSWERS.read_bytes().splitlines() if ANSWERS.exists() else []
    return {answer["case"]: answer for answer in map(json.loads, lines)}


def plain(value):
    """A value of either engine, as JSON holds it."""
    if hasattr(value, "asDict"):
        value = value.asDict()
    match value:
        case dict():
            return {str(key): plain(item) for key, item in value.items()}
        case list():
            return [plain(item) for item in value]
        case bytes() | bytearray():
            return value.hex()
        case Decimal():
            return f"{value.normalize(Context(prec=38)):f}"  # The type tells the scale.
        case date():
            return str(value)
    return value


def _select(expression):
    has_column = _COLUMN.search(re.sub(r"'(?:[^'\\]|\\.)*'", "", expression))
    return f"SELECT id, {expression} FROM t" if has_column else f"SELECT {expression}"


def _read(name, as_query):
    for line in (FOLDER / name).read_text(encoding="utf-8").splitlines():
        if line and not line.startswith("#"):
            ours, _, theirs = line.partition(" ==> ")
            yield Case(line, as_query(ours), as_query(theirs or ours))
