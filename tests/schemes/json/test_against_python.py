"""The block parser must agree with Python's `json`, applied to one line at a time."""

import json
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace import DataError
from headrace.schemes.json import Json
from support.json_files import read, serde

FIELDS = "a int, b string, c array<array<string>>, d map<string,int>, e struct<a:int,b:string>"
KEYS = ["a", "b", "c", "d", "e", "é", "", 'q"', "\\"]
SCALARS = [None, True, 0, -7, 2.5, 10**10, "", "12", "x", "é\n", '\\"', "{[,:]}", "\\", " a "]


class Bad(Exception):
    pass


def random_value(rng, depth=0):
    choice = rng.random() if depth else 0
    if choice < 0.25 and depth < 4:
        return {key: random_value(rng, depth + 1) for key in rng.sample(KEYS, rng.randrange(4))}
    if choice < 0.45 and depth < 4:
        return [random_value(rng, depth + 1) for _ in range(rng.randrange(3))]
    return rng.choice(SCALARS)


def random_line(rng):
    spacing = rng.choice([(",", ":"), (", ", ": "), ("\t, ", " :")])
    line = json.dumps(random_value(rng), separators=spacing, ensure_ascii=False)
    while rng.random() < 0.4:
        place = rng.randrange(len(line) + 1)
        typo = rng.choice(["", *'{}[],:"1 a', '"a":', ',"a":1', "[1]", "}]"])
        line = line[:place] + typo + line[place + rng.randrange(2) :]
    return line


class Number(str):
    """As it was spelled."""


def unique(pairs):
    if len(dict(pairs)) < len(pairs):
        raise Bad
    return dict(pairs)


