"""Divides a task's output among the buckets of an exchange."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace.core.batches import slices
from headrace.core.settings import MIB

PIECE_BYTES = 4 * MIB
_MOST_BUFFERED_BYTES = 32 * MIB
_LEAST_BYTES_PER_BUCKET = MIB // 4

Routed = Iterator[tuple[int, pa.RecordBatch]]


@dataclass(frozen=True)
class Route:
    exchange: int
    buckets: int


@dataclass(frozen=True)
class InTurn(Route):
    def divide(self, batches: Iterable[pa.RecordBatch], first_bucket: int) -> Routed:
        pieces = (piece for batch in batches for piece in slices(batch, PIECE_BYTES // 2))
        for turn, piece in enumerate(pieces, first_bucket):
            yield turn % self.buckets, piece


@dataclass(frozen=True)
class ByHash(Route):
    """The last column is the bucket."""

    def divide(self, batches: Iterable[pa.RecordBatch]) -> Routed:
        for batch in _merged(batches, self.buckets):
            yield from _scattered(batch, batch.columns[-1], self.buckets)


@dataclass(frozen=True)
class ByRange(Route):
    """The last column is the sort key, and exchange `sample` holds a sample of such keys."""

    sample: int

    def divide(self, batches: Iterable[pa.RecordBatch], sample: Iterable[pa.RecordBatch]) -> Routed:
        keys = pa.chunked_array([batch.column(0) for batch in sample], pa.binary()).sort()
        positions = np.arange(1, self.buckets if len(keys) else 1) * len(keys) // self.buckets
        bounds = keys.take(positions).combine_chunks()
        for batch in _merged(batches, self.buckets):
            yield from _scattered(batch, pc.search_sorted(bounds, batch.columns[-1]), self.buckets)


def _merged(batches: Iterable[pa.RecordBatch], buckets: int) -> Iterator[pa.RecordBatch]:
    """Batches big enough that each bucket's share is worth sending."""
    wanted = min(buckets * _LEAST_BYTES_PER_BUCKET, _MOST_BUFFERED_BYTES)
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        size += batch.nbytes
        if size >= wanted:
            yield pa.concat_batches(held) if held[1:] else batch
            held, size = [], 0
    if held:
        yield pa.concat_batches(held)


def _scattered(batch: pa.RecordBatch, numbers: pa.Array, buckets: int) -> Routed:
    # With 16 bits or fewer, numpy's stable sort is a radix sort.
    bucket_of = numbers.to_numpy().astype(np.min_scalar_type(buckets))
    rows = batch.remove_column(batch.num_columns - 1)
    if rows.num_columns:
        rows = rows.take(np.argsort(bucket_of, kind="stable"))
    sizes = np.bincount(bucket_of)
    ends = np.cumsum(sizes)
    for bucket in np.flatnonzero(sizes):
        share = rows.slice(ends[bucket] - sizes[bucket], sizes[bucket])
        for piece in slices(share, PIECE_BYTES):
            yield int(bucket), piece
