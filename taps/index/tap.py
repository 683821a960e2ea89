"""The taps of a table that has indexes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self

import pyarrow as pa

from headrace.core.bad_records import BadRecordPolicy, Findings
from headrace.core.fields import Fields
from headrace.core.types import Field
from headrace.schemes.scheme import Estimate, Places, Request, Scheme
from headrace.taps.folders import SAMPLED_ENTRIES
from headrace.taps.index.lookup import Hits
from headrace.taps.index.parts import Stamp, file_split
from headrace.taps.index.stored import StoredIndex
from headrace.taps.partition_tap import PartitionSplit
from headrace.taps.splits import reading
from headrace.taps.storage import InputFile, Storage
from headrace.taps.tap import Hold, Split, Tap


class TapWrapper(Tap):
    """Stands for a resolved tap."""

    def __init__(self, tap: Tap) -> None:
        self.tap = tap

    def over(self, tap: Tap) -> Self:
        changed = copy(self)
        changed.tap = tap
        return changed

    def resolved(self) -> Tap:
        return self

    @property
    def fields(self) -> Fields:
        return self.tap.fields

    @property
    def policy(self) -> BadRecordPolicy:
        return self.tap.policy

    @property
    def storage(self) -> Storage:
        return self.tap.storage

    @property
    def paths(self) -> tuple[str, ...]:
        return self.tap.paths

    def virtual_field(self, name: str) -> Field | None:
        return self.tap.virtual_field(name)

    def estimate(self, request: Request) -> Estimate | None:
        return self.tap.estimate(request)

    def splits(self, request: Request) -> Iterator[Split]:
        return self.tap.splits(request)

    def held(self, holds: dict[str, Hold]) -> Self:
        return self.over(self.tap.held(holds))

    def check_held(self) -> None:
        self.tap.check_held()

    def __getattr__(self, name: str) -> Any:
        if name not in ("partition_fields", "partitions"):  # By which the planner prunes.
            raise AttributeError(name)
        return getattr(self.tap, name)


class IndexedTap(TapWrapper):
    """Reads as its tap does, and offers the planner the table's indexes."""

    def __init__(self, tap: Tap, indexes: Sequence[StoredIndex]) -> None:
        super().__init__(tap)
        self.indexes = indexes


class LookupTap(TapWrapper):
    """Reads only the hits in the files that an index covers, and all of any other file."""

    def __init__(self, tap: Tap, hits: Hits) -> None:
        super().__init__(tap)
        self.hits = hits

    def estimate(self, request: Request) -> Estimate | None:
        """The rows are those before the filter, whose effect the planner guesses as for a scan."""
        whole_files = replace(request.settings, split_bytes=1 << 62)
        listed = self.tap.splits(replace(request, settings=whole_files))
        splits = list(islice(listed, SAMPLED_ENTRIES))
        if len(splits) == SAMPLED_ENTRIES:
            return None
        rows = self.hits.records * sum(split.size for split in splits) / self.hits.covered_bytes
        return Estimate(rows, sum(each.size for split in splits for each in self._narrowed(split)))

    def splits(self, request: Request) -> Iterator[Split]:
        yield _PassedOver(self.hits.records)
        for split in self.tap.splits(request):
            yield from self._narrowed(split)

    def _narrowed(self, split: Split) -> Iterator[Split]:
        piece = file_split(split)
        if not piece or (found := self.hits.places.get(Stamp.of(piece.file))) is None:
            yield split
        elif not piece.span.start:
            for places in found:
                own = _PlacesSplit(piece.scheme, piece.file, places, is_first=places is found[0])
                yield replace(split, split=own) if isinstance(split, PartitionSplit) else own


@dataclass(frozen=True)
class _PlacesSplit:
    scheme: Scheme
    file: InputFile
    places: Places
    is_first: bool

    @property
    def size(self) -> int:
        return self.places.size

    def read(self, request: Request, counts: Counter[str]) -> Iterator[pa.RecordBatch]:
        counts["files_read"] += self.is_first
        with reading(self.file):
            yield from self.scheme.read_at(self.file, self.places, request, counts)


@dataclass(frozen=True)
class _PassedOver:
    """Good records that are not read. A scan fails if all its records are bad, so they count."""

    records: int
    size: int = 0

    def read(self, request: Request, counts: Counter[str]) -> Iterator[pa.RecordBatch | Findings]:
        counts["records"] += self.records
        return iter(())
