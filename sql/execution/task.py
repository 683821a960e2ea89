"""One run of a stage's program, over the inputs that a task is given."""

import pickle
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from tempfile import SpooledTemporaryFile
from typing import IO, Protocol

import pyarrow as pa

from headrace.core.bad_records import Findings
from headrace.core.batches import slices
from headrace.core.conform import evolve
from headrace.core.fields import Fields
from headrace.sql.execution.program import (
    CollectionInput,
    ExchangeInput,
    Input,
    Program,
    TapInput,
)
from headrace.sql.execution.queries import Stream, run_query
from headrace.sql.execution.routing import PIECE_BYTES, ByHash, ByRange, InTurn
from headrace.taps.tap import Split

_SCAN_COUNTERS = ("files_read", "stripes_read", "stripes_skipped", "rows_read", "bad_records")


@dataclass(frozen=True)
class Work:
    """What one task is to read. Splits are keyed by the position of their input."""

    number: int = 0
    splits: Mapping[int, Sequence[Split]] = field(default_factory=dict)
    batches: Sequence[pa.RecordBatch] = ()
    # The batches of an exchange: all of them if the second argument is true, else this bucket's.
    receive: Callable[[int, bool], Iterable[pa.RecordBatch]] = lambda exchange, whole: ()


class Watcher(Protocol):
    """Lets a job follow and stop its tasks."""

    def check(self) -> None:
        """Raises if the job has been stopped."""

    def advance(self, read: int) -> None:
        """Notes that a split of that size has been read."""

    def on_stop(self, interrupt: Callable[[], object]) -> AbstractContextManager[None]:
        """Within the block, stopping the job calls `interrupt`."""


@dataclass(frozen=True)
class Rows:
    bucket: int  # 0 in a result.
    batch: pa.RecordBatch


@dataclass(frozen=True)
class Found:
    input: int
    findings: Findings


@dataclass(frozen=True)
class Counted:
    """The last that a task says of each tap that it read."""

    input: int
    counts: Counter[str]


def run_task(program: Program, work: Work, watcher: Watcher) -> Iterator[Rows | Found | Counted]:
    # Findings arise while DuckDB is pulling its input, so they wait here until it has finished.
    with SpooledTemporaryFile(PIECE_BYTES) as found:
        reader = _Reader(work, watcher, found)
        inputs = [reader.batches(*each) for each in enumerate(program.inputs)]
        for bucket, batch in _routed(program, work, _output(program, inputs, watcher)):
            watcher.check()
            yield Rows(bucket, batch)

        for spec, batches in zip(program.inputs, inputs, strict=True):
            # LIMIT may have ended the statement early, but a verdict covers every record.
            if isinstance(spec, TapInput) and not spec.policy.stops_at_first:
                for _ in batches:
                    pass
        size = found.tell()
        found.seek(0)
        while found.tell() < size:
            yield pickle.load(found)
    for position, spec in enumerate(program.inputs):
        if isinstance(spec, TapInput):
            yield Counted(position, reader.counts[position])


class _Reader:
    def __init__(self, work: Work, watcher: Watcher, found: IO[bytes]) -> None:
        self._work, self._watcher, self._found = work, watcher, found
        self.counts: defaultdict[int, Counter[str]] = defaultdict(
            lambda: Counter(dict.fromkeys(_SCAN_COUNTERS, 0))
        )

    def batches(self, position: int, spec: Input) -> Iterator[pa.RecordBatch]:
        for batch in self._source(position, spec):
            self._watcher.check()
            yield batch

    def _source(self, position: int, spec: Input) -> Iterator[pa.RecordBatch]:
        match spec:
            case ExchangeInput():
                yield from self._work.receive(spec.exchange, spec.whole)
            case CollectionInput():
                for batch in self._work.batches:
                    yield _projected(batch, spec.request.fields)
            case TapInput():
                for split in self._work.splits[position]:
                    self._watcher.check()
                    for item in split.read(spec.request, self.counts[position]):
                        if isinstance(item, Findings):
                            pickle.dump(Found(position, item), self._found)
                        else:
                            yield item
                    self._watcher.advance(split.size)


def _projected(batch: pa.RecordBatch, wanted: Fields) -> pa.RecordBatch:
    held = Fields(batch.schema)
    projected = batch.select([])
    for each in wanted:
        stored = held[each.name]
        column = batch.column(stored.name)
        if column.type != each.type.to_arrow():  # A struct of which only some fields are used.
            column = evolve(column, stored.type, each)
        projected = projected.append_column(each.name, column)
    return projected


def _output(
    program: Program, inputs: Sequence[Iterator[pa.RecordBatch]], watcher: Watcher
) -> Iterator[pa.RecordBatch]:
    if program.sql is None:
        return (batch.select(program.picked) for batch in inputs[0])
    streams = [Stream(spec.schema, each) for spec, each in zip(program.inputs, inputs, strict=True)]
    batches = run_query(
        program.sql, streams, program.python_functions, program.settings, watcher.on_stop
    )
    keyed = isinstance(program.route, ByHash | ByRange)
    return (_as_planned(batch, program.schema, keyed) for batch in batches)


def _as_planned(batch: pa.RecordBatch, schema: pa.Schema, keyed: bool) -> pa.RecordBatch:
    if keyed:
        schema = schema.append(batch.schema.field(-1))
    if not schema:
        return batch.select([])
    columns = [
        pa.nulls(len(column)) if planned == pa.null() else column.cast(planned)
        for column, planned in zip(batch.columns, schema.types, strict=True)
    ]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def _routed(
    program: Program, work: Work, batches: Iterator[pa.RecordBatch]
) -> Iterator[tuple[int, pa.RecordBatch]]:
    match route := program.route:
        case ByHash():
            return route.divide(batches)
        case ByRange():
            return route.divide(batches, work.receive(route.sample, True))
        case InTurn():
            return route.divide(batches, work.number)
    return ((0, piece) for batch in batches for piece in slices(batch, 4 * PIECE_BYTES))
