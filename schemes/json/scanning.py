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
    if (slashes := data == BACKSLASH).any():
        quotes[1 : len(data) + 1] &= ~_escaping(slashes)
    # A running XOR, 64 bytes to the word: first within each word, then carried across them.
    words = np.packbits(quotes, bitorder="little").view("<u8")
    for shift in (1, 2, 4, 8, 16, 32):
        words ^= words << shift
    words[1:] ^= -np.bitwise_xor.accumulate(words >> 63)[:-1]
    return np.unpackbits((~words).view(np.uint8), count=len(data), bitorder="little").view(bool)


def _escaping(slashes: np.ndarray) -> np.ndarray:
    """The backslashes, less the last of each run of even length."""
    doubled = np.flatnonzero(slashes[1:] & slashes[:-1]) + 1
    # Neighbours in `doubled` are in one run, of which they are all but the first.
    lasts = np.flatnonzero(np.diff(doubled, append=-1) != 1)
    slashes[doubled[lasts[np.diff(lasts, prepend=-1) & 1 == 1]]] = False
    return slashes


def compact(texts: pa.StringArray) -> pa.StringArray:
    """JSON texts, without the spaces between their tokens."""
    data, offsets = bytes_of(texts), offsets_of(texts)
    spaces = (data <= SPACE) & (data != NEWLINE) & outside_strings(data)
    if not spaces.any():
        return texts
    offsets = offsets - offsets[0]
    offsets = offsets - np.searchsorted(np.flatnonzero(spaces), offsets)
    return binary_array(data[~spaces], offsets).view(texts.type)


def unescaped(texts: pa.StringArray) -> pa.StringArray:
    """What the valid contents of some JSON strings stand for."""
    slashes = bytes_of(texts) == BACKSLASH
    if not slashes.any():
        return texts
    offsets = offsets_of(texts)
    # This may also pick an empty text, which does no harm.
    escaped = np.logical_or.reduceat(np.append(slashes, False), offsets[:-1] - offsets[0])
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
