"""Tells whether taps have changed, for cascades and checkpoints."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from typing import Any

from headrace.core.errors import NotSupportedError, OperationalError, ProgrammingError
from headrace.taps.listing import Location
from headrace.taps.memory import MemoryTap
from headrace.taps.multi_source import MultiSourceTap
from headrace.taps.partition_tap import PartitionTap
from headrace.taps.paths import is_data, is_within
from headrace.taps.storage import Storage
from headrace.taps.tap import Tap

_FORMAT = 1

Stamp = tuple[str, int, int]  # A file's name, size and time.


def parts_of(tap: Tap) -> Iterator[Tap]:
    if isinstance(tap, MultiSourceTap):
        yield from (part for each in tap.taps for part in parts_of(each))
    else:
        yield tap


def stamps(taps: Iterable[Tap]) -> list[Stamp] | None:
    """All that the taps hold. None if one of them is absent, or cannot tell."""
    found: list[Stamp] = []
    for tap in (part for each in taps for part in parts_of(each)):
        if isinstance(tap, MemoryTap):
            found.append(("", 0, tap.modified))
            continue
        if not (paths := list(tap.paths)):
            return None
        if isinstance(tap, PartitionTap) and tap.registry:
            folders = [partition.folder for partition in tap.partitions()]
            found += [(folder, 0, 0) for folder in folders]
            paths += [folder for folder in folders if not is_within(folder, paths[0])]
        for path in paths:
            try:
                entries = Location(tap.storage, path).entries()
            except ProgrammingError:
                return None
            found += [(f.name, f.size, f.modified) for name, f in entries.items() if is_data(name)]
    return sorted(found)


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode(errors="backslashreplace")).hexdigest()


def save_record(storage: Storage, path: str, **content: Any) -> None:
    storage.put(path, json.dumps({"format": _FORMAT, **content}).encode())


def load_record(storage: Storage, path: str) -> dict[str, Any] | None:
    if (data := storage.get(path)) is None:
        return None
    try:
        record = json.loads(data)
        is_newer = record["format"] > _FORMAT
    except (ValueError, TypeError, KeyError):
        raise OperationalError(f"{path} is damaged. Remove it, and run again.") from None
    if is_newer:
        raise NotSupportedError(f"{path} was written by a newer headrace. Upgrade, or remove it.")
    return record
