"""The catalog as one SQLite file in the warehouse."""

import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from headrace.core.errors import NotSupportedError, OperationalError, ProgrammingError, unknown_name
from headrace.core.predicates import Predicate
from headrace.taps.catalog.catalog import Catalog
from headrace.taps.catalog.entries import DEFAULT_DATABASE, Database, Name, Partition, Table, View
from headrace.taps.catalog.records import decode_database, decode_entry, encode

FILE_NAME = "_catalog.sqlite"
FORMAT_VERSION = 1

_BUSY_SECONDS = 60
_SCHEMA = (
    "CREATE TABLE databases (name TEXT PRIMARY KEY, record TEXT NOT NULL)",
    """CREATE TABLE entries (
        id INTEGER PRIMARY KEY, db TEXT NOT NULL REFERENCES databases, name TEXT NOT NULL,
        record TEXT NOT NULL, UNIQUE (db, name))""",
    """CREATE TABLE partitions (
        entry INTEGER NOT NULL REFERENCES entries ON DELETE CASCADE, name TEXT NOT NULL,
        location TEXT NOT NULL, PRIMARY KEY (entry, name)) WITHOUT ROWID""",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


class SqliteCatalog(Catalog):
    """Each call has a connection of its own, so threads and processes share nothing but the file.

    Locations inside the warehouse are stored relative to it. A copy of a warehouse then reads,
    and drops, its own files.
    """

    def __init__(self, warehouse: str) -> None:
        self._root = os.path.join(warehouse, "")
        self._file = self._root + FILE_NAME
        with self._transaction(new=True) as db:
            if _version(db):
                return
        with self._transaction(write=True, new=True) as db:
            if not _version(db):
                for statement in _SCHEMA:
                    db.execute(statement)
                default = (DEFAULT_DATABASE, encode(Database(DEFAULT_DATABASE)))
                db.execute("INSERT INTO databases VALUES (?, ?)", default)

    def database_names(self) -> list[str]:
        return self._texts("SELECT name FROM databases ORDER BY name")

    def find_database(self, name: str) -> Database | None:
        with self._transaction() as db:
            return self._find_database(db, name)

    def table_names(self, database: str) -> list[str]:
        return self._texts("SELECT name FROM entries WHERE db = ? ORDER BY name", database)

    def find(self, name: Name) -> Table | View | None:
        records = self._texts("SELECT record FROM entries WHERE db = ? AND name = ?", *name)
        return self._decoded(records[0]) if records else None

    def entries(self, database: str) -> Iterator[Table | View]:
        query = "SELECT record FROM entries WHERE db = ? ORDER BY name"
        return map(self._decoded, self._texts(query, database))

    def partitions(self, table: Table, hint: Predicate | None = None) -> Iterator[Partition]:
        query = "SELECT name, location FROM partitions WHERE entry = ? ORDER BY name"
        with self._transaction() as db:
            rows = db.execute(query, [self._id(db, table)]).fetchall()
        return (Partition(name, self._absolute(location)) for name, location in rows)

    def managed_locations(self) -> dict[Name, str]:
        query = """SELECT db, name, json_extract(record, '$.location') FROM entries
            WHERE NOT json_extract(record, '$.external')"""
        with self._transaction() as db:
            return {Name(*name): self._absolute(folder) for *name, folder in db.execute(query)}

    def check_writable(self, action: str) -> None:
        pass

    def create_database(self, database: Database) -> bool:
        with self._transaction(write=True) as db:
            row = (database.name, self._encoded(database))
            return bool(db.execute("INSERT OR IGNORE INTO databases VALUES (?, ?)", row).rowcount)

    def alter_database(self, name: str, change: Callable[[Database], Database]) -> None:
        with self._transaction(write=True) as db:
            record = self._encoded(change(self._database(db, name)))
            db.execute("UPDATE databases SET record = ? WHERE name = ?", (record, name))

    def drop_database(self, name: str) -> None:
        with self._transaction(write=True) as db:
            if held := db.execute("SELECT name FROM entries WHERE db = ?", [name]).fetchone():
                raise ProgrammingError(
                    f'Database "{name}" is not empty: it holds "{held[0]}". '
                    "Add CASCADE to drop its tables too."
                )
            db.execute("DELETE FROM databases WHERE name = ?", [name])

    def create(self, entry: Table | View, partitions: Iterable[Partition] = ()) -> bool:
        with self._transaction(write=True) as db:
            self._database(db, entry.name.database)
            statement = "INSERT OR IGNORE INTO entries VALUES (NULL, ?, ?, ?)"
            added = db.execute(statement, (*entry.name, self._encoded(entry)))
            if added.rowcount:
                for partition in partitions:
                    self._add_partition(db, added.lastrowid, partition)
            return bool(added.rowcount)

    def alter(self, name: Name, change: Callable[[Table | View], Table | View]) -> None:
        with self._transaction(write=True) as db:
            key, old = self._row(db, name)
            new = change(old)
            self._database(db, new.name.database)
            statement = "UPDATE OR IGNORE entries SET db = ?, name = ?, record = ? WHERE id = ?"
            if not db.execute(statement, (*new.name, self._encoded(new), key)).rowcount:
                raise ProgrammingError(f'"{new.name}" already exists.')

    def drop(self, name: Name) -> None:
        with self._transaction(write=True) as db:
            db.execute("DELETE FROM entries WHERE id = ?", [self._row(db, name)[0]])

    def add_partitions(
        self, table: Table, partitions: Iterable[Partition], must_be_new: bool = False
    ) -> None:
        with self._transaction(write=True) as db:
            key = self._id(db, table)
            for partition in partitions:
                if not self._add_partition(db, key, partition) and must_be_new:
                    raise ProgrammingError(
                        f'Partition {partition.name} of "{table.name}" already exists.'
                    )

    def move_partition(self, table: Table, partition: Partition) -> None:
        with self._transaction(write=True) as db:
            row = (self._relative(partition.location), self._id(db, table), partition.name)
            db.execute("UPDATE partitions SET location = ? WHERE entry = ? AND name = ?", row)

    def drop_partitions(self, table: Table, names: Iterable[str]) -> None:
        with self._transaction(write=True) as db:
            key = self._id(db, table)
            rows = [(key, name) for name in names]
            db.executemany("DELETE FROM partitions WHERE entry = ? AND name = ?", rows)

    @contextmanager
    def _transaction(self, write: bool = False, new: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            if not (new or os.path.exists(self._file)):
                raise OperationalError(f"The catalog {self._file} is not there.")
            with closing(sqlite3.connect(self._file, _BUSY_SECONDS, isolation_level=None)) as db:
                db.execute("PRAGMA foreign_keys = ON")
                db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                if (version := _version(db)) > FORMAT_VERSION:
                    raise NotSupportedError(
                        f"The catalog {self._file} has format version {version}, and this headrace "
                        f"reads up to {FORMAT_VERSION}. Install a newer headrace."
                    )
                yield db
                db.execute("COMMIT")
        except sqlite3.Error as error:
            raise OperationalError(f"Cannot use the catalog {self._file}: {error}.") from error

    def _texts(self, query: str, *values: str) -> list[str]:
        with self._transaction() as db:
            return _column(db, query, *values)

    def _find_database(self, db: sqlite3.Connection, name: str) -> Database | None:
        if not (records := _column(db, "SELECT record FROM databases WHERE name = ?", name)):
            return None
        found = decode_database(records[0])
        return replace(found, location=found.location and self._absolute(found.location))

    def _database(self, db: sqlite3.Connection, name: str) -> Database:
        if found := self._find_database(db, name):
            return found
        raise unknown_name("database", name, _column(db, "SELECT name FROM databases"))

    def _row(self, db: sqlite3.Connection, name: Name) -> tuple[int, Table | View]:
        query = "SELECT id, record FROM entries WHERE db = ? AND name = ?"
        if row := db.execute(query, name).fetchone():
            return row[0], self._decoded(row[1])
        choices = _column(db, "SELECT name FROM entries WHERE db = ?", name.database)
        raise unknown_name("table", name.table, choices)

    def _id(self, db: sqlite3.Connection, table: Table) -> int:
        """A job may outlast its table, and must not touch another that has taken the name."""
        key, found = self._row(db, table.name)
        if not isinstance(found, Table) or found.location != table.location:
            raise OperationalError(f'Table "{table.name}" was replaced or moved while in use.')
        return key

    def _add_partition(self, db: sqlite3.Connection, key: int | None, partition: Partition) -> bool:
        row = (key, partition.name, self._relative(partition.location))
        return bool(db.execute("INSERT OR IGNORE INTO partitions VALUES (?, ?, ?)", row).rowcount)

    def _encoded(self, entry: Database | Table | View) -> str:
        if not isinstance(entry, View) and entry.location:
            entry = replace(entry, location=self._relative(entry.location))
        return encode(entry)

    def _decoded(self, record: str) -> Table | View:
        entry = decode_entry(record)
        if isinstance(entry, View):
            return entry
        return replace(entry, location=self._absolute(entry.location))

    def _relative(self, location: str) -> str:
        return "./" + location[len(self._root) :] if location.startswith(self._root) else location

    def _absolute(self, location: str) -> str:
        return self._root + location[2:] if location.startswith("./") else location


def _version(db: sqlite3.Connection) -> int:
    return db.execute("PRAGMA user_version").fetchone()[0]


def _column(db: sqlite3.Connection, query: str, *values: str) -> list[str]:
    return [text for (text,) in db.execute(query, values)]
