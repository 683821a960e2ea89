"""Tables as the targets of writes."""

from collections.abc import Sequence

from headrace.core.errors import NotSupportedError
from headrace.core.sink_mode import SinkMode
from headrace.pipeline.statements import locations
from headrace.pipeline.statements.session import Session
from headrace.taps.catalog.entries import Table
from headrace.taps.hfs import Hfs
from headrace.taps.partition_tap import PartitionTap


def writable(
    session: Session, table: Table, overwrite: bool, static: Sequence[str] = ()
) -> Hfs | PartitionTap:
    check_writable(session, table)
    if overwrite and table.external and not table.partition_columns:
        locations.check_holds_no_more(session, table.location, table.name)
    return session.tap(table, static).with_mode(SinkMode.REPLACE if overwrite else SinkMode.UPDATE)


def check_writable(session: Session, table: Table) -> None:
    if table.transactional:
        why = "it is transactional, and only Hive can give out write ids"
    elif table.buckets and table.external:
        why = "it is CLUSTERED BY, and Hive would misread files that are not in its buckets"
    elif table.location and locations.is_glob(session, table.location):
        why = f"its location {table.location} is a glob, not a folder"
    else:
        return
    raise NotSupportedError(f'Cannot write to "{table.name}": {why}.')
