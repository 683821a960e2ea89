"""Where tables keep their files, and which of those a statement may delete."""

import os
import re
import secrets
from itertools import count
from urllib.parse import quote

from headrace.core.errors import ProgrammingError
from headrace.pipeline.statements.session import Session
from headrace.taps.catalog.entries import DEFAULT_DATABASE, Database, Name
from headrace.taps.confinement import OffLimitsError, resolved
from headrace.taps.listing import Location
from headrace.taps.paths import is_local, is_within, join
from headrace.taps.streams import guarded

_LONGEST_FOLDER_NAME = 200


def database_folder(session: Session, database: Database) -> str:
    if database.location:
        return database.location
    is_default = database.name == DEFAULT_DATABASE
    return join(session.warehouse, "" if is_default else _folder_name(database.name) + ".db")


def claim_folder(session: Session, name: Name, temporary: bool) -> str:
    """Makes a new folder for a managed table, so that DROP deletes nothing that was there before.

    A renamed table keeps its folder, so the usual name may be taken.
    """
    database = session.catalog.database(name.database)
    home = session.path((temporary and session.scratch) or database_folder(session, database))
    usual = join(home, _folder_name(name.table))
    if not is_local(usual):  # An object store cannot make a folder exclusively.
        session.storage.make_folder(folder := f"{usual}-{secrets.token_hex(4)}")
        return folder
    taken = set(session.catalog.managed_locations().values())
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
    except OffLimitsError:
        raise
    except ProgrammingError:
        return bool(re.search(r"[*?][^/]*\.\w+$|/\*+(/|$)", location))


def check_holds_no_more(session: Session, location: str, own: Name | None) -> None:
    """Refuses to delete or replace files in a folder that holds more than the table `own`."""
    folder = resolved(location)
    others = (
        f'the managed table "{name}"'
        for name, other in session.catalog.managed_locations().items()
        if name != own and is_within(resolved(other), folder)
    )
    holds_all = is_within(resolved(session.warehouse), folder)
    if held := "the warehouse" if holds_all else next(others, None):
        raise ProgrammingError(f"Nothing in {location} is deleted, because it holds {held}.")


def lies_below(path: str, folder: str) -> bool:
    """Whether deleting the path takes only a part of the folder, even through links."""
    above, _, name = path.rpartition("/")
    return bool(name) and is_within(resolved(above or "/"), resolved(folder))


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
