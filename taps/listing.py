"""Lists a file, folder or glob as it stands between commits."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import TypeVar

from headrace.core.errors import ProgrammingError
from headrace.taps.locks import locked
from headrace.taps.paths import base_name, is_data, is_local, parent
from headrace.taps.records import RECORDS, hidden_files
from headrace.taps.storage import Entry, InputFile, Storage

_Key = TypeVar("_Key")
_WILDCARD = re.compile(r"[*?\[]")
_COMMITTED_NAME = re.compile(r"\d{8}T\d{12}-[0-9a-f]{8}")  # Holds a `unique_name`.
_ATTEMPTS = 4


def above_wildcards(path: str) -> str:
    """A path that holds everything this one can match."""
    while _WILDCARD.search(path) and parent(path) != path:
        path = parent(path)
    return path


class Location:
    """What a path names. It is a glob only if nothing has that very name."""

    def __init__(self, storage: Storage, path: str) -> None:
        self.storage = storage
        self.path = path
        self.is_folder = storage.is_folder(path)
        self.file = None if self.is_folder else storage.find(path)
        self.root = path
        self._pattern: list[str] = []
        if not self.is_folder and not self.file:
            while _WILDCARD.search(self.root) and not storage.is_folder(self.root):
                self._pattern.insert(0, base_name(self.root))
                self.root = parent(self.root)

    @property
    def is_glob(self) -> bool:
        return bool(self._pattern)

    def sample(self) -> Iterator[Entry]:
        """The entries, lazily and without waiting for a commit to pass."""
        hidden = set() if self.file else hidden_around(self.storage, self.root)
        return self._required(entry for entry in self._walk() if entry[1].name not in hidden)

    def entries(self) -> dict[str, InputFile]:
        """All entries, by relative path. Fails if the path matches nothing."""
        found = self._walk() if self.file else snapshot(self.storage, self.root, self._walk).items()
        return dict(self._required(found))

    def _required(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        found = self.is_folder or self.file is not None
        for entry in entries:
            found = found or is_data(entry[0])
            yield entry
        if not found:
            what = "matches no files" if self._pattern else "does not exist"
            raise ProgrammingError(f"The path {self.path} {what}.")

    def _walk(self) -> Iterator[Entry]:
        if self.file:
            # A file that is asked for by name is read even if the name is a hidden one.
            yield base_name(self.path).lstrip("_.") or "file", self.file
        elif self.is_folder:
            yield from self.storage.walk(self.root)
        elif self._pattern:
            for name, file in self.storage.walk(self.root, self._might_match):
                if base_name(name) == RECORDS or _matches(name.split("/"), self._pattern, False):
                    yield name, file

    def _might_match(self, folder: str) -> bool:
        return _matches(folder.split("/"), self._pattern, True)


def snapshot(
    storage: Storage, root: str, walk: Callable[[], Iterable[tuple[_Key, InputFile]]]
) -> dict[_Key, InputFile]:
    """What `walk` finds, less the files that commit records hide: the old or the new, never both.

    A listing takes time, and a whole commit may pass within it. So the records are read between
    two listings, and count only if those agree.
    """

    def nested(listing: dict[_Key, InputFile]) -> set[str]:
        records = (file.name for file in listing.values() if file.name.endswith(f"/{RECORDS}/"))
        return set(map(parent, records)) - {root}

    def without(hidden: set[str], listing: dict[_Key, InputFile]) -> dict[_Key, InputFile]:
        return {key: file for key, file in listing.items() if file.name not in hidden}

    listing = dict(walk())
    for _ in range(_ATTEMPTS):
        roots = nested(listing)
        hidden = hidden_around(storage, root, roots)
        earlier, listing = without(hidden, listing), dict(walk())
        later = without(hidden, listing)
        if nested(listing) <= roots and _agree(earlier.values(), later.values()):
            return later
    with locked(storage, _roots_around(root)[-1]):  # Writers are too busy to slip between.
        listing = dict(walk())
        return without(hidden_around(storage, root, nested(listing)), listing)


def hidden_around(storage: Storage, folder: str, nested: Iterable[str] = ()) -> set[str]:
    """The files hidden by the records of a folder, of the table it is part of, and of `nested`."""
    roots = {*_roots_around(folder), *nested}
    return {path for root in roots for path in hidden_files(storage, root)}


def _roots_around(folder: str) -> list[str]:
    roots = [folder]
    while "=" in base_name(roots[-1]) and (is_local(folder) or roots[-1].count("/") > 2):
        roots.append(parent(roots[-1]))
    return roots


def _agree(earlier: Iterable[InputFile], later: Iterable[InputFile]) -> bool:
    """Whether no commit shows between two listings. Other programs may add files at any time."""
    before, after = ({f.name for f in files if is_data(f.name)} for files in (earlier, later))
    return before <= after and not any(_COMMITTED_NAME.search(name) for name in after - before)


def _matches(names: Sequence[str], pattern: Sequence[str], partly: bool) -> bool:
    """Whether a path, or a folder above it, fits the pattern; `partly`, whether one below may."""
    reached = {0}
    for name in names:
        for index, part in enumerate(pattern):
            if index in reached and part == "**":
                reached.add(index + 1)
        if len(pattern) in reached:
            return True
        reached = {
            index + (pattern[index] != "**")
            for index in reached
            if fnmatchcase(name, pattern[index])
        }
    return bool(reached) if partly else len(pattern) in reached
