"""The Parquet scheme, and its table properties."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, BinaryIO

import pyarrow as pa

from headrace.core import options
from headrace.core.errors import NotSupportedError
from headrace.core.fields import Fields, FieldsLike
from headrace.core.settings import MIB
from headrace.core.statistics import might_match
from headrace.core.types import StructType, UnionType
from headrace.schemes.parquet.reader import ParquetReader
from headrace.schemes.parquet.statistics import estimate, group_statistics
from headrace.schemes.parquet.writer import CODECS, ParquetWriter
from headrace.schemes.scheme import Estimate, InputFile, Located, Request, Span, Writer
from headrace.schemes.typed import TypedScheme, arranged, parts_of


class Parquet(TypedScheme):
    """Parquet files. Without `fields`, those of the files or of the rows written apply.

    The other options are for writing. `block_size` is the size in memory of a row group.
    """

    extension = ".parquet"
    magic = b"PAR1"
    damage = (pa.ArrowException, ValueError)

    def __init__(
        self,
        fields: "FieldsLike | None" = None,
        *,
        compression: str = "snappy",
        block_size: int = 128 * MIB,
        page_size: int = MIB,
        enable_dictionary: bool = True,
    ) -> None:
        super().__init__(fields)
        self.compression = options.choice("parquet.compression", compression, CODECS)
        self.block_size = options.integer("parquet.block.size", block_size, least=1)
        self.page_size = options.integer("parquet.page.size", page_size, 1, 1024 * MIB)
        self.enable_dictionary = options.boolean("parquet.enable.dictionary", enable_dictionary)

    def fields_of(self, file: InputFile) -> Fields:
        with file.open() as stream:
            return ParquetReader(stream).inferred_fields()

    def estimate(self, sample: Sequence[InputFile]) -> Estimate:
        readers = []
        for file in sample:
            if file.size:
                with self.blaming(file), file.open() as stream:
                    readers.append(ParquetReader(stream))
        return estimate(readers, self.declared or Fields(), sum(file.size for file in sample))

    def read(
        self, file: InputFile, span: Span, request: Request, counts: Counter[str]
    ) -> Iterator[pa.RecordBatch]:
        if not file.size:
            return
        hint = request.hint if request.settings.pushdown else None
        with self.blaming(file), file.open() as stream:
            reader = ParquetReader(stream)
            stored = reader.fields_among(request.fields)
            self.check_file(reader.names, stored, request.fields)
            for group, _ in reader.groups_in(span, file.size):
                if hint and not might_match(hint, group_statistics(reader, group, request.fields)):
                    counts["stripes_skipped"] += 1
                    continue
                counts["stripes_read"] += bool(stored)
                for rows, columns in reader.read(group, request.fields):
                    counts["rows_read"] += rows if stored else 0
                    yield arranged(columns, stored, request.fields, rows)

    def locate(
        self, file: InputFile, span: Span, request: Request, counts: Counter[str]
    ) -> Iterator[Located]:
        """A place is the span of one row group."""
        with self.blaming(file), file.open() as stream:
            starts = {start for _, start in ParquetReader(stream).groups_in(span, file.size)}
        for start, end in pairwise([*sorted(starts), span.end]):
            yield from super().locate(file, Span(start, end), request, counts)

    def check_writable(self, fields: Fields) -> None:
        for part in parts_of(fields.struct, ""):
            if isinstance(part.type, UnionType) or part.type == StructType(()):
                raise NotSupportedError(
                    f'Parquet cannot hold the {str(part.type).upper()} of field "{part.name}". '
                    "Write ORC instead."
                )

    def writer(self, stream: BinaryIO, fields: Fields) -> Writer:
        self.check_writable(fields)
        return ParquetWriter(
            stream,
            fields,
            self.block_size,
            compression=CODECS[self.compression],
            data_page_size=self.page_size,
            use_dictionary=self.enable_dictionary,
        )


def from_properties(fields: Fields | None, properties: Mapping[str, str]) -> Parquet:
    """The scheme of a table. Properties of other kinds are ignored."""
    by_position = "parquet.column.index.access"
    if options.boolean(by_position, properties.get(by_position, False)):
        raise NotSupportedError(
            f"{by_position} is not supported: Parquet columns are matched by name. "
            "Declare the names that the files use."
        )
    given: dict[str, Any] = {
        name.replace(".", "_"): properties[f"parquet.{name}"]
        for name in ("compression", "block.size", "page.size", "enable.dictionary")
        if f"parquet.{name}" in properties
    }
    return Parquet(fields, **given)
