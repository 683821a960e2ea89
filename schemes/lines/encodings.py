"""Turns other encodings into UTF-8 and back, keeping the bytes that they do not define.

Such a byte becomes a lone surrogate. That is invalid in UTF-8 too, so its record is found bad.
"""

import codecs
import re

from headrace.schemes.lines.compression import Readable

_KEEP_BYTES = "headrace.keep_bytes"
_KEPT = re.compile("([\udc00-\udcff]+)")
_BYTE_ORDERS = {"utf-16": ("utf-16-le", "utf-16-be"), "utf-32": ("utf-32-le", "utf-32-be")}


def _keep_bytes(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return "".join(chr(0xDC00 + byte) for byte in error.object[error.start : error.end]), error.end


codecs.register_error(_KEEP_BYTES, _keep_bytes)


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


class Transcoder:
    """A stream in some encoding, read as UTF-8."""

    def __init__(self, source: Readable, encoding: str) -> None:
        self._source = source
        head = source.read(4)
        # A codec with a fixed byte order neither drops a BOM nor adds one to each record.
        orders = _BYTE_ORDERS.get(codecs.lookup(encoding).name, (encoding,))
        marked = (each for each in orders[1:] if head.startswith("\ufeff".encode(each)))
        self._encoding = next(marked, orders[0])
        self._decoder = codecs.getincrementaldecoder(self._encoding)(_KEEP_BYTES)
        self._ready = self._decoded(head)

    def read(self, size: int) -> bytes:
        while len(self._ready) < size:
            stored = self._source.read(size)
            self._ready += self._decoded(stored)
            if not stored:
                break
        data, self._ready = self._ready[:size], self._ready[size:]
        return data

    def stored(self, data: bytes) -> bytes:
        """The bytes that were read as `data`."""
        parts = _KEPT.split(data.decode("utf-8", "surrogatepass"))
        return b"".join(
            bytes(ord(kept) & 0xFF for kept in part) if index % 2 else part.encode(self._encoding)
            for index, part in enumerate(parts)
        )

    def _decoded(self, stored: bytes) -> bytes:
        return self._decoder.decode(stored, final=not stored).encode("utf-8", "surrogatepass")
