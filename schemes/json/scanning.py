"""Finds the strings and punctuation in JSON text, with whole-array operations."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from headrace.core.casts.strings import bytes_of, offsets_of
from headrace.schemes.lines.block import binary_array, joined

NEWLINE, SPACE, QUOTE, BACKSLASH, COMMA, COLON = b'\n "\\,:'
ARRAY, ARRAY_END, OBJECT, OBJECT_END = b"[]{}"
_BRACE_BIT = OBJECT ^ ARRAY


def opens(data: np.ndarray) -> np.ndarray:
    return data | _BRACE_BIT == OBJECT


def closes(data: np.ndarray) -> np.ndarray:
    return data | _BRACE_BIT == OBJECT_END


def depths(marks: np.ndarray) -> np.ndarray:
    """How many brackets are open after each mark."""
    return np.cumsum(opens(marks).view(np.int8) - closes(marks).view(np.int8), dtype=np.int32)


def punctuation(data: np.ndarray) -> np.ndarray:
    return opens(data) | closes(data) | (data == COMMA) | (data == COLON) | (data == NEWLINE)


def outside_strings(data: np.ndarray) -> np.ndarray:
    """Which bytes follow an even number of unescaped quotes, counting themselves."""
    quotes = np.zeros(len(data) // 64 * 64 + 64, bool)
    np.equal(data, QUOTE, out=quotes[: len(data)])
    quotes[_escaped(data)] = False
    # A running XOR, 64 bytes to the word: first within each word, then carried across them.
    words = np.packbits(quotes, bitorder="little").view("<u8")
    for shift in (1, 2, 4, 8, 16, 32):
        words ^= words << shift
    words[1:] ^= -np.bitwise_xor.accumulate(words >> 63)[:-1]
    return np.unpackbits((~words).view(np.uint8), count=len(data), bitorder="little").view(bool)


def _escaped(data: np.ndarray) -> np.ndarray:
    """The positions after each run of an odd number of backslashes."""
    slashes = data == BACKSLASH
    if not slashes.any():
        return np.empty(0, int)
    edges = np.flatnonzero(np.diff(slashes, prepend=False, append=False))
    starts, stops = edges[0::2], edges[1::2]
    return stops[(stops - starts) & 1 == 1]


def unescaped(texts: pa.StringArray) -> pa.StringArray:
    """What the valid contents of some JSON strings stand for."""
    slashes = bytes_of(texts) == BACKSLASH
    if not slashes.any():
        return texts
    offsets = offsets_of(texts)
    escaped = np.diff(np.searchsorted(np.flatnonzero(slashes), offsets - offsets[0])) > 0
    records = joined(pc.binary_join_element_wise('{"s":"', texts.filter(escaped), '"}\n', ""))
    decoded = pyarrow.json.read_json(
        pa.BufferReader(records),
        pyarrow.json.ReadOptions(use_threads=False, block_size=records.size + 1),
        pyarrow.json.ParseOptions(explicit_schema=pa.schema([("s", pa.string())])),
    )
    return pc.replace_with_mask(texts, escaped, decoded["s"].combine_chunks())


def with_lower_case_keys(texts: pa.StringArray) -> pa.StringArray:
    """Compact objects and arrays, with the keys at every depth in lower case."""
    data, offsets = bytes_of(texts), offsets_of(texts)
    offsets = offsets - offsets[0]
    marks = np.flatnonzero(punctuation(data) & outside_strings(data))
    colons = np.flatnonzero(data[marks] == COLON)
    key_starts = marks[colons - 1] + 1
    cuts = np.sort(np.concatenate([offsets, key_starts, marks[colons]]))
    pieces = binary_array(data, cuts).view(pa.string())
    is_key = np.zeros(len(pieces), bool)
    is_key[np.searchsorted(cuts, key_starts)] = True
    pieces = pc.replace_with_mask(pieces, is_key, pc.utf8_lower(pieces.filter(is_key)))
    new_offsets = offsets_of(pieces)[np.searchsorted(cuts, offsets)]
    return binary_array(pieces.buffers()[2], new_offsets).view(pa.string())
