"""Small operations on Arrow string arrays."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def offsets_of(strings: pa.Array) -> np.ndarray:
    """Where each value starts in the array's data buffer, and where the last one ends."""
    if not len(strings):
        return np.zeros(1, np.int32)
    return np.frombuffer(strings.buffers()[1], np.int32, len(strings) + 1, strings.offset * 4)


def bytes_of(strings: pa.Array) -> np.ndarray:
    """The bytes of all the values, end to end, without a copy."""
    offsets = offsets_of(strings)
    return np.frombuffer(strings.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]


def to_mask(flags: pa.Array) -> np.ndarray:
    """Booleans for numpy, with NULL as false."""
    return (flags.fill_null(False) if flags.null_count else flags).to_numpy(zero_copy_only=False)


def matches(strings: pa.Array, regex: str) -> pa.BooleanArray:
    """Whether each whole value matches."""
    return pc.match_substring_regex(strings, f"^(?:{regex})$")


def only(values: pa.Array, keep: pa.BooleanArray) -> pa.Array:
    """The values, with NULL wherever `keep` is not true."""
    if values.offset or keep.offset or values.type != pa.string():
        return pc.if_else(keep, values, pa.scalar(None, values.type))
    # A new validity bitmap spares copying the text.
    valid = pc.and_kleene(keep.fill_null(False), values.is_valid())
    buffers = [valid.buffers()[1], *values.buffers()[1:]]
    return pa.Array.from_buffers(values.type, len(values), buffers)


def joined(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def literal(text: str) -> str:
    """A regex for exactly this text, which both Python and Arrow understand."""
    return re.sub(r"[^0-9A-Za-z\x80-\U0010ffff]", lambda found: f"\\x{ord(found[0]):02x}", text)
