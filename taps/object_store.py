"""Buckets, through Beam's file systems. A folder is a prefix, and a rename is a copy."""

import glob
import pickle
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, BinaryIO

import pyarrow as pa
from apache_beam.io.filesystem import CompressionTypes, FileMetadata, FileSystem
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions

from headrace.core.errors import NotSupportedError
from headrace.taps.local_disk import Status
from headrace.taps.s3 import S3System
from headrace.taps.streams import GuardedStream

_EXTRAS = {"s3": "aws", "gs": "gcp", "azfs": "azure"}
_FOLDER_MARKER = "_$folder$"  # Hadoop's older clients leave one beside each folder.


class ObjectStore:
    def __init__(self, scheme: str, options: Mapping[str, Any]) -> None:
        # FileSystems itself would give every tap the options of the latest pipeline.
        kinds = [kind for kind in FileSystem.get_all_subclasses() if kind.scheme() == scheme]
        if not kinds or scheme == "hdfs":
            advice = f" Install apache-beam[{_EXTRAS[scheme]}]." if scheme in _EXTRAS else ""
            raise NotSupportedError(f"Paths that start with {scheme}:// cannot be used.{advice}")
        self._scheme = scheme
        self._system = (S3System if scheme == "s3" else kinds[0])(PipelineOptions([], **options))

    def status(self, path: str) -> Status | None:
        if path.count("/") < 3 or not self._system.exists(path):
            return None
        return _status(self._system.metadata(path))

    def is_folder(self, path: str) -> bool:
        return next(self._below(path), None) is not None

    def descendants(self, folder: str) -> Iterator[tuple[str, Status]]:
        """Every object below a prefix, a page at a time. Folder markers end in a slash."""
        for found in self._below(folder):
            name = found.path[len(folder) + 1 :]
            if name.endswith(_FOLDER_MARKER):
                name = name.removesuffix(_FOLDER_MARKER) + "/"
            if name:
                yield name, _status(found)

    def children(self, folder: str) -> Iterator[tuple[str, Status | None]]:
        seen = set()
        for path, status in self.descendants(folder):
            name, slash, _ = path.partition("/")
            if name + slash not in seen:
                seen.add(name + slash)
                yield name, None if slash else status

    def open(self, path: str) -> pa.NativeFile:
        stream = self._system.open(path, compression_type=CompressionTypes.UNCOMPRESSED)
        return pa.PythonFile(GuardedStream(stream, path), mode="r")

    def create(self, path: str) -> BinaryIO:
        return self._system.create(path, compression_type=CompressionTypes.UNCOMPRESSED)

    def put(self, path: str, chunks: Iterable[bytes]) -> None:
        with self.create(path) as stream:
            stream.writelines(chunks)

    def rename(self, source: str, target: str) -> bool:
        """Moves an object, unless the target lies in another kind of store."""
        if FileSystems.get_scheme(target) != self._scheme:
            return False
        self._system.rename([source], [target])
        return True

    def delete(self, paths: Iterable[str]) -> None:
        # Of Beam's stores, only S3 takes the names literally.
        names = [path if self._scheme == "s3" else glob.escape(path) for path in paths]
        if names:
            self._system.delete(names)

    def delete_tree(self, path: str) -> None:
        below = [found.path for found in self._below(path)]
        self.delete([*below, path] if self.status(path) else below)

    def make_folder(self, path: str) -> None:
        if not self.is_folder(path):
            self.put(f"{path}/_FOLDER", [])

    def prune(self, folder: str) -> bool:
        return False

    def _below(self, folder: str) -> Iterator[FileMetadata]:
        # `match` would gather the whole listing, and read the folder's name as a pattern.
        return iter(self._system._list(folder + "/"))


@lru_cache(maxsize=16)
def store_for(scheme: str, options: bytes) -> ObjectStore:
    """One for each process and pickled set of options, since clients are slow to make."""
    return ObjectStore(scheme, pickle.loads(options))


def _status(found: FileMetadata) -> Status:
    # Listings tell fractions of a second, which a look at one object does not.
    return found.size_in_bytes, int(found.last_updated_in_seconds) * 10**9
