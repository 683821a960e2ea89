"""The contract of Python code that stands between the statements of a stage."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from headrace.core.settings import Settings
from headrace.core.types import Field


@dataclass(frozen=True)
class Aside:
    """A value that leaves the task by one of the operator's channels, and not as a row."""

    channel: str
    value: Any


@dataclass(frozen=True)
class Feed:
    """A task's rows, in order. A batch has the columns `arguments`, and then `carried`."""

    batches: Iterator[pa.RecordBatch]
    arguments: tuple[Field, ...]
    carried: tuple[Field, ...]
    settings: Settings


class Operator(ABC):
    """It is pickled with the plan, and many tasks may run it at once."""

    name: str  # For EXPLAIN.
    channels: tuple[str, ...] = ()

    @abstractmethod
    def run(self, feed: Feed) -> Iterator[pa.RecordBatch | Aside]:
        """Batches of the carried columns, and then the results."""
