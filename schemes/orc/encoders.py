"""The two libraries that encode stripes, and what each needs to do it right."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.orc

from headrace.core import nested, types
from headrace.core.batches import batch_of
from headrace.core.fields import Fields
from headrace.core.fitting import misfit
from headrace.core.nanos import to_nanos
from headrace.core.types import DataType, Field
from headrace.core.values import to_python
from headrace.schemes.orc.columns import all_types, parts_of, with_scalars
from headrace.schemes.orc.settings import OrcSettings

_BUFFER_UNIT = 64 << 10
_DICTIONARY_THRESHOLD = 0.8  # Of distinct strings, as in Hive.
_MILLISECOND = 10**6
_SECOND = 10**9


class ArrowEncoder:
    """Fast, but it writes fractions of a second before 1970 in a form that Java cannot read."""

    def __init__(self, sink: Any, fields: Fields, settings: OrcSettings, blooms: list[int]) -> None:
        self._fields = fields
        self._writer = pyarrow.orc.ORCWriter(
            pa.PythonFile(sink, mode="w"),
            compression=settings.compression.replace("none", "uncompressed"),
            stripe_size=settings.stripe_bytes,
            compression_block_size=_block_bytes(settings),
            row_index_stride=settings.stride,
            dictionary_key_size_threshold=_DICTIONARY_THRESHOLD,
            bloom_filter_columns=blooms,
            bloom_filter_fpp=settings.bloom_fpp,
        )
        # It takes the schema from the first table, and without one leaves the file empty.
        self.write(batch_of(fields, [pa.nulls(0, field.type.to_arrow()) for field in fields], 0))

    def write(self, batch: pa.RecordBatch) -> None:
        columns = [
            _map_scalars(column, field, _time_as_number, _number_for_time)
            for column, field in zip(batch.columns, self._fields, strict=True)
        ]
        self._writer.write(pa.table(columns, names=self._fields.names))

    def close(self) -> None:
        self._writer.close()


class RowEncoder:
    """Slow, and right for every timestamp. It cannot be told which member of a union to use."""

    def __init__(self, sink: Any, fields: Fields, settings: OrcSettings, blooms: list[int]) -> None:
        import pyorc  # Few jobs come here.

        self._fields = fields
        self._writer = pyorc.Writer(
            sink,
            _description(fields.struct, pyorc),
            compression=pyorc.CompressionKind[settings.compression.upper()],
            stripe_size=settings.stripe_bytes,
            compression_block_size=_block_bytes(settings),
            row_index_stride=settings.stride,
            dict_key_size_threshold=_DICTIONARY_THRESHOLD,
            bloom_filter_columns=blooms,
            bloom_filter_fpp=settings.bloom_fpp,
            struct_repr=pyorc.StructRepr.DICT,
            converters={pyorc.TypeKind.TIMESTAMP: _TimestampConverter},
        )

    def write(self, batch: pa.RecordBatch) -> None:
        rows = Field("", self._fields.struct)
        plain = _map_scalars(batch.to_struct_array(), rows, _time_as_number, _number_for_time)
        self._writer.writerows(to_python(plain, _number_for_time(rows.type)))

    def close(self) -> None:
        self._writer.close()


def has_early_fractions(batch: pa.RecordBatch, fields: Fields) -> bool:
    """Whether a timestamp before 1970 has a fraction. Refuses those that ORC cannot hold."""
    found = False

    def inspect(array: pa.Array, field: Field) -> pa.Array:
        nonlocal found
        if field.type in types.TIMESTAMPS and (pc.min(array.view(pa.int64())).as_py() or 0) < 0:
            unit = 1000 if field.type == types.TIMESTAMP else 1
            seconds, rest = np.divmod(
                array.view(pa.int64()).fill_null(0).to_numpy(), _SECOND // unit
            )
            if (lost := (seconds == -1) & (rest * unit >= _MILLISECOND)).any():
                shown = array[int(lost.argmax())].cast(pa.string()).as_py()
                reason = ": ORC cannot tell the last second of 1969 from the first of 1970"
                raise misfit(field.name, field.type, shown, reason)
            found = found or bool(rest[seconds < 0].any())
        return array

    for column, field in zip(batch.columns, fields, strict=True):
        if any(part in types.TIMESTAMPS for part in all_types(field.type)):
            _map_scalars(column, field, inspect, lambda same: same)
    return found


def _map_scalars(
    array: pa.Array,
    field: Field,
    change: Callable[[pa.Array, Field], pa.Array],
    changed_type: Callable[[DataType], DataType],
) -> pa.Array:
    """Rebuilds nested arrays too, since Arrow's writer misplaces the NULLs of a sliced one."""

    def mapped(parts: Sequence[pa.Array]) -> list[pa.Array]:
        pairs = zip(parts, parts_of(field.type), strict=True)
        return [_map_scalars(part, Field(field.name, t), change, changed_type) for part, t in pairs]

    match result := changed_type(field.type):
        case types.StructType(members):
            parts = [nested.struct_member(array, index) for index in range(len(members))]
            return nested.struct_of(result, mapped(parts), len(array), nested.present(array))
        case types.ArrayType() | types.MapType():
            offsets, items = nested.list_parts(array)
            parts = [items] if isinstance(result, types.ArrayType) else items.flatten()
            return nested.list_of(result, offsets, mapped(parts), nested.present(array))
        case types.UnionType():
            tags, parts = nested.union_parts(array)
            return nested.union_of(result, tags, mapped(parts))
    return change(array, field)


def _time_as_number(array: pa.Array, field: Field) -> pa.Array:
    return array.cast(pa.time64("ns")).view(pa.int64()) if field.type == types.TIME else array


def _number_for_time(data_type: DataType) -> DataType:
    return with_scalars(data_type, {types.TIME: types.BIGINT})


def _block_bytes(settings: OrcSettings) -> int:
    return -(-settings.buffer_bytes // _BUFFER_UNIT) * _BUFFER_UNIT


def _description(data_type: DataType, pyorc: Any) -> Any:
    """Names stay out of type strings, whose parser refuses many."""
    parts = [_description(part, pyorc) for part in parts_of(data_type)]
    match data_type:
        case types.StructType(fields):
            return pyorc.Struct(**{f.name: part for f, part in zip(fields, parts, strict=True)})
        case types.ArrayType():
            return pyorc.Array(*parts)
        case types.MapType():
            return pyorc.Map(*parts)
    plain = types.TIMESTAMP if data_type == types.TIMESTAMP_NANOS else _number_for_time(data_type)
    return pyorc.TypeDescription.from_string("string" if types.is_text(data_type) else str(plain))


class _TimestampConverter:
    from_orc = None  # Looked up, but never called while writing.

    @staticmethod
    def to_orc(value: Any, _zone: object) -> tuple[int, int]:
        return divmod(to_nanos(value), _SECOND)
