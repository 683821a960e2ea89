"""Checks the streams that the ORC library trusts blindly, and crashes on when they are damaged."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from headrace.core import types
from headrace.schemes.orc import proto, runs
from headrace.schemes.orc.columns import Column
from headrace.schemes.orc.compression import Bytes
from headrace.schemes.orc.decoding import Streams, decode, zeros
from headrace.schemes.orc.proto import Encoding, Kind, StreamKind
from headrace.schemes.orc.statistics import parse_statistics
from headrace.schemes.orc.stripes import Key, OpenStripe
from headrace.schemes.orc.tail import Tail

_FEW = 512  # Up to this many lengths are decoded sooner than Arrow opens a file.
_SLACK = 1 << 29  # A total of lengths that the library can allocate, whatever the statistics say.
_LIMITS = (1 << 12, 1 << 20)
_GUARDED: dict[int, int] = {Kind.UNION: StreamKind.DATA, Kind.DECIMAL: StreamKind.SECONDARY}
# Runs of one small number, long and short, in version 2. Most writers store nothing else as scales.
_PLAIN_SCALES = re.compile(rb"(?:[\xc0\xc1].[\0-\x7f]\0|[\0-\7][\0-\x7f])*+", re.DOTALL)
_TEXTS = Column(0, Kind.STRUCT, "", (Column(1, Kind.STRING, "s", scalar=types.STRING),))


def guarded_streams(columns: Sequence[Column]) -> list[Key]:
    return [(c.id, _GUARDED.get(c.kind, StreamKind.LENGTH)) for c in columns]


def check_streams(
    columns: Sequence[Column],
    data: Mapping[Key, Bytes],
    stripe: OpenStripe,
    statistics: Sequence[bytes],
    tail: Tail,
) -> None:
    """Raises a ValueError for a union's tag, a scale or a length that cannot be right."""
    for column, key in zip(columns, guarded_streams(columns), strict=True):
        if key not in data:
            continue
        if column.kind == Kind.UNION:
            tags = runs.all_bytes(tail.compression.decompress(data[key]))
            if np.frombuffer(tags, np.uint8).max(initial=0) >= len(column.children):
                raise ValueError(f'column "{column.name}" names a member that its union lacks')
            continue
        own = parse_statistics(statistics, column)
        encoding = stripe.footer.encodings[column.id]
        count = own.values if column.is_listed else stripe.rows
        if column.kind == Kind.DECIMAL:
            if count > _SLACK or not _are_scales(data[key], count, encoding.kind, tail):
                raise ValueError(f'column "{column.name}" has impossible scales')
            continue
        if encoding.kind in (Encoding.DICTIONARY, Encoding.DICTIONARY_V2):
            count = encoding.dictionary_size
        stated = own.strings.sum + own.binaries.sum
        stated += sum(parse_statistics(statistics, child).values for child in column.children)
        if count > _SLACK or not _are_possible(data[key], count, encoding.kind, stated, tail):
            raise ValueError(f'column "{column.name}" has impossible lengths')


def _are_possible(stored: Bytes, count: int, encoding: int, stated: int, tail: Tail) -> bool:
    """Judges the first `count` lengths, or all if there are fewer."""
    version = 2 if encoding >= Encoding.DIRECT_V2 else 1
    if count > _FEW and any(_are_below(each, stored, count, version, tail) for each in _LIMITS):
        return True
    lengths = runs.lengths(tail.compression.decompress(stored), count, version)
    return min(lengths, default=0) >= 0 and sum(lengths) <= _SLACK + stated


def _are_scales(stored: Bytes, count: int, encoding: int, tail: Tail) -> bool:
    """The library rescales by 18 digits at a time, however far it has to go."""
    version = 2 if encoding >= Encoding.DIRECT_V2 else 1
    plain = tail.compression.decompress(stored)
    if version == 2 and _PLAIN_SCALES.fullmatch(plain):
        return True
    # Read as unsigned, a small scale is still small.
    if count > _FEW and _are_below(_LIMITS[0], stored, count, version, tail):
        return True
    return all(abs(each) < _LIMITS[0] for each in runs.lengths(plain, count, version))


def _are_below(limit: int, stored: Bytes, count: int, version: int, tail: Tail) -> bool:
    """Has Arrow read the lengths as indexes into a dictionary of empty strings, which it checks."""
    direct = Encoding.DIRECT_V2 if version == 2 else Encoding.DIRECT
    frame = tail.compression.frame
    data = {
        (1, StreamKind.DATA.value): b"".join([stored, frame(zeros(count, direct))]),
        (1, StreamKind.LENGTH.value): frame(zeros(limit, direct)),
        (1, StreamKind.DICTIONARY_DATA.value): b"",
    }
    footer = proto.StripeFooter()
    footer.encodings.add(kind=Encoding.DIRECT)
    kind = Encoding.DICTIONARY_V2 if version == 2 else Encoding.DICTIONARY
    footer.encodings.add(kind=kind, dictionary_size=limit)
    try:
        decode(_TEXTS, Streams(count, data, tail.compression, footer, 0), tail)
    except (pa.ArrowException, OSError):
        return False
    return True
