"""CREATE TABLE and DROP."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from headrace.core.errors import ProgrammingError
from headrace.pipeline.statements import definitions, locations, partitions
from headrace.pipeline.statements.session import Session
from headrace.pipeline.statements.table_indexes import stored_index
from headrace.sql.ddl import statements as s
from headrace.taps.catalog.entries import Name, Table, View


def create(session: Session, statement: s.CreateTable) -> None:
    if is_taken(session, session.name(statement.name), statement.if_not_exists):
        return
    with creating(session, statement, definitions.defined(session, statement)):
        pass


def is_taken(session: Session, name: Name, if_not_exists: bool) -> bool:
    session.catalog.database(name.database)
    taken = session.catalog.find(name) is not None
    if taken and not if_not_exists:
        raise already_exists(name)
    return taken


def already_exists(name: Name) -> ProgrammingError:
    return ProgrammingError(f'A table or view "{name}" already exists.')


@contextmanager
def creating(session: Session, statement: s.CreateTable, table: Table) -> Iterator[Table]:
    """Gives the table its folder. It enters the catalog only after the block has filled it."""
    name, temporary = table.name, statement.temporary
    catalog = session.catalog_for(name, temporary)
    claimed = None if table.location else locations.claim_folder(session, name, temporary)
    created = False
    try:
        table = replace(table, location=claimed or table.location)
        locations.make_if_missing(session, table.location)
        yield table
        looks = table.partition_columns and (statement.finds_partitions or statement.query)
        created = catalog.create(table, partitions.on_disk(session, table) if looks else ())
    finally:
        if claimed and not created:
            session.storage.delete_tree(claimed)
    if not (created or statement.if_not_exists):
        raise already_exists(name)


def drop(session: Session, statement: s.Drop) -> None:
    name = session.name(statement.name)
    if statement.if_exists and not session.catalog.find(name):
        return
    entry = session.catalog.entry(name)
    if isinstance(entry, View) != statement.view:
        kind = "table" if statement.view else "view"
        raise ProgrammingError(f'"{name}" is a {kind}. Use DROP {kind.upper()}.')
    drop_entry(session, entry, statement.purge)


def drop_entry(session: Session, entry: Table | View, purge: bool) -> None:
    """Partitions that lie outside the table's location keep their files."""
    folders = []
    if isinstance(entry, Table):
        folders = [stored_index(session, entry, index).folder for index in entry.indexes]
        if purge or not entry.external:
            session.path(entry.location)
            locations.check_holds_no_more(session, entry.location, entry.name)
            session.storage.check_removal(entry.location)
            folders.append(entry.location)
    session.catalog.drop(entry.name)
    for folder in folders:
        session.storage.delete_tree(folder)


def check_exists(session: Session, statement: s.NoEffect) -> None:
    if statement.name:
        session.entry(statement.name)
