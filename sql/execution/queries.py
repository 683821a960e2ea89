"""Runs a DuckDB statement over streams of Arrow batches."""

import os
import tempfile
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import duckdb
import pyarrow as pa

from headrace.core.errors import InternalError
from headrace.core.settings import Settings
from headrace.sql import kernel
from headrace.sql.execution.statement import FILLER, input_name

_BATCH_ROWS = 1 << 16

# Connecting takes longer than a small query, so idle connections are kept. A fork must not share.
_idle: defaultdict[tuple[int, int, str], list[duckdb.DuckDBPyConnection]] = defaultdict(list)


class Stream:
    """Batches for DuckDB to read once.

    It is no pyarrow object, because DuckDB would hand such a one its filters, and pyarrow
    compares NaN differently.
    """

    def __init__(self, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> None:
        self._schema = schema if schema else pa.schema([(FILLER, pa.null())])
        self._batches = batches
        self._started = False
        self.failure: BaseException | None = None  # DuckDB would keep only its text.

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self._schema, self._read()).__arrow_c_stream__()

    def _read(self) -> Iterator[pa.RecordBatch]:
        try:
            if self._started:
                raise InternalError("The kernel tried to read an input twice.")
            self._started = True
            for batch in self._batches:
                columns = batch.columns or [pa.nulls(batch.num_rows)]
                yield pa.RecordBatch.from_arrays(columns, schema=self._schema)
        except (Exception, KeyboardInterrupt) as failure:
            self.failure = failure
            raise


def run_query(
    sql: str,
    streams: Sequence[Stream],
    python_functions: Any,
    settings: Settings,
    on_stop: Callable[[Callable[[], object]], AbstractContextManager[None]],
) -> Iterator[pa.RecordBatch]:
    try:
        with _connection(settings, python_functions) as kernel_connection:
            for position, stream in enumerate(streams):
                kernel_connection.register(input_name(position), stream)
            with (
                on_stop(kernel_connection.interrupt),
                kernel_connection.sql(sql).to_arrow_reader(_BATCH_ROWS) as reader,
            ):
                yield from reader
            for position in range(len(streams)):
                kernel_connection.unregister(input_name(position))
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        if failure := next((stream.failure for stream in streams if stream.failure), None):
            raise failure from failure.__cause__
        translated = kernel.translate_error(error)
        raise translated from translated.__cause__


@contextmanager
def _connection(settings: Settings, python_functions: Any) -> Iterator[duckdb.DuckDBPyConnection]:
    idle = _idle[os.getpid(), settings.memory_bytes, settings.timezone]
    try:
        connection = idle.pop()
    except IndexError:
        # DuckDB makes the folder when it first spills, and removes it as the connection closes.
        spill = os.path.join(tempfile.gettempdir(), f"headrace-spill-{uuid.uuid4().hex}")
        connection = kernel.connect(settings, spill)
    try:
        kernel.prepare(connection, python_functions)
        yield connection
    except BaseException:
        connection.close()
        raise
    if python_functions:
        connection.close()  # It would keep users' functions alive.
    else:
        idle.append(connection)
