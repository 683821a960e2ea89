"""Gives a reader the part of a batch that it asked for."""

import pyarrow as pa

from headrace.core.conform import evolve
from headrace.core.fields import Fields


def projected(batch: pa.RecordBatch, wanted: Fields) -> pa.RecordBatch:
    held = Fields(batch.schema)
    result = batch.select([])
    for each in wanted:
        stored = held[each.name]
        column = batch.column(stored.name)
        if column.type != each.type.to_arrow():  # A struct of which only some fields are used.
            column = evolve(column, stored.type, each)
        result = result.append_column(each.name, column)
    return result