def compact(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{compact(k)}:{compact(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(compact, value)) + "]"
    return value if isinstance(value, Number) else json.dumps(value, ensure_ascii=False)


def as_string(value):
    return value if value is None or isinstance(value, str) else compact(value)


def as_int(value):
    if value is None:
        return None
    found = re.fullmatch(r"\s*([+-]?\d+)(\.0*)?\s*", as_string(value))
    if not found or not -(2**31) <= int(found[1]) < 2**31:
        raise Bad
    return int(found[1])


def as_array(value, element):
    if value in (None, ""):
        return None
    return [element(each) for each in (value if isinstance(value, list) else [value])]


def as_object(value):
    if value not in (None, "") and not isinstance(value, dict):
        raise Bad
    return None if value == "" else value


def expected_row(line):
    try:
        record = json.loads(line, object_pairs_hook=unique, parse_int=Number, parse_float=Number)
    except ValueError:
        raise Bad from None
    if not isinstance(record, dict):
        raise Bad
    a, b, c, d, e = map(record.get, "abcde")
    d = as_object(d)
    e = dict(zip("ab", e, strict=True)) if isinstance(e, list) and len(e) == 2 else as_object(e)
    return (
        as_int(a),
        as_string(b),
        as_array(c, lambda inner: as_array(inner, as_string)),
        d and {key: as_int(value) for key, value in d.items()},
        None if e is None else {"a": as_int(e.get("a")), "b": as_string(e.get("b"))},
    )


@pytest.mark.parametrize(("count", "split_bytes"), [(20_000, None), (2000, 1999), (100, 13)])
def test_rows_and_rejects_agree_at_any_split_size(count, split_bytes):
    rng = random.Random(count)
    lines = ['{"a":1}', *(random_line(rng) for _ in range(count))]
    rows, rejects = [], []
    for number, line in enumerate(lines, 1):
        try:
            rows += [expected_row(line)] if line.strip() else []
        except Bad:
            rejects.append((number, line.encode() + b"\n"))
    scheme = Json(FIELDS, bad_records_action="ignore")
    outcome = read(scheme, "\n".join(lines) + "\n", split_bytes=split_bytes)
    assert [(record.line, record.raw) for record in outcome.bad] == rejects
    assert outcome.rows == rows
    assert outcome.counts["records"] == len(rows) + len(rejects)
    assert min(len(rows), len(rejects)) > count / 5


def assert_agrees(lines, expect, fields):
    rows, rejects = [], []
    for number, line in enumerate(lines, 1):
        try:
            rows.append(expect(line))
        except (Bad, ValueError):
            rejects.append(number)
    outcome = read(Json(fields, bad_records_action="ignore"), "\n".join(lines) + "\n")
    assert (outcome.rows, outcome.lines) == (rows, rejects)
    assert min(len(rows), len(rejects)) > len(lines) / 10


def test_escapes_and_control_characters_anywhere_in_a_string():
    rng = random.Random(2)
    parts = ["\\", "\\\\", '\\"', '"', "\\n", "\\u", "\\u00e9", "\\ud83d", "\\ude00", "\t", "\x1f"]
    parts += ["\\ud83d\\ude00", "0", "00e9", "é", "x", "x" * 7, "x" * 61, "},"]
    texts = ("".join(rng.choices(parts, k=rng.randrange(5))) for _ in range(20_000))
    lines = ['{"s":"' + text + '"}' for text in texts]

    def expect(line):
        return (json.loads(line)["s"].encode().decode(),)  # Half a character cannot be encoded.

    assert_agrees(['{"s":""}', *lines], expect, "s string")


def test_objects_with_the_same_keys_keep_their_own_values_and_faults():
    rng = random.Random(3)
    starts = ['"a":', '"a":', '"A":', '"\\u0061":', '"b":', ' "b": ', '"ab":', '"":', '"c":', ""]

    def random_object(inner):
        values = [start + inner(start) for start in rng.choices(starts, k=rng.randrange(4))]
        return "{" + ",".join(values) + "}"

    def number(start):
        return str(rng.randrange(1000))

    def member(start):
        return random_object(number) if start == '"c":' else number(start)

    def columns(record):
        named = unique([(key.lower(), value) for key, value in record.items()])
        return {"a": named.get("a"), "b": named.get("b")}

    def expect(line):
        record = json.loads(line, object_pairs_hook=unique)
        return *columns(record).values(), columns(record["c"]) if "c" in record else None

    lines = ["{}", '{"a":1}', *(random_object(member) for _ in range(10_000))]
    assert_agrees(lines, expect, "a int, b int, c struct<a:int,b:int>")


def test_maps_with_thousands_of_keys_among_bad_lines():
    rng = random.Random(4)

    def random_map(value):
        return {f"é{key}": value() for key in rng.sample(range(5000), rng.randrange(4))}

    def random_text():
        record = {"m": random_map(lambda: random_map(lambda: rng.randrange(100)))}
        text = json.dumps(record, ensure_ascii=rng.random() < 0.5)
        return text.replace("}", ", 1}", 1) if rng.random() < 0.2 else text

    lines = ['{"m":{}}', *(random_text() for _ in range(3000))]
    assert_agrees(lines, lambda line: (json.loads(line)["m"],), "m map<string,map<string,int>>")


def test_loose_lines_read_as_their_strict_twins():
    rng = random.Random(1)
    strict = [json.dumps(random_value(rng) | {"z": 1}) for _ in range(2000)]
    loose = [re.sub(r'"z": 1}$', "z: 0x1,}", line) for line in strict]
    scheme = serde(FIELDS, {"ignore.malformed.json": "true"})
    assert read(scheme, "\n".join(loose)).rows == read(scheme, "\n".join(strict)).rows


PIECES = [bytes([byte]) for byte in b"{}[],:\"\\\n\r 1a'"] + [b'{"a":', b"null", b"\xef\xbb\xbf"]
NOISE = st.lists(st.sampled_from(PIECES) | st.binary(max_size=3), max_size=30).map(b"".join)


@given(NOISE, st.sampled_from([b"", b'[{"a":1},', b'{\n"a":1}']), st.integers(4, 40))
def test_random_bytes_give_the_same_rows_or_a_clear_error(noise, start, split_bytes):
    def outcome(scheme, split_bytes):
        try:
            found = read(scheme, start + noise, split_bytes=split_bytes)
        except DataError as error:
            return str(error)
        return found.rows, found.bad, found.counts["records"]

    for scheme in Json(), serde(FIELDS), Json(FIELDS, bad_records_action="force"):
        assert outcome(scheme, split_bytes) == outcome(scheme, None)
