"""The Avro scheme, and its table properties."""

import json
import lzma
import struct
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, BinaryIO, cast

import cramjam
import fastavro
import pyarrow as pa

from headrace.core import options
from headrace.core.batches import slices
from headrace.core.fields import Fields, FieldsLike
from headrace.core.nested import map_leaves
from headrace.core.types import StructType
from headrace.core.values import to_python
from headrace.schemes.avro.columns import from_plain, to_plain
from headrace.schemes.avro.container import CODECS, MAGIC, ContainerReader, ContainerWriter
from headrace.schemes.avro.schemas import AvroType, parse_schema, schema_for
from headrace.schemes.java_times import TimeHabits
from headrace.schemes.scheme import Estimate, InputFile, Located, Request, Span, Writer
from headrace.schemes.typed import TypedScheme, arranged

_BATCH_ROWS = 1 << 17
_BATCH_BYTES = 32 << 20
_BLOCKS_SAMPLED = 4
_PLACE_BYTES = 256 << 10
_CODEC_ALIASES = {"none": "null", "uncompressed": "null", "zstd": "zstandard"}
_BAD_SCHEMA = (ValueError, LookupError, TypeError, AttributeError)


class Avro(TypedScheme):
    """Avro container files. Without `fields`, those of the files or of the rows written apply.

    The other options are for writing. `sync_interval` is the size of a block before compression.
    """

    extension = ".avro"
    magic = MAGIC
    damage = (
        *_BAD_SCHEMA,
        EOFError,
        OverflowError,
        struct.error,
        zlib.error,
        lzma.LZMAError,
        cramjam.DecompressionError,
        fastavro.schema.SchemaParseException,
        pa.ArrowException,
    )

    def __init__(
        self,
        fields: "FieldsLike | None" = None,
        *,
        codec: str = "deflate",
        sync_interval: int = 1 << 20,
    ) -> None:
        super().__init__(fields)
        codec = options.choice("avro.output.codec", codec, [*CODECS, *_CODEC_ALIASES])
        self.codec = _CODEC_ALIASES.get(codec, codec)
        self.sync_interval = options.integer("avro.sync.interval", sync_interval, 1, 1 << 30)

    def fields_of(self, file: InputFile) -> Fields:
        with file.open() as stream:
            return _fields(parse_schema(ContainerReader(stream, file.size).schema).type)

    def estimate(self, sample: Sequence[InputFile]) -> Estimate:
        rows = 0.0
        for file in sample:
            if file.size:
                with self.blaming(file), file.open() as stream:
                    container = ContainerReader(stream, file.size)
                    first = list(islice(container.blocks(Span(0, file.size)), _BLOCKS_SAMPLED))
                seen = sum(len(block.stored) for block in first)
                scale = file.size / max(1, seen) if len(first) == _BLOCKS_SAMPLED else 1
                rows += scale * sum(block.rows for block in first)
        return Estimate(rows, sum(file.size for file in sample))

    def read(
        self, file: InputFile, span: Span, request: Request, counts: Counter[str]
    ) -> Iterator[pa.RecordBatch]:
        if not file.size:
            return
        with self.blaming(file), file.open() as stream:
            container = ContainerReader(stream, file.size)
            root = parse_schema(container.schema)
            children = dict(zip(_fields(root.type).names, root.children, strict=True))
            names = [name for name in children if name in request.fields]
            stored = _fields(root.type).select(names)
            self.check_file(list(children), stored, request.fields)
            if not stored:
                rows = sum(block.rows for block in container.blocks(span))
                yield arranged({}, stored, request.fields, rows)
                return
            habits = TimeHabits.of(container.metadata, "writer.time.zone" in container.metadata)
            for plain in _plain_rows(container, span, root, names):
                columns = {name: from_plain(plain.field(name), children[name]) for name in names}
                if not habits.changes_nothing:
                    columns = {name: map_leaves(habits.as_meant, columns[name]) for name in names}
                counts["rows_read"] += len(plain)
                yield arranged(columns, stored, request.fields, len(plain))

    def locate(
        self, file: InputFile, span: Span, request: Request, counts: Counter[str]
    ) -> Iterator[Located]:
        """A place is a short span, which owns one block or a few."""
        for start in range(span.start, span.end, _PLACE_BYTES):
            piece = Span(start, min(start + _PLACE_BYTES, span.end))
            yield from super().locate(file, piece, request, counts)

    def check_writable(self, fields: Fields) -> None:
        schema_for(fields.struct)

    def writer(self, stream: BinaryIO, fields: Fields) -> Writer:
        return _AvroWriter(stream, fields, self)


def from_properties(fields: Fields | None, properties: Mapping[str, str]) -> Avro:
    """The scheme of a table. Properties of other kinds are ignored."""
    if not fields and (literal := properties.get("avro.schema.literal")):
        try:
            fields = _fields(parse_schema(json.loads(literal)).type)
        except _BAD_SCHEMA:
            raise options.invalid("avro.schema.literal", literal, "an Avro schema") from None
    names = {"avro.output.codec": "codec", "avro.sync.interval": "sync_interval"}
    given: dict[str, Any] = {names[key]: properties[key] for key in names if key in properties}
    return Avro(fields, **given)


class _AvroWriter:
    def __init__(self, stream: BinaryIO, fields: Fields, scheme: Avro) -> None:
        schema = schema_for(fields.struct)
        self._root = parse_schema(schema)
        self._array_schema = _array_schema(self._root)
        self._container = ContainerWriter(stream, schema, scheme.codec)
        self._block_bytes = scheme.sync_interval

    def write(self, batch: pa.RecordBatch) -> None:
        for piece in slices(batch, self._block_bytes):
            plain = to_plain(piece.to_struct_array(), self._root)
            self._container.write(to_python(plain, self._root.plain_type), self._array_schema)

    def close(self) -> None:
        """A container has no ending."""


def _fields(record: Any) -> Fields:
    return Fields(cast(StructType, record))


def _array_schema(root: AvroType) -> Any:
    return fastavro.parse_schema({"type": "array", "items": root.plain_schema})


def _plain_rows(
    container: ContainerReader, span: Span, root: AvroType, names: list[str]
) -> Iterator[pa.StructArray]:
    """Blocks are often small, so several make a batch."""
    schema = _array_schema(root)
    arrow = _fields(root.plain_type).select(names).struct.to_arrow()
    waiting, rows, size = [], 0, 0
    for block in container.blocks(span):
        waiting.append(pa.array(container.records(block, schema), arrow))
        rows, size = rows + block.rows, size + waiting[-1].nbytes
        if rows >= _BATCH_ROWS or size >= _BATCH_BYTES:
            yield pa.concat_arrays(waiting)
            waiting, rows, size = [], 0, 0
    if rows:
        yield pa.concat_arrays(waiting)
