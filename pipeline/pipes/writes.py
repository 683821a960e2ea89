"""One job of a flow: its plans as Beam transforms, with one commit for all their taps."""

import weakref
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsIter

from headrace.core.batches import slices
from headrace.core.fields import Fields
from headrace.core.settings import MIB, Settings
from headrace.pipeline.batches import batch_type, encode, typed
from headrace.pipeline.job import Job
from headrace.pipeline.lean import LeanFn
from headrace.pipeline.outbox import Outbox
from headrace.pipeline.pipes.operators import COUNTS, Counts, PipeOperator
from headrace.pipeline.stages import Applied, apply_plans
from headrace.pipeline.write import WriteTogether, Written
from headrace.schemes.arrow import ArrowStream
from headrace.sinks.files import Output
from headrace.sinks.sink import Sink
from headrace.sql.plan.nodes import Collection, Plan, Scan, walk
from headrace.sql.plan.rewriting import with_inputs
from headrace.sql.stages.scans import fields_of
from headrace.taps.hfs import Hfs
from headrace.taps.memory import MemoryTap
from headrace.taps.paths import join
from headrace.taps.tap import Tap

# The name of a scan whose rows are no source's.
INTERNAL = "(checkpoint)"
_MOST_INLINE_BYTES = MIB // 4
_SPOOLED_FILE_BYTES = 8 * MIB


@dataclass(frozen=True)
class Target:
    plan: Plan
    tap: Tap
    sink: str | None = None  # Its name in the statistics.

    @property
    def trapped(self) -> list[Collection]:
        """The rows that it takes from the operations in the other targets' plans."""
        sources = (node.source for node in walk(self.plan) if isinstance(node, Scan))
        return [source for source in sources if isinstance(source, Collection)]


class WriteTargets(beam.PTransform):
    """Gives one `Counts`, after the commit."""

    def __init__(self, targets: Sequence[Target]) -> None:
        super().__init__()
        self._targets = {str(number): target for number, target in enumerate(targets)}

    def expand(self, begin: Any) -> beam.PCollection:
        pipeline, targets = begin.pipeline, self._targets
        plans = {key: target.plan for key, target in targets.items() if not target.trapped}
        applied = apply_plans(pipeline, _readable(plans.values(), pipeline), show_rows=True)
        rows = dict(zip(plans, applied.results, strict=True))
        for key in sorted(targets.keys() - plans.keys()):
            rows[key] = pipeline | f"Trap {key}" >> _Trapped(targets[key], applied)
        written = rows | WriteTogether(
            {key: _writable(target, pipeline) for key, target in targets.items()}
        )
        counted = [
            *(c for name, c in applied.counts if name != INTERNAL),
            *(c for _, channel, c in applied.asides if channel == COUNTS),
        ]
        sources = [name for name, _ in applied.counts if name != INTERNAL]
        sinks = {key: target.sink for key, target in targets.items() if target.sink}
        return written | "Count" >> beam.ParDo(_Count(sinks, sources), *map(AsIter, counted))


class _Trapped(beam.PTransform):
    def __init__(self, target: Target, applied: Applied) -> None:
        super().__init__()
        self._target, self._applied = target, applied

    def expand(self, begin: Any) -> beam.PCollection:
        found = defaultdict(list)
        for operator, channel, rows in self._applied.asides:
            if isinstance(operator, PipeOperator) and channel != COUNTS:
                found[operator.place.trapped].append(rows)
        collections = {}
        for number, wanted in enumerate(self._target.trapped):
            hint = batch_type(wanted.fields)
            # The optimiser drops an operation that no row can reach.
            parts = found[wanted] or [begin.pipeline | f"None {number}" >> beam.Create([])]
            parts = [typed(part, hint) for part in parts]
            collections[wanted] = typed(parts | f"Rows {number}" >> beam.Flatten(), hint)
        return apply_plans(begin.pipeline, [self._target.plan], collections).results[0]


def _readable(plans: Iterable[Plan], pipeline: beam.Pipeline) -> list[Plan]:
    """A large MemoryTap is read from scratch files: Beam is slow to compress its job graph."""

    @cache
    def spooled(memory: MemoryTap) -> Tap:
        if sum(batch.nbytes for batch in memory.batches) <= _MOST_INLINE_BYTES:
            return memory
        outbox, remove = Outbox.create(pipeline)
        weakref.finalize(pipeline, remove)
        Job.of(pipeline).at_end(lambda _: remove())
        pieces = (part for batch in memory.batches for part in slices(batch, _SPOOLED_FILE_BYTES))
        for number, piece in enumerate(pieces):
            outbox.storage.put(join(outbox.folder, f"rows/{number:08}.arrows"), encode(piece))
        return _files(outbox, memory.fields, pipeline).resolved()

    @cache
    def visit(node: Plan) -> Plan:
        if isinstance(node, Scan) and isinstance(node.source, MemoryTap):
            return replace(node, source=spooled(node.source))
        return with_inputs(node, visit)

    return list(map(visit, plans))


def _files(outbox: Outbox, fields: Fields, pipeline: beam.Pipeline) -> Tap:
    return Hfs(ArrowStream(fields), join(outbox.folder, "rows"), options=pipeline.options)


def _writable(target: Target, pipeline: beam.Pipeline) -> Tap:
    """A MemoryTap is committed as scratch files, and filled from them when the job has ended."""
    if not isinstance(memory := target.tap, MemoryTap):
        return target.tap
    fields: Fields = memory.declared or fields_of(target.plan.output)
    outbox, remove = Outbox.create(pipeline)
    weakref.finalize(pipeline, remove)  # It may never run.
    files = _files(outbox, fields, pipeline)

    def fill(succeeded: bool) -> None:
        try:
            if succeeded:
                memory.fill(fields, files.read().to_batches())
        finally:
            remove()

    Job.of(pipeline).at_end(fill)
    return files


class _Count(LeanFn):
    """Its side inputs are the counters of each source's scan, and then those of the operators."""

    def __init__(self, sinks: Mapping[str, str], sources: Sequence[str]) -> None:
        self._sinks, self._sources = sinks, sources

    def process(self, written: Mapping[str, Written], *sides: Iterable[Any]) -> list[Counts]:
        counts = Counter({("written", name): written[at].rows for at, name in self._sinks.items()})
        for name, side in zip(self._sources, sides, strict=False):
            for task in side:
                counts["read", name] += task["rows_read"]
                counts["rejected", name] += task["bad_records"]
        for side in sides[len(self._sources) :]:
            for task in side:
                counts.update(task)
        return [counts]


def check_writable(targets: Sequence[Target], options: Any, settings: Settings) -> None:
    """Refuses what the last job of a flow would, before any earlier one has run."""
    for target in targets:
        if not isinstance(target.tap, MemoryTap):
            sink = Sink.of(target.tap.with_default_options(options))
            Output.of(sink, fields_of(target.plan.output), settings)
