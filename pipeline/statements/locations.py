"""Where tables keep their files, and which of those a statement may delete."""

import os
import re
import secrets
from collections.abc import Iterator
from itertools import count
from urllib.parse import quote

from headrace.core.errors import ProgrammingError
from headrace.pipeline.statements.session import Session
from headrace.taps.catalog.entries import Database, Name, Table
from headrace.taps.listing import Location
from headrace.taps.paths import is_local, is_within, join
from headrace.taps.streams import guarded

_LONGEST_FOLDER_NAME = 200


def database_folder(session: Session, database: Database) -> str:
    if database.location:
        return database.location
    is_default = database.name == "default"
    return join(session.warehouse, "" if is_default else _folder_name(database.name) + ".db")


def claim_folder(session: Session, name: Name) -> str:
    """Makes a new folder for a managed table, so that DROP deletes nothing that was there before.

    A renamed table keeps its folder, so the usual name may be taken.
    """
    home = session.path(database_folder(session, session.catalog.database(name.database)))
    usual = join(home, _folder_name(name.table))
    if not is_local(usual):  # An object store cannot make a folder exclusively.
        session.storage.make_folder(folder := f"{usual}-{secrets.token_hex(4)}")
        return folder
    taken = {table.location for table in _all_tables(session)}
    session.storage.make_folder(home)
    folders = (usual if number == 1 else f"{usual}-{number}" for number in count(1))
    return next(folder for folder in folders if folder not in taken and _made_anew(folder))


def make_if_missing(session: Session, location: str) -> None:
    """A folder named like a glob would hide for good the files that the glob is meant to match."""
    if not (session.storage.exists(location) or is_glob(session, location)):
        session.storage.make_folder(location)


def is_glob(session: Session, location: str) -> bool:
    """Whether a location is a pattern: it matches files, or names files that are yet to come."""
    if not re.search(r"[*?\[]", location) or session.storage.exists(location):
        return False
    try:
        return any(Location(session.storage, location).sample())
    except ProgrammingError:
        return bool(re.search(r"[*?][^/]*\.\w+$|/\*+(/|$)", location))


def check_deletable(session: Session, table: Table) -> None:
    """Refuses to delete a location that holds more than the table."""
    folder = resolved(table.location)
    if is_within(resolved(session.warehouse), folder):
        held = "the warehouse"
    else:
        others = (other for other in _all_tables(session) if not other.external)
        inside = (
            t for t in others if t.name != table.name and is_within(resolved(t.location), folder)
        )
        held = next((f'the managed table "{other.name}"' for other in inside), "")
    if held:
        raise ProgrammingError(
            f'The files of "{table.name}" are not deleted, because {table.location} also holds '
            f"{held}. Drop it as an external table, without PURGE."
        )


def lies_below(path: str, folder: str) -> bool:
    """Whether deleting the path takes only a part of the folder, even through links."""
    above, _, name = path.rpartition("/")
    return bool(name) and is_within(resolved(above or "/"), resolved(folder))


def resolved(path: str) -> str:
    return os.path.realpath(path) if is_local(path) else path


def _all_tables(session: Session) -> Iterator[Table]:
    for database in session.catalog.database_names():
        yield from (each for each in session.catalog.entries(database) if isinstance(each, Table))


def _folder_name(name: str) -> str:
    """Neither hidden, nor a glob, nor a path."""
    escaped = re.sub(r"\W", lambda found: quote(found[0], safe=""), name).replace(".", "%2E")
    shortened = escaped.encode()[:_LONGEST_FOLDER_NAME].decode(errors="ignore")
    return re.sub("^_", "%5F", shortened)


def _made_anew(folder: str) -> bool:
    with guarded("make the folder", folder):
        try:
            os.mkdir(folder)
        except FileExistsError:
            return False
    return True
