"""One flag for each byte of a text, packed 64 to the word, so that combining them costs little."""

import numpy as np
import pyarrow as pa


def pack(flags: np.ndarray) -> np.ndarray:
    """With room for at least one more flag."""
    words = np.zeros(len(flags) // 64 + 1, "<u8")
    packed = np.packbits(flags, bitorder="little")
    words.view(np.uint8)[: len(packed)] = packed
    return words


def unpack(words: np.ndarray, count: int) -> np.ndarray:
    return np.unpackbits(words.view(np.uint8), count=count, bitorder="little").view(bool)


def later(words: np.ndarray, steps: int) -> np.ndarray:
    """Each flag, moved on by fewer than 64 places."""
    moved = words << steps
    moved[1:] |= words[:-1] >> 64 - steps
    return moved


def odd_so_far(words: np.ndarray) -> np.ndarray:
    """A running XOR: first within each word, then carried across them."""
    words = words.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        words ^= words << shift
    words[1:] ^= -np.bitwise_xor.accumulate(words >> 63)[:-1]
    return words


def count_before(words: np.ndarray, places: np.ndarray) -> np.ndarray:
    """How many flags are set before each place."""
    totals = np.cumsum(np.bitwise_count(words), dtype=np.int32)
    index = places >> 6
    return totals.take(index) - np.bitwise_count(words.take(index) >> _bit(places))


def flip(words: np.ndarray, places: np.ndarray) -> None:
    np.bitwise_xor.at(words, places >> 6, 1 << _bit(places))


def select(data: np.ndarray, words: np.ndarray) -> pa.Buffer:
    """The bytes that are flagged."""
    flags = pa.Array.from_buffers(pa.bool_(), len(data), [None, pa.py_buffer(words)])
    return pa.array(data).filter(flags).buffers()[1]


def _bit(places: np.ndarray) -> np.ndarray:
    return (places & 63).astype(np.uint64)
