"""A pipeline's life on the launching machine: its start, its end, and the cleaning up."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions
from apache_beam.runners.portability.fn_api_runner.fn_runner import FnApiRunner
from apache_beam.runners.runner import PipelineState

from headrace.core.errors import Error
from headrace.core.settings import Settings
from headrace.pipeline import failures
from headrace.pipeline.options import settings_from
from headrace.pipeline.tasks import Control, JobHandle, launched


class Job:
    """All that headrace does in one pipeline."""

    def __init__(
        self, pipeline: beam.Pipeline, settings: Settings, control: Control | None = None
    ) -> None:
        job_id = uuid.uuid4().hex
        embedded = isinstance(pipeline.runner, FnApiRunner)
        direct = pipeline.options.view_as(DirectOptions)
        scratch = os.path.join(tempfile.gettempdir(), f"headrace-{job_id}") if embedded else None
        self.handle = JobHandle(job_id, settings, scratch)
        self.workers: int | None = (direct.direct_num_workers or core_count()) if embedded else None
        self.may_repeat_bundles: bool = not embedded or bool(direct.direct_runner_bundle_repeat)
        self._control = control or Control()
        self._at_start: list[Callable[[], object]] = []
        self._at_end: list[Callable[[bool], object]] = []
        self._run_pipeline = pipeline.run
        # Beam has no hook for a pipeline's end, and users start their pipelines themselves.
        pipeline.run = self._run
        pipeline.headrace_job = self

    @staticmethod
    def of(pipeline: beam.Pipeline) -> "Job":
        known: Job | None = getattr(pipeline, "headrace_job", None)
        return known or Job(pipeline, settings_from(pipeline.options))

    def at_start(self, callback: Callable[[], object]) -> None:
        self._at_start.append(callback)

    def at_end(self, callback: Callable[[bool], object]) -> None:
        """Calls back once the tasks have stopped, telling whether the job succeeded."""
        self._at_end.append(callback)

    def _run(self, *arguments: Any, **keywords: Any) -> Any:
        launched[self.handle.id] = self._control
        with self._ending_on_failure():
            if self.handle.scratch:
                os.makedirs(self.handle.scratch, mode=0o700)
            for callback in self._at_start:
                callback()
            with self._control.on_stop(self._stop_workers):
                result = self._run_pipeline(*arguments, **keywords)
        if self.handle.embedded:
            self._end(succeeded=True)
        else:
            result.wait_until_finish = self._waiting_for(result, result.wait_until_finish)
        return result

    def _waiting_for(self, result: Any, wait: Callable[..., Any]) -> Callable[..., Any]:
        def wait_until_finish(*arguments: Any, **keywords: Any) -> Any:
            try:
                with self._control.on_stop(result.cancel):
                    state = wait(*arguments, **keywords)
            except BaseException as failure:
                # An interrupt or a lost connection leaves a remote job running, and its files.
                if not PipelineState.is_terminal(result.state):
                    raise
                with self._ending_on_failure():
                    raise failure
            if PipelineState.is_terminal(result.state):
                self._end(succeeded=result.state == PipelineState.DONE)
            return state

        return wait_until_finish

    @contextmanager
    def _ending_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as failure:
            self._control.stop(failure)
            self._stop_workers()
            self._control.wait_for_tasks()
            self._end(succeeded=False)
            # The runner may have passed on a task that merely stopped because of the first one.
            first = self._control.failure
            if isinstance(first, Error) and isinstance(failure, Exception):
                raise first from first.__cause__
            if rebuilt := failures.decoded(str(failure)):
                raise rebuilt from None
            raise

    def _stop_workers(self) -> None:
        assert self._control.failure
        self.handle.stop_workers(self._control.failure)

    def _end(self, succeeded: bool) -> None:
        if launched.get(self.handle.id) is None:
            return
        if succeeded:
            del launched[self.handle.id]
        else:
            launched[self.handle.id] = None
        with ExitStack() as cleanups:
            if self.handle.scratch:
                cleanups.callback(shutil.rmtree, self.handle.scratch, ignore_errors=True)
            for callback in self._at_end:
                cleanups.callback(callback, succeeded)


def core_count() -> int:
    """The cores that this process may use, which in a container are fewer than the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
