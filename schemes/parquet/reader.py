"""Reads one Parquet file: its footer, and chosen fields of chosen row groups."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from headrace.core.errors import DataError, NotSupportedError
from headrace.core.fields import Fields
from headrace.core.fitting import fit
from headrace.core.nested import map_leaves
from headrace.core.predicates import Path
from headrace.core.settings import MIB
from headrace.core.types import TIMESTAMP_NANOS, DataType, Field, StructType, from_arrow
from headrace.schemes.java_times import TimeHabits, spark_version
from headrace.schemes.scheme import Span

_BATCH_ROWS = 1 << 17
_BATCH_BYTES = 32 * MIB
_ROWS_SAMPLED = 10_000


@dataclass(frozen=True)
class Column:
    """A column, or a member of a struct. `leaves` number its columns of scalars in the file."""

    field: pa.Field
    leaves: range

    def members(self) -> Iterator["Column"]:
        start = self.leaves.start
        for member in self.field.type:
            leaves = range(start, start + _leaf_count(member.type))
            yield Column(member, leaves)
            start = leaves.stop

    def find(self, name: str) -> "Column | None":
        found = [each for each in self.members() if each.field.name.lower() == name.lower()]
        if len(found) > 1:
            raise DataError(f'It has more than one column "{name}" (names ignore case).')
        return next(iter(found), None)

    def leaves_for(self, wanted: DataType) -> list[int]:
        if not isinstance(wanted, StructType) or not pa.types.is_struct(self.field.type):
            return list(self.leaves)
        pairs = [(self.find(field.name), field.type) for field in wanted.fields]
        leaves = [leaf for member, inner in pairs if member for leaf in member.leaves_for(inner)]
        # Any leaf tells where the struct is NULL.
        return leaves or next(self.members()).leaves_for(wanted)


class ParquetReader:
    def __init__(self, stream: pa.NativeFile) -> None:
        self._stream = stream
        # In nanoseconds, INT96 values outside the years 1677 to 2262 would wrap around.
        self._file = self._open("us", None)
        self.footer = self._file.metadata
        arrow = pa.struct(self._file.schema_arrow)
        self.root = Column(pa.field("", arrow), range(self.footer.num_columns))
        self.names = [field.name for field in arrow]
        metadata = {
            key.decode(errors="replace"): value.decode(errors="replace")
            for key, value in (self.footer.metadata or {}).items()
        }
        # Only the name of the root tells Hive from other Java writers, and only `repr` shows it.
        by_hive = repr(self.footer.schema).partition(" {")[0].endswith(" hive_schema")
        self.habits = TimeHabits.of(metadata, by_hive, int96=bool(self._int96))
        if not self._int96:  # Hive moves no other timestamps between zones.
            self.habits = TimeHabits(self.habits.hybrid_dates, self.habits.hybrid_timestamps)
        self._may_have_nanos = spark_version(metadata) is None

    def inferred_fields(self) -> Fields:
        """INT96 could be either kind of timestamp, so the first rows decide."""
        fields = Fields(*map(_field, self.root.members()))
        doubtful = [each.field.name for each in self.root.members() if self._int96 & {*each.leaves}]
        if not (doubtful and self._may_have_nanos and self.footer.num_row_groups):
            return fields
        _, first = next(self.read(0, fields.select(doubtful), _ROWS_SAMPLED), (0, {}))
        seen = {name: Field(name, from_arrow(column.type)) for name, column in first.items()}
        return Fields(*(seen.get(field.name, field) for field in fields))

    def fields_among(self, wanted: Fields) -> Fields:
        """The stored names and types of those that the file has."""
        return Fields(*(_field(own) for name in wanted.names if (own := self._column(name))))

    def column_at(self, path: Path) -> Column | None:
        column = self._column(path[0])
        for name in path[1:]:
            column = column.find(name) if column and pa.types.is_struct(column.field.type) else None
        return column

    def groups_in(self, span: Span, file_size: int) -> Iterator[tuple[int, int]]:
        """The number of each row group, and the byte at which it is taken to start."""
        for index in range(self.footer.num_row_groups):
            group = self.footer.row_group(index)
            start = group.column(0).data_page_offset if group.num_columns else 0
            start = min(max(start, 0), file_size - 1)
            if group.num_rows and span.start <= start < span.end:
                yield index, start

    def read(
        self, group: int, wanted: Fields, most_rows: int = _BATCH_ROWS
    ) -> Iterator[tuple[int, dict[str, pa.Array]]]:
        """Batches of a row group, as a row count and the columns by their stored names."""
        info = self.footer.row_group(group)
        pairs = [(self._column(field.name), field.type) for field in wanted]
        chosen = {own.field.name: sorted(own.leaves_for(inner)) for own, inner in pairs if own}
        if not chosen:
            yield info.num_rows, {}
            return
        leaves = sorted(leaf for each in chosen.values() for leaf in each)
        size = sum(info.column(leaf).total_uncompressed_size for leaf in leaves)
        step = max(1, min(most_rows, info.num_rows * _BATCH_BYTES // max(1, size)))
        finer = [leaf for each in chosen.values() if self._int96 & {*each} for leaf in each]
        nanos = None
        if finer and self._may_have_nanos:
            nanos = _batches(self._open("ns", self.footer), group, sorted(finer), step)
        rows = 0
        for batch in _batches(self._file, group, leaves, step):
            batch.validate(full=True)  # Text is not checked as it is decoded.
            rows += batch.num_rows
            yield batch.num_rows, self._as_meant(batch, next(nanos) if nanos else None)
        if rows != info.num_rows:
            raise ValueError(f"a row group has {rows} rows, but its footer says {info.num_rows}")

    def _as_meant(self, batch: pa.RecordBatch, nanos: pa.RecordBatch | None) -> dict[str, pa.Array]:
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        for name, column in columns.items():
            if nanos and name in nanos.schema.names:
                column = map_leaves(partial(_with_nanos, name), column, nanos[name])
            if not self.habits.changes_nothing and _has_times(column.type):
                column = map_leaves(self.habits.as_meant, column)
            columns[name] = column
        return columns

    def _column(self, name: str) -> Column | None:
        # A lookup by `find` for each of a wide table's columns would take quadratic time.
        found = self._by_name.get(name.lower(), [])
        return self.root.find(name) if len(found) > 1 else next(iter(found), None)

    @cached_property
    def _by_name(self) -> dict[str, list[Column]]:
        columns: dict[str, list[Column]] = {}
        for column in self.root.members():
            columns.setdefault(column.field.name.lower(), []).append(column)
        return columns

    @cached_property
    def _int96(self) -> set[int]:
        schema = self.footer.schema
        return {leaf for leaf in self.root.leaves if schema.column(leaf).physical_type == "INT96"}

    def _open(self, int96_unit: str, footer: pq.FileMetaData | None) -> pq.ParquetFile:
        return pq.ParquetFile(
            self._stream,
            metadata=footer,
            pre_buffer=True,
            coerce_int96_timestamp_unit=int96_unit,
            page_checksum_verification=True,
            arrow_extensions_enabled=False,
        )


def _batches(
    file: pq.ParquetFile, group: int, leaves: list[int], rows: int
) -> Iterator[pa.RecordBatch]:
    # The public method takes dotted names, which are ambiguous where a name holds a dot.
    return file.reader.iter_batches(rows, [group], column_indices=leaves, use_threads=False)


def _with_nanos(name: str, micros: pa.Array, wrapped: pa.Array) -> pa.Array:
    """INT96 values as nanoseconds if any has such digits, from a reading in each unit."""
    if micros.type == wrapped.type:
        return micros
    digits = pc.subtract(wrapped.view(pa.int64()), pc.multiply(micros.view(pa.int64()), 1000))
    if not pc.not_equal(digits, 0).true_count:
        return micros
    fit(micros, TIMESTAMP_NANOS, name)  # Fails on a value that has wrapped around.
    return wrapped


def _field(column: Column) -> Field:
    try:
        return Field(column.field.name, from_arrow(_stored(column.field.type)))
    except NotSupportedError:
        raise NotSupportedError(
            f'Column "{column.field.name}" is {column.field.type}, which no Hive type equals. '
            "Declare the fields without it."
        ) from None


def _stored(arrow: pa.DataType) -> pa.DataType:
    return arrow.storage_type if isinstance(arrow, pa.BaseExtensionType) else arrow


def _leaf_count(arrow: pa.DataType) -> int:
    arrow = _stored(arrow)
    return sum(_leaf_count(arrow.field(i).type) for i in range(arrow.num_fields)) or 1


def _has_times(arrow: pa.DataType) -> bool:
    inner = (arrow.field(index).type for index in range(arrow.num_fields))
    return pa.types.is_temporal(arrow) or any(map(_has_times, inner))
