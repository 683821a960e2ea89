"""Converts whole columns between their meaning and the values of Avro's plain schema."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace.core import nested
from headrace.core.casts.strings import bytes_of, offsets_of
from headrace.core.types import ArrayType, DecimalType, MapType, StructType, UnionType
from headrace.schemes.avro.schemas import AvroType

_DECIMAL_BYTES = 16


def from_plain(array: pa.Array, avro: AvroType) -> pa.Array:
    """Dates and times keep the unit that they are stored in."""
    if isinstance(avro.type, UnionType):
        members = _members(array, avro, from_plain)
        tags = np.zeros(len(array), np.int8)
        for tag in range(1, len(members)):
            tags[nested.struct_member(array, tag).is_valid().to_numpy(zero_copy_only=False)] = tag
        return pa.UnionArray.from_sparse(pa.array(tags), members)
    if isinstance(avro.type, DecimalType):
        return _decimals(array, avro.type)
    return array.view(avro.time) if avro.time else _within(array, avro, from_plain)


def to_plain(array: pa.Array, avro: AvroType) -> pa.Array:
    if isinstance(avro.type, UnionType):
        _, parts = nested.union_parts(array)
        members = [to_plain(*pair) for pair in zip(parts, avro.children, strict=True)]
        nulls = np.logical_and.reduce([each.is_null() for each in members])
        names = [f"tag{tag}" for tag in range(len(members))]
        return pa.StructArray.from_arrays(members, names, mask=pa.array(nulls))
    if isinstance(avro.type, DecimalType):
        return _big_endian(array, avro.type)
    if avro.time:
        return array.view(avro.plain_type.to_arrow())
    return _within(array, avro, to_plain)


_Convert = Callable[[pa.Array, AvroType], pa.Array]


def _members(struct: pa.Array, avro: AvroType, convert: _Convert) -> list[pa.Array]:
    return [convert(nested.struct_member(struct, i), each) for i, each in enumerate(avro.children)]


def _within(array: pa.Array, avro: AvroType, convert: _Convert) -> pa.Array:
    """The array with what it contains converted."""
    if avro.type == avro.plain_type or not avro.children:
        return array
    if isinstance(avro.type, StructType):
        names = [field.name for field in avro.type.fields]
        members = _members(array, avro, convert)
        return pa.StructArray.from_arrays(members, names, mask=array.is_null())
    offsets, inner = nested.list_parts(array)
    bounds = pa.array(offsets, pa.int32())
    if isinstance(avro.type, MapType):
        values = convert(inner.field(1), avro.children[0])
        return pa.MapArray.from_arrays(bounds, inner.field(0), values, mask=array.is_null())
    assert isinstance(avro.type, ArrayType)
    return pa.ListArray.from_arrays(bounds, convert(inner, avro.children[0]), mask=array.is_null())


def _decimals(stored: pa.Array, wanted: DecimalType) -> pa.Array:
    """From big-endian integers in two's complement, of any length."""
    offsets, data = offsets_of(stored) - offsets_of(stored)[0], bytes_of(stored)
    lengths = np.diff(offsets)
    little = np.zeros((len(stored), _DECIMAL_BYTES), np.uint8)
    for length in np.unique(lengths[lengths > 0]):
        rows = np.flatnonzero(lengths == length)
        digits = data[offsets[rows + 1, None] - 1 - np.arange(length)]
        kept, beyond = digits[:, :_DECIMAL_BYTES], digits[:, _DECIMAL_BYTES:]
        sign = np.where(kept[:, -1:] > 127, 255, 0)
        if (beyond != sign).any():
            raise ValueError("a decimal has more digits than its schema allows")
        little[rows] = sign
        little[rows, :length] = kept
    numbers = pa.Array.from_buffers(wanted.to_arrow(), len(stored), [None, pa.py_buffer(little)])
    numbers.validate(full=True)
    return pc.if_else(stored.is_valid(), numbers, None)


def _big_endian(numbers: pa.Array, data_type: DecimalType) -> pa.Array:
    width = (10**data_type.precision).bit_length() // 8 + 1
    rows = numbers.offset + len(numbers)
    little = np.frombuffer(numbers.buffers()[1] or b"", np.uint8, rows * _DECIMAL_BYTES)
    big = little.reshape(rows, _DECIMAL_BYTES)[numbers.offset :, width - 1 :: -1]
    stored = pa.Array.from_buffers(
        pa.binary(width), len(numbers), [None, pa.py_buffer(big.tobytes())]
    )
    return pc.if_else(numbers.is_valid(), stored, None).cast(pa.binary())
