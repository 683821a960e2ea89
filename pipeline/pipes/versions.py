"""Tells whether taps and code have changed, for cascades and checkpoints."""

import hashlib
import inspect
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum
from functools import cached_property, partial
from typing import Any

from headrace.core.errors import NotSupportedError, OperationalError, ProgrammingError
from headrace.taps.hfs import Hfs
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
        if not isinstance(tap, Hfs | PartitionTap):  # A metastore's table changes with no file.
            return None
        paths = list(tap.paths)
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


def spelled(value: Any, seen: set[int]) -> Iterator[str]:
    """A tap's options, or a function's source with all that it names, alike in every process."""
    if isinstance(value, str | bytes | int | float | Enum | None):
        yield repr(value)
        return
    if id(value) in seen or inspect.ismodule(value):
        return
    seen.add(id(value))
    parts: list[Any] = []
    if isinstance(value, partial):
        parts = [value.func, *value.args, *value.keywords.values()]
    elif isinstance(value, list | tuple | dict):
        parts = [*value, *(value.values() if isinstance(value, dict) else ())]
    elif isinstance(value, set | frozenset):
        parts = sorted(map(repr, value))
    elif inspect.isfunction(value):
        named = inspect.getclosurevars(value)
        own = (v for _, v in sorted({**named.globals, **named.nonlocals}.items()))
        parts = [value.__defaults__, *(v for v in own if _is_near(v, value.__module__))]
    elif hasattr(value, "add_input"):
        parts, value = list(vars(value).values()), type(value)
    elif type(value).__module__.startswith("headrace.") and hasattr(value, "__dict__"):
        yield type(value).__name__
        # What a property has cached depends on what was asked before.
        parts = [v for name, v in vars(value).items() if not _is_cached(type(value), name)]
    elif " at 0x" not in (text := repr(value)):
        yield text
    with suppress(OSError, TypeError):
        yield inspect.getsource(value)
    for part in parts:
        yield from spelled(part, seen)


def _is_cached(kind: type, name: str) -> bool:
    return isinstance(getattr(kind, name, None), cached_property)


def _is_near(value: Any, module: str) -> bool:
    """Libraries' functions are not followed."""
    return not inspect.isfunction(value) or value.__module__ == module
