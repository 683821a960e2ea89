"""Functions that look into JSON and URLs."""

import json
import re
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any
from urllib.parse import quote_plus, unquote_plus

import pyarrow as pa

from headrace.sql.expressions import Call, Literal
from headrace.sql.functions import forms
from headrace.sql.functions.forms import mostly, python
from headrace.sql.functions.fragments import Operand, text
from headrace.sql.functions.table import translator

define = partial(forms.define, "JSON and URLs")

Step = str | int | None  # A key, an index, or every element.
_STEP = re.compile(r"\.([^.\[]+)|\['([^']+)'\]|\[(\d{1,9})\]|\[\*\]")
# DuckDB lets one pass, where Hive finds the document invalid.
_MAY_HAVE_TRAILING_COMMA = r"regexp_matches($0, ',\s*[]}]')"
_URL = re.compile(
    r"(?:(?P<PROTOCOL>[A-Za-z][A-Za-z0-9+.-]*):)?"
    r"(?://(?P<AUTHORITY>(?:(?P<USERINFO>[^/?#]*)@)?(?P<HOST>\[[^\]]*\]|[^/?#:]*)(?::\d*)?)(?![^/?#]))?"
    r"(?P<FILE>(?P<PATH>[^?#]*)(?:\?(?P<QUERY>[^#]*))?)(?:#(?P<REF>.*))?",
    re.DOTALL,
)


@lru_cache(maxsize=256)
def _steps(path: str) -> tuple[Step, ...] | None:
    found = list(_STEP.finditer(path, 1))
    if "$" + "".join(step[0] for step in found) != path:
        return None
    return tuple(int(step[3]) if step[3] else step[1] or step[2] for step in found)


def _follow(value: Any, steps: tuple[Step, ...]) -> list[Any]:
    if not steps:
        return [] if value is None else [value]
    step, rest = steps[0], steps[1:]
    if isinstance(step, str):
        return _follow(value.get(step), rest) if isinstance(value, dict) else []
    if not isinstance(value, list):
        return []
    items = value if step is None else value[step : step + 1]
    return [found for item in items for found in _follow(item, rest)]


def _get_json_object(document: str, path: str) -> str | None:
    steps = _steps(path)
    return None if steps is None else _extract(document, steps)


def _extract(document: str, steps: tuple[Step, ...]) -> str | None:
    try:
        found = _follow(json.loads(document), steps)
    except (ValueError, RecursionError):
        return None
    if not found:
        return None
    if isinstance(found[0], str) and None not in steps:
        return found[0]
    return json.dumps(found if found[1:] else found[0], ensure_ascii=False, separators=(",", ":"))


def _translate_path(call: Call) -> Operand:
    document, path = call.arguments
    steps = _steps(path.value) if isinstance(path, Literal) and path.value else None
    if steps is None or any(step is None or re.search(r'["\\*]', str(step)) for step in steps):
        return python(_get_json_object)(call)
    spelled = "".join(f'."{step}"' if isinstance(step, str) else f"[{step}]" for step in steps)
    quick = replace(call, arguments=(document, text(f"${spelled}"), path))
    template = "CASE WHEN json_valid($0) THEN json_extract_string($0, $1) END"
    return mostly(template, _MAY_HAVE_TRAILING_COMMA, _by_last_argument)(quick)


def _by_last_argument(document: str, _: str, path: str) -> str | None:
    return _get_json_object(document, path)


translator("json_member")(
    mostly(
        r"CASE WHEN json_valid($0) AND regexp_matches($0, '^\s*[{]') THEN json_extract_string("
        "$0, '/' || replace(replace($1, '~', '~0'), '/', '~1')) END",
        _MAY_HAVE_TRAILING_COMMA,
        lambda document, key: _extract(document, (key,)),
    )
)


def _translate_tjson(call: Call) -> Operand:
    data_type = call.arguments[0].type

    def spell(values: pa.Array) -> pa.Array:
        from headrace.schemes.json import to_json

        return to_json(values, data_type)

    return python(spell, batch=True)(call)


def _parse_url(url: str, part: str, key: str | None = None) -> str | None:
    found = _URL.fullmatch(url)
    value = found.groupdict().get(part) if found else None
    if key is None or value is None:
        return value if value or part not in ("HOST", "AUTHORITY") else None
    pairs = (pair.partition("=") for pair in value.split("&") if part == "QUERY")
    return next((item for name, equals, item in pairs if name == key and equals), None)


# fmt: off
define("get_json_object", "What a path such as `$.a[0].b` or `$.a[*]` finds, or NULL.", {
    "string json, string path -> string": _translate_path,
})
define("tjson to_json", "The value as compact JSON.", {"any value -> string": _translate_tjson})
define("parse_url", "The HOST, PATH, QUERY, REF, PROTOCOL, FILE, AUTHORITY or USERINFO.", {
    "string url, string part -> string": python(_parse_url),
    "string url, string part, string key -> string": python(_parse_url),
})
define("url_encode", "Encoded as a form's value.", {
    "string text -> string": python(lambda value: quote_plus(value, "*").replace("~", "%7E")),
})
define("url_decode", "A form's value, decoded.", {
    "string text -> string": python(partial(unquote_plus, errors="strict")),
})
# fmt: on
