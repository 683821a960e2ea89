"""Cascading-style taps, schemes, pipes and SQL for Apache Beam.

Names load on first use: importing Beam takes a second, which `headrace --help` should not pay.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from headrace.core.errors import (
    DatabaseError,
    DataError,
    Error,
    IntegrityError,
    InterfaceError,
    InternalError,
    NotSupportedError,
    OperationalError,
    ProgrammingError,
    Warning,
)

_HOMES = {
    "headrace.core.bad_records": "BadRecord",
    "headrace.core.fields": "Fields",
    "headrace.core.sink_mode": "SinkMode",
    "headrace.dbapi": "connect apilevel threadsafety paramstyle Connection Cursor Date Time Timestamp"
    " DateFromTicks TimeFromTicks TimestampFromTicks Binary STRING BINARY NUMBER DATETIME ROWID",
    "headrace.pipeline.pipes.assemblies": "AggregateBy AverageBy By Coerce CountBy Discard FirstBy"
    " MaxBy MinBy Rename Retain SumBy Unique",
    "headrace.pipeline.pipes.cascade": "Cascade CascadeStats",
    "headrace.pipeline.pipes.flow": "Flow",
    "headrace.pipeline.pipes.operation": "AssertionLevel",
    "headrace.pipeline.pipes.pipes": "Checkpoint CoGroup Each Every GroupBy HashJoin Merge Pipe"
    " SqlPipe SubAssembly",
    "headrace.pipeline.pipes.statistics": "FlowStats",
    "headrace.pipeline.query": "Sql",
    "headrace.pipeline.read": "Read",
    "headrace.pipeline.rows": "FromRows ToRows WithFields",
    "headrace.pipeline.write": "Write",
    "headrace.schemes.avro": "Avro",
    "headrace.schemes.csv": "Csv TextDelimited",
    "headrace.schemes.json": "Json",
    "headrace.schemes.lines": "TextLine",
    "headrace.schemes.orc": "OrcFile SearchArgumentFactory StructTypeInfoBuilder",
    "headrace.schemes.parquet": "Parquet",
    "headrace.sql.functions.python": "AggregateFunction ScalarFunction TableFunction",
    "headrace.taps.hfs": "Hfs",
    "headrace.taps.memory": "MemoryTap",
    "headrace.taps.multi_source": "MultiSourceTap",
    "headrace.taps.partition_tap": "PartitionTap",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module 'headrace' has no attribute {name!r}")
    return getattr(import_module(_HOME_OF[name]), name)
