"""Arrow's own stream format, for the rows that a flow keeps for itself."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO

import pyarrow as pa

from headrace.core.batches import mended
from headrace.core.errors import DataError
from headrace.core.fields import Fields
from headrace.core.projection import projected
from headrace.schemes.scheme import Estimate, InputFile, Request, Scheme, Span, Writer

_BYTES_PER_VALUE = 12


class ArrowStream(Scheme):
    """Holds every type as it is."""

    extension = ".arrows"
    file_bytes = 64 << 20  # A file is read by one task.

    def __init__(self, fields: Fields) -> None:
        self.declared = fields
        self._row_bytes = _BYTES_PER_VALUE * max(1, len(fields))

    def resolved(self, sample: Iterable[InputFile]) -> "ArrowStream":
        return self

    def estimate(self, sample: Sequence[InputFile]) -> Estimate:
        size = sum(file.size for file in sample)
        return Estimate(size / self._row_bytes, size)

    def can_split(self, file: InputFile) -> bool:
        return False

    def read(
        self, file: InputFile, span: Span, request: Request, counts: Counter[str]
    ) -> Iterator[pa.RecordBatch]:
        with file.open() as stream:
            try:
                for batch in pa.ipc.open_stream(stream):
                    counts["rows_read"] += batch.num_rows
                    yield projected(mended(batch), request.fields)
            except pa.ArrowInvalid as error:
                raise DataError(f"{file.name} is damaged: {error}") from None

    def writer(self, stream: BinaryIO, fields: Fields) -> Writer:
        return pa.ipc.new_stream(stream, fields.to_arrow())

    def recognises(self, file: InputFile) -> bool:
        return file.name.endswith(self.extension)
