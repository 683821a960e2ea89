"""Runs a user's buffer over each group."""

from collections.abc import Iterator
from contextvars import Context
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from headrace.core.errors import DataError, ProgrammingError
from headrace.pipeline.pipes.groups import Chunk, Groups, Run, Spool
from headrace.pipeline.pipes.operators import (
    BATCH_ROWS,
    Counts,
    Items,
    carried_in,
    counting,
    output_of,
)
from headrace.pipeline.pipes.results import from_columns, from_rows, keeper
from headrace.pipeline.pipes.row_operators import UsersOperator
from headrace.sql.plan.operators import Feed

_END = object()


class _Failure(Exception):
    """The user's code failed, or gave a value that does not fit, at a row of a chunk."""

    def __init__(self, error: Exception, chunk: Chunk, row: int) -> None:
        self.error, self.row = error, chunk.batch.slice(row, 1)


@dataclass(eq=False)
class ByGroup(UsersOperator):
    """With a trap, a group that fails goes there whole, and gives no results."""

    key_count: int
    takes_batches: bool
    gives_batches: bool
    is_total: bool = False  # With no keys, even no rows are a group, as in SQL.

    def items(self, feed: Feed, counts: Counts) -> Items:
        groups, context = Groups(feed, self.place.arity, self.key_count), counting(counts)
        output = _Output(self, feed)
        is_empty = True
        try:
            for runs in groups:
                is_empty = False
                if self.place.trapped:
                    yield from self._trapping(feed, groups, runs, context)
                else:
                    yield from self._results(runs, output, context)
                groups.check()
            yield from output.flush()
        except _Failure as failure:
            groups.check()
            yield self.failed(feed, failure.row, [failure.error])
        if is_empty and self.is_total and not self.key_count:
            yield output_of(self._of_no_rows(context), 1)

    def _of_no_rows(self, context: Context) -> list[pa.Array]:
        try:
            return from_rows(context.run(list, self._yielded((), iter(()))), self.fields)
        except Exception as error:
            raise DataError(f"{self.name} failed on an input of no rows: {error}") from error

    def _trapping(self, feed: Feed, groups: Groups, runs: Iterator[Run], context: Context) -> Items:
        taken, results, output = Spool(), Spool(), _Output(self, feed)

        def noted() -> Iterator[Run]:
            for run in runs:
                taken.add(run.batch)
                yield run

        try:
            for batch in chain(self._results(noted(), output, context), output.flush()):
                results.add(batch)
            yield from results.drain()
        except _Failure as failure:
            groups.check()
            for rows in chain(taken.drain(), (run.batch for run in runs)):
                yield self.failed(feed, rows, [failure.error] * rows.num_rows)
        finally:
            taken.discard()
            results.discard()

    def _results(
        self, runs: Iterator[Run], output: "_Output", context: Context
    ) -> Iterator[pa.RecordBatch]:
        first = next(runs)
        cursor = _Cursor(first, runs)
        rows = map(self._named(output.feed), cursor.runs()) if self.takes_batches else cursor.rows()
        results = self._yielded(first.chunk.keys[first.start], rows)
        while True:
            try:
                result = context.run(next, results, _END)
            except MemoryError:
                raise
            except Exception as error:
                raise _Failure(error, cursor.chunk, cursor.row) from None
            if result is _END:
                return
            yield from output.add(result, cursor)

    def _yielded(self, key: Any, rows: Iterator[Any]) -> Iterator[Any]:
        results = self.function(key, rows)
        if isinstance(results, str | bytes | dict | tuple | pa.RecordBatch | pa.Table):
            raise ProgrammingError(f"A buffer must yield its results, not return {type(results)}.")
        yield from () if results is None else results

    def _named(self, feed: Feed) -> Any:
        names = [each.name for each in feed.arguments[: self.place.arity]]
        return lambda run: self.own_arguments(run.batch).rename_columns(names)


class _Cursor:
    """The row that the buffer took last. It is `live` from the first row until after the last."""

    def __init__(self, first: Run, rest: Iterator[Run]) -> None:
        self._runs = chain([first], rest)
        self.chunk, self.row, self.live = first.chunk, first.start, False

    def runs(self) -> Iterator[Run]:
        for run in self._runs:
            self.chunk, self.row = run.chunk, run.start
            yield run

    def rows(self) -> Iterator[Any]:
        for run in self.runs():
            self.live, rows = True, run.chunk.rows
            for self.row in range(run.start, run.end):
                yield rows[self.row]
        self.live = False


class _Output:
    """Gathers the results of many groups, each with the carried values of the row in hand."""

    def __init__(self, operator: ByGroup, feed: Feed) -> None:
        self._operator, self.feed = operator, feed
        keys = feed.arguments[operator.place.arity :][: operator.key_count]
        self._is_key = [each in keys for each in feed.carried]
        self._keep = keeper(operator.fields)
        self._chunk: Chunk | None = None
        self._pending: list[tuple[Any, int, bool]] = []

    def add(self, result: Any, cursor: _Cursor) -> Iterator[pa.RecordBatch]:
        if cursor.chunk is not self._chunk or len(self._pending) >= BATCH_ROWS:
            yield from self.flush()
            self._chunk = cursor.chunk
        if not self._operator.gives_batches:
            self._pending.append((self._keep(result), cursor.row, cursor.live))
            return
        try:
            columns = from_columns(result, self._operator.fields)
        except DataError as error:
            raise _Failure(error, cursor.chunk, cursor.row) from None
        yield self._batch(columns, [cursor.row] * len(columns[0]), [False] * len(columns[0]))

    def flush(self) -> Iterator[pa.RecordBatch]:
        if self._pending:
            results, rows, live = zip(*self._pending, strict=True)
            self._pending = []
            try:
                columns = from_rows(results, self._operator.fields)
            except DataError:
                for result, row in zip(results, rows, strict=True):
                    self._check(result, row)
                raise
            yield self._batch(columns, rows, live)

    def _check(self, result: Any, row: int) -> None:
        assert self._chunk
        try:
            from_rows([result], self._operator.fields)
        except DataError as error:
            raise _Failure(error, self._chunk, row) from None

    def _batch(self, results: list[pa.Array], rows: Any, live: Any) -> pa.RecordBatch:
        assert self._chunk
        places = np.array(rows, np.int32)
        by_role = {True: pa.array(places), False: pa.array(places, mask=~np.array(live, bool))}
        carried = zip(carried_in(self._chunk.batch, self.feed), self._is_key, strict=True)
        return output_of([*(c.take(by_role[key]) for c, key in carried), *results], len(places))
