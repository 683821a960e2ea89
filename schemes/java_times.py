"""Undoes what Hive and older Spark did to the dates and timestamps in Parquet and Avro files."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, tzinfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace.core.casts.local_time import offsets_at_utc
from headrace.core.zones import parse_zone
from headrace.schemes.orc.times import DAY, GREGORIAN_START, julian_shift, proleptic_dates

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


@dataclass(frozen=True)
class TimeHabits:
    """How a writer counted. The hybrid calendar is the Julian one before 15 October 1582."""

    hybrid_dates: bool = False
    hybrid_timestamps: bool = False
    zone: tzinfo = UTC  # Hive stores the instant at which its clock showed the timestamp.

    @staticmethod
    def of(metadata: Mapping[str, str], by_hive: bool, int96: bool = False) -> "TimeHabits":
        """From a file's key-value metadata. `int96` asks about Parquet's old timestamp type."""
        if version := spark_version(metadata):
            legacy = version < (3, 0) or "org.apache.spark.legacyDateTime" in metadata
            if int96:
                return TimeHabits(
                    legacy, version < (3, 1) or "org.apache.spark.legacyINT96" in metadata
                )
            return TimeHabits(legacy, legacy)
        stated = metadata.get("writer.date.proleptic") or metadata.get("writer.proleptic")
        hybrid = stated.lower() == "false" if stated else by_hive
        name = metadata.get("writer.time.zone")
        zone = parse_zone("writer.time.zone", name) if name and name != "Etc/UTC" else UTC
        return TimeHabits(hybrid, by_hive if int96 else hybrid, zone)

    @property
    def changes_nothing(self) -> bool:
        return self == TimeHabits()

    def as_meant(self, scalars: pa.Array) -> pa.Array:
        """Dates and timestamps as their writer's users saw them. Other values stay as they are."""
        if scalars.type == pa.date32() and self.hybrid_dates:
            return proleptic_dates(scalars)
        if not pa.types.is_timestamp(scalars.type) or not len(scalars):
            return scalars
        per_second = _PER_SECOND[scalars.type.unit]
        counts = scalars.view(pa.int64())
        is_early = (pc.min(counts).as_py() or 0) < (GREGORIAN_START + 1) * DAY * per_second
        if self.zone is UTC and not (self.hybrid_timestamps and is_early):
            return scalars
        seconds = counts.fill_null(0).to_numpy() // per_second
        shift = np.zeros_like(seconds) if self.zone is UTC else offsets_at_utc(seconds, self.zone)
        if self.hybrid_timestamps:
            shift = shift + julian_shift((seconds + shift) // DAY) * DAY
        return pc.add_checked(counts, pa.array(shift * per_second)).view(scalars.type)


def spark_version(metadata: Mapping[str, str]) -> tuple[int, int] | None:
    if found := re.match(r"(\d+)\.(\d+)", metadata.get("org.apache.spark.version", "")):
        return int(found[1]), int(found[2])
    # Spark did not state its version before 2.4.
    return (2, 3) if "org.apache.spark.sql.parquet.row.metadata" in metadata else None
