"""Tells whether taps and code have changed, for cascades and checkpoints."""

import copyreg
import hashlib
import inspect
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum
from functools import cached_property, partial
from operator import methodcaller
from types import CodeType
from typing import Any

import pyarrow as pa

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
_PLAIN = str | bytes | int | float | list | tuple | dict | set | frozenset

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


def spelled(value: Any, seen: dict[int, Any]) -> Iterator[str]:
    """A tap's options, or a function's source with all that it names, alike in every process."""
    if isinstance(value, str | bytes | int | float | Enum | None):
        yield repr(value)
        return
    if isinstance(value, pa.Buffer | bytearray):
        yield hashlib.sha256(value).hexdigest()
        return
    if id(value) in seen or inspect.ismodule(value):
        return
    seen[id(value)] = value  # Kept alive, so that no other object gets its id.
    parts: list[Any] = []
    if isinstance(value, partial):
        parts = [value.func, *value.args, value.keywords]
    elif isinstance(value, list | tuple | dict):
        parts = [*value, *(value.values() if isinstance(value, dict) else ())]
    elif isinstance(value, set | frozenset):
        parts = sorted(map(repr, value))
    elif inspect.isfunction(value):
        named = {n: value.__globals__[n] for n in _names(value.__code__) if n in value.__globals__}
        own = (v for _, v in sorted({**named, **inspect.getclosurevars(value).nonlocals}.items()))
        parts = [value.__defaults__, value.__kwdefaults__]
        parts += (v for v in own if _is_near(v, value.__module__))
    elif inspect.ismethod(value):
        parts = [value.__func__, value.__self__]
    elif inspect.isclass(value):
        yield value.__qualname__
        members = (v for name, v in vars(value).items() if name == "__call__" or name[:2] != "__")
        parts = [v for v in members if inspect.isfunction(v) or isinstance(v, _PLAIN)]
    elif type(value).__module__.startswith("headrace.") and hasattr(value, "__dict__"):
        yield type(value).__name__
        # What a property has cached depends on what was asked before.
        parts = [v for name, v in vars(value).items() if not _is_cached(type(value), name)]
    else:
        parts = _state(value)
    with suppress(OSError, TypeError):
        yield inspect.getsource(value)
    for part in parts:
        yield from spelled(part, seen)


def _names(code: CodeType) -> Iterator[str]:
    """Also those in its comprehensions and inner functions."""
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _state(value: Any) -> list[Any]:
    """What pickle would send to a worker. A `repr` may show only some of it, or none."""
    try:
        reduced = copyreg.dispatch_table.get(type(value), methodcaller("__reduce_ex__", 4))(value)
    except Exception:
        return [type(value)]
    if isinstance(reduced, str):
        return [reduced]
    return [type(value), *(list(x) if isinstance(x, Iterator) else x for x in reduced[1:])]


def _is_cached(kind: type, name: str) -> bool:
    return isinstance(getattr(kind, name, None), cached_property)


def _is_near(value: Any, module: str) -> bool:
    """Libraries' functions are not followed."""
    return not inspect.isfunction(value) or value.__module__ == module
