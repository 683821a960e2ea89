"""Writes one Parquet file."""

from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from headrace.core.batches import slices
from headrace.core.fields import Fields

# Hadoop's name for each codec, and pyarrow's.
CODECS = {
    "uncompressed": "none",
    "none": "none",
    "snappy": "snappy",
    "gzip": "gzip",
    "zstd": "zstd",
    "lz4": "lz4",
    "lz4_raw": "lz4",
    "brotli": "brotli",
}


class ParquetWriter:
    """Gathers batches into row groups of about `group_bytes` in memory."""

    def __init__(self, stream: BinaryIO, fields: Fields, group_bytes: int, **options: Any) -> None:
        self._writer = pq.ParquetWriter(
            _Unclosed(stream),
            fields.to_arrow(),
            store_schema=False,
            write_page_checksum=True,
            **options,
        )
        # Without this, Hive reads early dates in the Julian calendar.
        self._writer.add_key_value_metadata({"writer.date.proleptic": "true"})
        self._group_bytes = group_bytes
        self._waiting: list[pa.RecordBatch] = []
        self._waiting_bytes = 0

    def write(self, batch: pa.RecordBatch) -> None:
        for piece in slices(batch, self._group_bytes):
            if self._waiting_bytes + piece.nbytes > self._group_bytes:
                self._flush()
            self._waiting.append(piece)
            self._waiting_bytes += piece.nbytes

    def close(self) -> None:
        self._flush()
        self._writer.close()

    def _flush(self) -> None:
        if self._waiting:
            self._writer.write_table(pa.Table.from_batches(self._waiting))
        self._waiting, self._waiting_bytes = [], 0


class _Unclosed:
    """pyarrow completes an abandoned file as its writer is collected, when the stream is gone."""

    closed = False

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def write(self, data: bytes) -> None:
        if not self._stream.closed:
            self._stream.write(data)
