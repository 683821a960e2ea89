"""The files of an index. Each build adds a segment: a folder of Arrow files that never change."""

import os
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby, islice

import numpy as np
import pyarrow as pa

from headrace.core.errors import NotSupportedError, OperationalError
from headrace.core.fields import Fields
from headrace.schemes.scheme import Span
from headrace.taps.index.bounds import bound_fields, bounds_of
from headrace.taps.index.parts import Part, Stamp
from headrace.taps.paths import join
from headrace.taps.storage import Storage

FORMAT_VERSION = 1
LEAF_ENTRIES = 4096
# These follow the keys in a leaf: a row of the parts, and the place that its scheme has given.
PLACE_FIELDS = Fields("part int, start bigint, size bigint")

_ROOT, _PARTS = "root.arrow", "parts.arrow"
_VERSION, _READING = b"headrace.index.version", b"headrace.index.reading"
_LEAVES_PER_FILE = 1024  # A lookup reads the list of them all.
_LEAF_FIELDS = Fields("file string, leaf int")
_PART_SCHEMA = pa.schema(
    {"file": pa.binary()}
    | dict.fromkeys(("size", "modified", "start", "end", "records"), pa.int64())
    | {"sound": pa.bool_()}
)
_OPTIONS = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)


@dataclass(frozen=True)
class Segment:
    storage: Storage
    folder: str

    @cached_property
    def root(self) -> pa.RecordBatch:
        """For each leaf, where it is and the bounds of its keys."""
        with self._opened(_ROOT) as reader:
            if (version := int(reader.schema.metadata[_VERSION])) > FORMAT_VERSION:
                raise NotSupportedError(
                    f"The index in {self.folder} has format version {version}, and this headrace "
                    f"reads up to {FORMAT_VERSION}. Install a newer headrace, or drop the index."
                )
            return _checked(reader.get_batch(0))

    @property
    def reading(self) -> str:
        """A digest of all that gave the keys their values."""
        return self.root.schema.metadata.get(_READING, b"").decode(errors="replace")

    @cached_property
    def parts(self) -> list[Part]:
        with self._opened(_PARTS) as reader:
            rows = zip(*_checked(reader.get_batch(0)).to_pydict().values(), strict=True)
            return [
                Part(Stamp(os.fsdecode(name), size, modified), Span(start, end), records, sound)
                for name, size, modified, start, end, records, sound in rows
            ]

    @property
    def files(self) -> set[Stamp]:
        return {part.file for part in self.parts}

    @property
    def sound_files(self) -> set[Stamp]:
        """Those of which every row can be found."""
        return self.files - {part.file for part in self.parts if not part.sound}

    def leaves(self, rows: np.ndarray) -> Iterator[pa.RecordBatch]:
        """The leaves of these rows of the root."""
        chosen = self.root.select(_LEAF_FIELDS.names).take(rows).to_pylist()
        for name, group in groupby(chosen, lambda row: row["file"]):
            with self._opened(name) as reader:
                for row in group:
                    yield _checked(reader.get_batch(row["leaf"]))

    def write_leaves(
        self, entries: Iterable[pa.RecordBatch], keys: Fields
    ) -> Iterator[pa.RecordBatch]:
        """Stores sorted entries, and gives rows for the root. Each attempt has its own files."""
        leaves = _in_leaves(entries)
        for first in leaves:
            name, rows = f"leaves-{secrets.token_hex(8)}.arrow", []
            with self._created(name, first.schema) as writer:
                for number, leaf in enumerate(chain([first], islice(leaves, _LEAVES_PER_FILE - 1))):
                    writer.write_batch(leaf)
                    rows.append((name, number, *bounds_of(leaf, keys)))
            yield pa.record_batch(list(zip(*rows, strict=True)), schema=_root_schema(keys))

    def finish(
        self, roots: Sequence[pa.RecordBatch], parts: Sequence[Part], keys: Fields, reading: str
    ) -> None:
        rows = [
            (os.fsencode(p.file.name), *p.file[1:], p.span.start, p.span.end, p.records, p.sound)
            for p in parts
        ]
        self._put(_PARTS, pa.record_batch(list(zip(*rows, strict=True)), schema=_PART_SCHEMA))
        root = pa.concat_batches([pa.RecordBatch.from_pylist([], _root_schema(keys)), *roots])
        metadata = {_VERSION: str(FORMAT_VERSION), _READING: reading}
        self._put(_ROOT, root.replace_schema_metadata(metadata))

    def _put(self, name: str, batch: pa.RecordBatch) -> None:
        with self._created(name, batch.schema) as writer:
            writer.write_batch(batch)

    @contextmanager
    def _created(self, name: str, schema: pa.Schema) -> Iterator[pa.ipc.RecordBatchFileWriter]:
        with (
            self.storage.create(join(self.folder, name)) as stream,
            pa.ipc.new_file(stream, schema, options=_OPTIONS) as writer,
        ):
            yield writer

    @contextmanager
    def _opened(self, name: str) -> Iterator[pa.ipc.RecordBatchFileReader]:
        path = join(self.folder, name)
        try:
            with self.storage.open(path) as stream:
                yield pa.ipc.open_file(stream, options=pa.ipc.IpcReadOptions(use_threads=False))
        except (pa.ArrowException, OSError, ValueError, LookupError, TypeError) as error:
            raise OperationalError(f"The index file {path} is damaged: {error}") from None


def _root_schema(keys: Fields) -> pa.Schema:
    return Fields(_LEAF_FIELDS, bound_fields(keys)).to_arrow()


def _checked(batch: pa.RecordBatch) -> pa.RecordBatch:
    batch.validate(full=True)
    return batch


def _in_leaves(entries: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    rest = None
    for batch in entries:
        rest = batch if rest is None else pa.concat_batches([rest, batch])
        while rest.num_rows >= LEAF_ENTRIES:
            yield rest.slice(0, LEAF_ENTRIES)
            rest = rest.slice(LEAF_ENTRIES)
    if rest is not None and rest.num_rows:
        yield rest
