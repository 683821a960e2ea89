"""ALTER TABLE, but for partitions. No file is rewritten, so none may be misread afterwards."""

from collections.abc import Callable
from dataclasses import replace

from headrace.core.errors import NotSupportedError, ProgrammingError, unknown_name
from headrace.pipeline.statements import definitions, indexes, locations, partitions
from headrace.pipeline.statements.session import Session, as_table
from headrace.schemes.csv.dialect import EARLIER_WIDTHS
from headrace.sql.ddl import statements as s
from headrace.taps.catalog.entries import Column, Format, Serde, Table, View


def rename(session: Session, statement: s.Rename) -> None:
    """A managed table keeps its folder: moving it could not be one step with the renaming."""
    new = session.name(statement.to)
    session.catalog.alter(session.name(statement.name), lambda old: replace(old, name=new))


def add_columns(session: Session, statement: s.AddColumns) -> None:
    def change(table: Table) -> Table:
        if not table.columns:
            raise ProgrammingError(f'"{table.name}" is self-describing, and declares no columns.')
        if statement.replace:
            return _with_columns(table, statement.columns)
        if required := [column.name for column in statement.columns if column.not_null]:
            raise NotSupportedError(f'"{required[0]}" cannot be NOT NULL: older rows lack it.')
        return _with_columns(table, table.columns + statement.columns)

    _alter(session, statement.name, change)


def drop_columns(session: Session, statement: s.DropColumns) -> None:
    def change(table: Table) -> Table:
        if table.serde.format.is_positional:
            raise NotSupportedError(
                f'DROP COLUMN would shift the fields in the text files of "{table.name}".'
            )
        dropped = {_column(table, name) for name in statement.columns}
        if not (kept := tuple(column for column in table.columns if column not in dropped)):
            raise ProgrammingError(f'"{table.name}" must keep at least one column.')
        is_orc = table.serde.format in (Format.ORC, Format.TAJO_ORC)
        if is_orc and table.external and kept != table.columns[: len(kept)]:
            raise NotSupportedError(
                f'Only the last columns of "{table.name}" can be dropped: ORC files from Hive '
                "may match columns by position. Use a view."
            )
        return replace(table, columns=kept)

    _alter(session, statement.name, change)


def change_column(session: Session, statement: s.ChangeColumn) -> None:
    def change(table: Table) -> Table:
        old, given = _column(table, statement.old), statement.new
        new = replace(old, name=given) if isinstance(given, str) else given
        if new.name != old.name and not table.serde.format.is_positional:
            raise NotSupportedError(
                f'Renaming the column "{old.name}" is not supported: the files know it by that '
                "name, so its values would read as NULL. Use a view, or CREATE TABLE AS."
            )
        if new.comment is None:
            new = replace(new, comment=old.comment)
        return replace(table, columns=tuple(new if each is old else each for each in table.columns))

    _alter(session, statement.name, change)


def set_properties(session: Session, statement: s.SetProperties) -> None:
    def change_view(view: View) -> View:
        properties = {**view.properties, **statement.properties}
        return replace(view, comment=properties.pop("comment", view.comment), properties=properties)

    def change(table: Table) -> Table:
        return definitions.with_properties(session, table, statement.properties, statement.of_serde)

    _alter(session, statement.name, change, change_view)


def unset_properties(session: Session, statement: s.UnsetProperties) -> None:
    def without(properties: dict[str, str]) -> dict[str, str]:
        return {key: value for key, value in properties.items() if key not in statement.keys}

    def require(present: dict[str, str]) -> None:
        for key in statement.keys:
            if key not in present and not statement.if_exists:
                raise unknown_name("property", key, present)

    def change_view(view: View) -> View:
        require(dict(view.properties))
        return replace(view, properties=without(dict(view.properties)))

    def change(table: Table) -> Table:
        require(table.all_properties)
        serde = Serde(table.serde.format, without(dict(table.serde.properties)))
        return replace(table, serde=serde, properties=without(dict(table.properties)))

    _alter(session, statement.name, change, change_view)


def set_location(session: Session, statement: s.SetLocation) -> None:
    """As in Hive, no file moves, and known partitions stay where they are."""
    location = session.path(statement.location)
    if statement.partition:
        table = session.table(statement.name)
        partition = partitions.existing(session, table, statement.partition)
        session.catalog.move_partition(table, replace(partition, location=location))
    else:
        _alter(session, statement.name, lambda old: replace(old, location=location, external=True))
    locations.make_if_missing(session, location)


def _alter(
    session: Session,
    name: s.NameParts,
    change: Callable[[Table], Table],
    change_view: Callable[[View], View] | None = None,
) -> None:
    def checked(entry: Table | View) -> Table | View:
        if isinstance(entry, View) and change_view:
            return change_view(entry)
        table = change(as_table(entry))
        definitions.check(session, table)
        indexes.check_kept(table)
        return table

    session.catalog.alter(session.entry(name).name, checked)


def _with_columns(table: Table, columns: tuple[Column, ...]) -> Table:
    """Lines that were written before a text table gained columns stay good."""
    if table.serde.format.is_positional and len(columns) > len(table.columns):
        widths = filter(None, [table.properties.get(EARLIER_WIDTHS), str(len(table.columns))])
        table = replace(table, properties={**table.properties, EARLIER_WIDTHS: ",".join(widths)})
    return replace(table, columns=columns)


def _column(table: Table, name: str) -> Column:
    if any(column.name == name for column in table.partition_columns):
        raise NotSupportedError(f'The partition column "{name}" cannot be changed.')
    by_name = {column.name: column for column in table.columns}
    if name not in by_name:
        raise unknown_name("column", name, by_name)
    return by_name[name]
