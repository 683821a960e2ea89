"""Finds the rows on which work over a whole batch fails."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import pyarrow as pa

from headrace.core.errors import DataError
from headrace.core.types import Field
from headrace.core.values import to_python

_T = TypeVar("_T")
_LONGEST_VALUE = 200


def isolated(
    work: Callable[[pa.RecordBatch], _T], batch: pa.RecordBatch
) -> Iterator[tuple[pa.RecordBatch, _T | DataError]]:
    """Runs of rows with their result, and single rows with their error, in order."""
    pending = [batch] if batch.num_rows else []
    while pending:
        rows = pending.pop()
        try:
            outcome: _T | DataError = work(rows)
        except DataError as error:
            if half := rows.num_rows // 2:
                pending += [rows.slice(half), rows.slice(0, half)]
                continue
            outcome = error
        yield rows, outcome


def with_row(problem: str, row: pa.RecordBatch, fields: Sequence[Field]) -> DataError:
    """The error that shows the first row of a batch."""
    shown = {}
    for column, field in zip(row.columns, fields, strict=False):
        text = repr(to_python(column.slice(0, 1), field.type)[0])
        shown[field.name] = text[:_LONGEST_VALUE] + "..." * (len(text) > _LONGEST_VALUE)
    return DataError(f"{problem}\nThe row: {', '.join(map('='.join, shown.items()))}")
