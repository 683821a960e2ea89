"""Turns what users' functions give into Arrow columns of their declared fields."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from headrace.core.errors import DataError, ProgrammingError
from headrace.core.fields import Fields
from headrace.core.fitting import fit
from headrace.core.types import BINARY, Field, is_nested
from headrace.core.values import from_python


def keeper(fields: Fields) -> Callable[[Any], Any]:
    """Keeps a row as it is now: the function that gave it may go on to change its dict or list."""
    if any(is_nested(each.type) or each.type == BINARY for each in fields):
        return _copied
    return lambda row: dict(row) if isinstance(row, dict) else row


def _copied(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _copied(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_copied(item) for item in value]
        if isinstance(value, list):
            return items
        return value._make(items) if hasattr(value, "_make") else tuple(items)
    return value.copy() if isinstance(value, bytearray | np.ndarray) else value


def from_rows(rows: Sequence[Any], fields: Fields) -> list[pa.Array]:
    """A row is a tuple or a dict or, if there is one field, also the plain value."""
    first, *others = fields
    if others:
        return from_python(rows, Field("result", fields.struct)).flatten()
    if not is_nested(first.type) and any(issubclass(t, tuple | dict) for t in set(map(type, rows))):
        rows = [row if isinstance(row, tuple | dict) else (row,) for row in rows]
        return from_python(rows, Field("result", fields.struct)).flatten()
    return [from_python(rows, first)]


def from_columns(given: Any, fields: Fields) -> list[pa.Array]:
    """From a table, a batch or a dict by name, from a tuple by position, or from one array."""
    if isinstance(given, pa.Table | pa.RecordBatch):
        given = dict(zip(given.schema.names, given.columns, strict=True))
    if isinstance(given, Mapping):
        by_name = {str(name).lower(): column for name, column in given.items()}
        if by_name.keys() != {name.lower() for name in fields.names}:
            raise ProgrammingError(f"A function declares ({fields}), but gave {list(given)}.")
        given = tuple(by_name[name.lower()] for name in fields.names)
    columns = given if isinstance(given, tuple) else (given,)
    if len(columns) != len(fields) or not all(hasattr(each, "__len__") for each in columns):
        raise ProgrammingError(
            f"A function of batches that declares ({fields}) must give an array for each: "
            "in a tuple, a dict or a RecordBatch if there are several."
        )
    if len(set(map(len, columns))) > 1:
        raise ProgrammingError(f"The arrays that a function gave for ({fields}) differ in length.")
    return list(map(_array, columns, fields))


def _array(column: Any, field: Field) -> pa.Array:
    if isinstance(column, list):
        return from_python(column, field)
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    try:
        array = column if isinstance(column, pa.Array) else pa.array(column)
    except (pa.ArrowException, TypeError) as error:
        raise DataError(f'The values given for "{field.name}" are no array: {error}') from None
    return fit(array, field.type, field.name)
