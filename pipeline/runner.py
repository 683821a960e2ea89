"""Launches pipelines for those who have none of their own: connections and flows."""

import shutil
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.options.pipeline_options import PipelineOptions

from headrace.core.errors import Error, OperationalError, ProgrammingError
from headrace.core.settings import Settings
from headrace.pipeline.job import Job, core_count
from headrace.pipeline.outbox import Outbox
from headrace.pipeline.query import RunPlan
from headrace.pipeline.stage_fns import METRICS_NAMESPACE
from headrace.pipeline.tasks import Control
from headrace.sql.expressions import Column
from headrace.sql.plan.nodes import Plan, Project

__all__ = ["Control", "Result", "Runner"]


class Result:
    """The rows of a finished query, which lie in scratch files until it is closed."""

    def __init__(self, columns: Sequence[Column], outbox: Outbox, run: Any) -> None:
        self.columns = tuple(columns)
        self._outbox, self._run = outbox, run
        self.close = weakref.finalize(self, outbox.remove)

    def batches(self) -> Iterator[pa.RecordBatch]:
        names = [column.name for column in self.columns]
        for batch in self._outbox.batches():
            yield pa.RecordBatch.from_arrays(batch.columns, names)

    @property
    def counters(self) -> list[tuple[str, str, int]]:
        """(stage, counter, value). A runner that repeats a task may count it twice."""
        totals: Counter[tuple[str, str]] = Counter()
        for counter in self._run.metrics().query()["counters"]:
            owner, _, stage = counter.key.metric.namespace.partition(".")
            if owner == METRICS_NAMESPACE:
                totals[stage, counter.key.metric.name] += counter.result
        in_order = sorted(totals, key=lambda key: (len(key[0].partition(":")[0]), key))
        return [(*key, totals[key]) for key in in_order]


class Runner:
    """Beam options, which default to the embedded runner with one worker for each core."""

    def __init__(self, options: PipelineOptions | Sequence[str] | Mapping[str, Any] | None) -> None:
        if isinstance(options, Mapping):
            given = dict(options)
        else:
            parsed = (
                options
                if isinstance(options, PipelineOptions)
                else PipelineOptions([*(options or ())])
            )
            given = parsed.get_all_options(drop_default=True, retain_unknown_options=True)
        defaults = {"runner": "FnApiRunner", "direct_num_workers": core_count()}
        self.options = PipelineOptions([], **{**defaults, **given})

    def query(self, plan: Plan, settings: Settings, control: Control | None = None) -> Result:
        # A cursor's columns may share a name; those of a PCollection may not.
        numbered = tuple((Column(f"_{n}", each.type), each) for n, each in enumerate(plan.output))
        query = RunPlan(Project(plan, numbered))
        outbox, run = self._launch(lambda p, box: box.collect_batches(p | query), settings, control)
        return Result(plan.output, outbox, run)

    def run(
        self,
        build: Callable[[beam.Pipeline], beam.PCollection],
        settings: Settings,
        control: Control | None = None,
    ) -> list[Any]:
        """Runs a pipeline, and returns the few elements of the PCollection that `build` gives."""
        outbox, _ = self._launch(lambda p, box: box.collect(build(p)), settings, control)
        try:
            return outbox.elements()
        finally:
            outbox.remove()

    def _launch(
        self,
        build: Callable[[beam.Pipeline, Outbox], None],
        settings: Settings,
        control: Control | None,
    ) -> tuple[Outbox, Any]:
        try:
            pipeline = beam.Pipeline(options=self.options)
        except (ValueError, ImportError) as error:
            raise ProgrammingError(f"Beam refuses these options: {error}") from error
        Job(pipeline, settings, control)
        outbox = Outbox.create(self.options)
        try:
            with _as_our_error(), pipeline:
                build(pipeline, outbox)
        except BaseException:
            outbox.remove()
            shutil.rmtree(pipeline.local_tempdir, ignore_errors=True)
            raise
        return outbox, pipeline.result


@contextmanager
def _as_our_error() -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:
        raise OperationalError(f"The job failed: {type(error).__name__}: {error}") from error
