"""What a flow has done."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields


@dataclass(frozen=True)
class FlowStats:
    """Counts of rows, by the name of the source, sink or trap. A retried task counts once."""

    read: dict[str, int] = field(default_factory=dict)  # Good rows, less those that were skipped.
    rejected: dict[str, int] = field(default_factory=dict)  # The bad records of each source.
    written: dict[str, int] = field(default_factory=dict)
    trapped: dict[str, int] = field(default_factory=dict)
    counters: dict[str, int] = field(default_factory=dict)

    @staticmethod
    def of(counts: Mapping[tuple[str, str], int]) -> "FlowStats":
        stats = FlowStats()
        for (kind, name), count in counts.items():
            getattr(stats, kind)[name] = count
        return stats

    def __str__(self) -> str:
        rows = [
            (kind.name, name, f"{count:,}")
            for kind in fields(self)
            for name, count in getattr(self, kind.name).items()
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(f"{a:{widths[0]}}  {b:{widths[1]}}  {c:>{widths[2]}}" for a, b, c in rows)
