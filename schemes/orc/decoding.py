"""Decodes chosen columns of a stripe, by handing Arrow a small ORC file that holds only them.

Arrow's reader is fast and releases the GIL, but it cannot skip rows, holds only the years 1677 to
2262, and applies zones by other rules than Java. Laying out the file ourselves settles all of that,
and leaves to us which bytes are fetched.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.orc

from headrace.core import types
from headrace.core.fitting import misfit
from headrace.schemes.orc import proto, times
from headrace.schemes.orc.columns import TEXT_KINDS, TIMESTAMP_KINDS, Column
from headrace.schemes.orc.compression import Bytes, Compression
from headrace.schemes.orc.proto import Encoding, Kind, StreamKind
from headrace.schemes.orc.tail import MAGIC, Tail

DATA_STREAMS = tuple(kind.value for kind in StreamKind if kind < StreamKind.ROW_INDEX)

_NANOS = 10**9
_EPOCH_NANOS = int(np.datetime64(times.ORC_EPOCH, "ns").astype(np.int64))


@dataclass(frozen=True)
class Streams:
    """The encoded values of a run of rows."""

    rows: int
    data: Mapping[tuple[int, int], Bytes]  # By column number and stream kind.
    compression: Compression
    stripe_footer: Any
    most_values: int  # No timestamp column has more.


@dataclass(frozen=True)
class _Part:
    """A column of the small file, and the streams that it takes from a column of the real one."""

    type: bytes
    source: int
    streams: tuple[int, ...] = DATA_STREAMS
    is_struct: bool = False
    zero_seconds: bool = False


def decode(root: Column, streams: Streams, tail: Tail) -> pa.StructArray:
    """The rows, in the Arrow type of `root.type`."""
    file = pa.BufferReader(_small_file(_parts(root), streams, tail))
    batch = pyarrow.orc.ORCFile(file).read_stripe(0)
    if batch.num_rows != streams.rows:
        raise ValueError(f"a stripe gave {batch.num_rows} rows in place of {streams.rows}")
    zone = streams.stripe_footer.zone.decode()
    return _finish(batch.to_struct_array(), root, zone, tail.hybrid_calendar)


def decode_in_batches(
    root: Column, streams: Streams, tail: Tail, batch_rows: int
) -> Iterator[pa.StructArray]:
    """As `decode`, in batches that use the same memory again. One large one would fault it in."""
    from pyarrow import dataset  # Slow to load, and small files do not need it.

    # Arrow's own threads release these bytes, which they could not do to Python's as it exits.
    file = pa.BufferOutputStream()
    file.write(_small_file(_parts(root), streams, tail))
    fragment = dataset.OrcFileFormat().make_fragment(file.getvalue())
    zone, rows = streams.stripe_footer.zone.decode(), 0
    for batch in fragment.to_batches(batch_size=batch_rows, use_threads=False, batch_readahead=0):
        rows += batch.num_rows
        yield _finish(batch.to_struct_array(), root, zone, tail.hybrid_calendar)
    if rows != streams.rows:
        raise ValueError(f"a stripe gave {rows} rows in place of {streams.rows}")


@lru_cache(maxsize=256)
def _parts(root: Column) -> list[_Part]:
    numbers = count()

    def parts(column: Column) -> Iterator[tuple[int, _Part]]:
        number = next(numbers)
        if column.kind in TIMESTAMP_KINDS:
            # Seconds are read as a plain number, and the fraction as a time in ORC's first second.
            seconds, fraction = next(numbers), next(numbers)
            pair = _type(Kind.STRUCT, subtypes=[seconds, fraction], names=[b"s", b"f"])
            yield number, _Part(pair, column.id, (StreamKind.PRESENT,), is_struct=True)
            yield seconds, _Part(_type(Kind.LONG), column.id, (StreamKind.DATA,))
            rest = _type(Kind.TIMESTAMP), column.id, (StreamKind.SECONDARY,)
            yield fraction, _Part(*rest, zero_seconds=True)
            return
        children = [list(parts(child)) for child in column.children]
        members: dict[str, Any] = {"subtypes": [child[0][0] for child in children]}
        if column.kind == Kind.STRUCT:
            members["names"] = [child.name.encode() for child in column.children]
        if isinstance(column.scalar, types.DecimalType):
            members.update(precision=column.scalar.precision, scale=column.scalar.scale)
        kind = Kind.STRING if column.kind in TEXT_KINDS else column.kind
        yield number, _Part(_type(kind, **members), column.id)
        for child in children:
            yield from child

    return [part for _, part in parts(root)]


def _type(kind: int, **members: Any) -> bytes:
    return proto.Type(kind=kind, **members).SerializeToString()


def _small_file(parts: list[_Part], streams: Streams, tail: Tail) -> bytes:
    stripe = proto.StripeFooter(zone=b"GMT")
    pieces: list[Bytes] = []
    for number, part in enumerate(parts):
        encoding = streams.stripe_footer.encodings[part.source]
        if part.is_struct:
            stripe.encodings.add(kind=Encoding.DIRECT)
        else:
            stripe.encodings.append(encoding)
        own = [(kind, streams.data.get((part.source, kind))) for kind in part.streams]
        if part.zero_seconds:
            seconds = zeros(streams.most_values, encoding.kind)
            own.append((StreamKind.DATA, streams.compression.frame(seconds)))
        for kind, data in own:
            if data is not None:
                stripe.streams.add(kind=kind, column=number, length=len(data))
                pieces.append(data)
    data_length = sum(map(len, pieces))
    stripe_footer = streams.compression.frame(stripe.SerializeToString())
    footer = proto.Footer(rows=streams.rows, types=[part.type for part in parts])
    footer.stripes.add(
        offset=len(MAGIC),
        index_length=0,
        data_length=data_length,
        footer_length=len(stripe_footer),
        rows=streams.rows,
    )
    return b"".join([MAGIC, *pieces, stripe_footer, tail.serialize(footer, streams.compression)])


def zeros(least: int, encoding: int) -> bytes:
    """A stream of at least that many integers, all 0."""
    run, length = (b"\xc1\xff\0\0", 512) if encoding == Encoding.DIRECT_V2 else (b"\x7f\0\0", 130)
    return run * (least // length + 1)


def _finish(array: pa.Array, column: Column, zone: str, hybrid: bool) -> pa.Array:
    if column.kind in TIMESTAMP_KINDS:
        return _timestamps(array, column, zone if column.kind == Kind.TIMESTAMP else "", hybrid)
    if column.kind == Kind.DATE and hybrid:
        return times.proleptic_dates(array)
    if column.kind in TEXT_KINDS:
        _check_text(array, column)
    if column.kind == Kind.CHAR and column.scalar == types.STRING:
        return pc.ascii_rtrim(array, " ")  # As in Hive, padding belongs to CHAR alone.
    if column.kind == Kind.LONG and column.scalar == types.TIME:
        return array.view(pa.time64("ns")).cast(types.TIME.to_arrow())
    if column.kind == Kind.LONG and column.scalar == types.TIMESTAMP:
        return array.view(types.TIMESTAMP.to_arrow())
    if not column.children:
        return array
    if column.kind == Kind.LIST:
        stored = [array.values]
    else:
        holder = array.values if column.kind == Kind.MAP else array
        stored = [holder.field(index) for index in range(len(column.children))]
    pairs = list(zip(stored, column.children, strict=True))
    children = [_finish(*pair, zone, hybrid) for pair in pairs]
    if column.kind != Kind.UNION and all(a is b for a, b in zip(stored, children, strict=True)):
        return array
    arrow = column.type.to_arrow()
    if column.kind == Kind.MAP:
        children = [pa.StructArray.from_arrays(children, fields=list(arrow.field(0).type))]
    buffers = array.buffers()[: arrow.num_buffers]
    return pa.Array.from_buffers(arrow, len(array), buffers, children=children)


def _check_text(text: pa.Array, column: Column) -> None:
    """Arrow passes on any bytes as text. Looking for ASCII first is ten times quicker."""
    data = text.buffers()[2]
    if data is not None and np.frombuffer(data, np.uint8).max(initial=0) > 0x7F:
        try:
            text.validate(full=True)
        except pa.ArrowInvalid:
            raise misfit(column.name, column.type, "bytes that are not UTF-8") from None


def _timestamps(pairs: pa.StructArray, column: Column, zone: str, hybrid: bool) -> pa.Array:
    stored = pairs.field(0).fill_null(0).to_numpy()
    nanos = pairs.field(1).view(pa.int64()).fill_null(_EPOCH_NANOS).to_numpy() - _EPOCH_NANOS
    seconds = times.wall_clock(stored, nanos, zone, hybrid)

    def refusal(row: Any, reason: str) -> Exception:
        whole, fraction = divmod(int(seconds[row]) * _NANOS + int(nanos[row]), _NANOS)
        shown = f"{np.datetime64(whole, 's')}.{fraction:09}".replace("T", " ")
        return misfit(column.name, column.type, shown, reason)

    fractions, per_second = nanos, _NANOS
    advice = ": its years are 1677 to 2262. Declare it TIMESTAMP"
    if column.scalar == types.TIMESTAMP:
        fractions, per_second, advice = nanos // 1000, 10**6, ""
        if (lost := fractions * 1000 != nanos).any():
            raise refusal(lost.argmax(), " without losing digits. Declare it TIMESTAMP(9)")
    counts = seconds * per_second + fractions
    if max(-seconds.min(initial=0), seconds.max(initial=0)) >= 2**63 // per_second:
        wrapped = np.abs(counts // per_second - seconds) > 1
        if wrapped.any():
            raise refusal(wrapped.argmax(), advice)
    validity = pairs.field(0).buffers()[0]
    return pa.Array.from_buffers(
        column.type.to_arrow(), len(pairs), [validity, pa.py_buffer(counts)]
    )
