"""ADD and DROP PARTITION, MSCK REPAIR and TRUNCATE."""

from itertools import compress
from typing import Any, cast

from headrace.core import predicates
from headrace.core.errors import ProgrammingError, unknown_name
from headrace.core.fields import Fields
from headrace.core.filtering import matches
from headrace.core.types import Field
from headrace.core.values import to_python
from headrace.pipeline.statements import locations
from headrace.pipeline.statements.session import Session
from headrace.pipeline.statements.targets import writable
from headrace.sinks.commit import commit
from headrace.sinks.sink import Sink
from headrace.sinks.staging import Owner
from headrace.sql.ddl import statements as s
from headrace.taps.catalog.entries import Partition, Table, fields_of
from headrace.taps.catalog.table_taps import files_of, usual_partition
from headrace.taps.partition_names import NULLS, name_of, values_of
from headrace.taps.partition_tap import PartitionTap
from headrace.taps.paths import is_within, parent


def add(session: Session, statement: s.AddPartitions) -> None:
    table = session.table(statement.name)
    added = []
    for spec, location in statement.partitions:
        usual = usual_partition(table, full_name(table, spec))
        added.append(usual if location is None else Partition(usual.name, session.path(location)))
    for partition in added:
        locations.make_if_missing(session, partition.location)
    session.catalog.add_partitions(table, added, must_be_new=not statement.if_not_exists)


def drop(session: Session, statement: s.DropPartitions) -> None:
    table = session.table(statement.name)
    dropped: set[str] = set()
    known = list(session.catalog.partitions(table))
    for spec in statement.partitions:
        if not (found := matching(table, known, spec)) and not statement.if_exists:
            raise _no_partition(table, spec)
        dropped.update(partition.name for partition in found)
    session.catalog.drop_partitions(table, dropped)
    if statement.purge or not table.external:
        _delete_folders(session, table, known, dropped)


def repair(session: Session, statement: s.Repair) -> None:
    table = session.table(statement.name)
    if not table.partition_columns:
        return
    if statement.add:
        session.catalog.add_partitions(table, on_disk(session, table))
    if statement.drop:
        known = session.catalog.partitions(table)
        gone = [each.name for each in known if not session.storage.exists(each.location)]
        session.catalog.drop_partitions(table, gone)


def truncate(session: Session, statement: s.Truncate) -> None:
    table = session.table(statement.name)
    if table.external:
        raise ProgrammingError(
            f'TRUNCATE is for managed tables, and "{table.name}" is external. '
            "INSERT OVERWRITE replaces its rows."
        )
    found = list(session.catalog.partitions(table))
    if statement.partition and not (found := matching(table, found, statement.partition)):
        raise _no_partition(table, statement.partition)
    for partition in found:
        if not locations.lies_below(partition.location, table.location):
            raise ProgrammingError(
                f"TRUNCATE deletes nothing outside the table's location, where partition "
                f"{partition.name} lies. Drop that partition first."
            )
    sink = Sink.of(writable(session, table, overwrite=True, static=[each.name for each in found]))
    with Owner(sink.staging):
        commit([(sink, [])])


def on_disk(session: Session, table: Table) -> list[Partition]:
    tap = PartitionTap(files_of(table, session.storage), _fields(table))
    return [Partition(name, folder) for name, folder in tap.discover().items()]


def fixed_values(table: Table, spec: s.PartitionSpec) -> dict[str, str | None]:
    """The text of each partition column to which the spec gives a value."""
    names = [_field(table, term).name for term in spec]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ProgrammingError(f'The partition column "{repeated[0]}" is given twice.')
    return {term.column: _text(term) for term in spec if term.operator}


def full_name(table: Table, spec: s.PartitionSpec) -> str:
    fixed, fields = fixed_values(table, spec), _fields(table)
    if missing := [name for name in fields.names if name not in fixed]:
        raise ProgrammingError(f'PARTITION (...) needs a value for "{missing[0]}" here.')
    return name_of(fields, [fixed[name] for name in fields.names])


def value_of(field: Field, text: str | None) -> Any:
    """The value that a folder with this text would give."""
    fields = Fields(field)
    return to_python(values_of(fields, [name_of(fields, [text])]).column(0), field.type)[0]


def existing(session: Session, table: Table, spec: s.PartitionSpec) -> Partition:
    name = full_name(table, spec)
    for partition in session.catalog.partitions(table):
        if partition.name == name:
            return partition
    raise _no_partition(table, spec)


def matching(table: Table, known: list[Partition], spec: s.PartitionSpec) -> list[Partition]:
    fields = _fields(table)
    condition = predicates.And(tuple(_condition(table, term) for term in spec))
    values = values_of(fields, [partition.name for partition in known])
    return list(compress(known, matches(condition, values, fields).to_pylist()))


def _condition(table: Table, term: s.PartitionTerm) -> predicates.Predicate:
    field = _field(table, term)
    if term.operator is None:
        raise ProgrammingError(f'PARTITION (...) needs a value for "{term.column}" here.')
    value, unequal = value_of(field, _text(term)), term.operator in ("<>", "!=")
    operator = "=" if unequal or term.operator == "==" else term.operator
    if value is None and operator != "=":
        raise ProgrammingError(f'"{term.column} {operator} NULL" is never true.')
    condition: predicates.Predicate = (
        predicates.IsNull((field.name,))
        if value is None
        else predicates.Compare((field.name,), cast(predicates.Operator, operator), value)
    )
    return predicates.Not(condition) if unequal else condition


def _delete_folders(
    session: Session, table: Table, known: list[Partition], dropped: set[str]
) -> None:
    """Only those below the table's location, and that no remaining partition reads."""
    kept = {each.location for each in known if each.name not in dropped}
    shared = {folder for location in kept for folder in _lineage(location, table)}
    for partition in known:
        folder = partition.location
        if partition.name not in dropped or not locations.lies_below(folder, table.location):
            continue
        if folder not in shared and kept.isdisjoint(_lineage(folder, table)):
            session.storage.delete_tree(folder)
            session.storage.prune(parent(folder), stop=table.location)


def _lineage(folder: str, table: Table) -> list[str]:
    """A folder and those above it, up to the table's."""
    folders = [folder]
    while folders[-1] != table.location and is_within(folders[-1], table.location):
        folders.append(parent(folders[-1]))
    return folders


def _text(term: s.PartitionTerm) -> str | None:
    """As in Hive, the NULL partition goes by the name that SHOW PARTITIONS gives it."""
    return None if term.value in NULLS else term.value


def _fields(table: Table) -> Fields:
    if not table.partition_columns:
        raise ProgrammingError(f'Table "{table.name}" is not partitioned.')
    return fields_of(table.partition_columns)


def _field(table: Table, term: s.PartitionTerm) -> Field:
    fields = _fields(table)
    if field := fields.find(term.column):
        return field
    raise unknown_name("partition column", term.column, fields.names)


def _no_partition(table: Table, spec: s.PartitionSpec) -> ProgrammingError:
    terms = ", ".join(f"{term.column}{term.operator}{term.value}" for term in spec)
    return ProgrammingError(f'Table "{table.name}" has no partition ({terms}).')
