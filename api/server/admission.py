"""Bounds how many pipelines run together. Statements that need none never wait here."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from headrace.core.settings import Settings
from headrace.pipeline.runner import Control, Result, Runner
from headrace.sql.plan.nodes import Plan


class SharedRunner(Runner):
    """Jobs start in the order in which they came. One that waits can be cancelled."""

    def __init__(self, options: Any, most_jobs: int) -> None:
        super().__init__(options)
        self._free = most_jobs
        self._waiting: deque[Control] = deque()
        self._changed = threading.Condition()

    def query(self, plan: Plan, settings: Settings, control: Control | None = None) -> Result:
        with self._turn(control or Control()):
            return super().query(plan, settings, control)

    def run(
        self, build: Callable[..., Any], settings: Settings, control: Control | None = None
    ) -> list[Any]:
        with self._turn(control or Control()):
            return super().run(build, settings, control)

    @contextmanager
    def _turn(self, control: Control) -> Iterator[None]:
        with control.on_stop(self._wake), self._changed:
            self._waiting.append(control)
            self._changed.wait_for(
                lambda: control.failure or (self._free and self._waiting[0] is control)
            )
            self._waiting.remove(control)
            self._changed.notify_all()
            if control.failure:
                raise control.failure
            self._free -= 1
        try:
            yield
        finally:
            with self._changed:
                self._free += 1
                self._changed.notify_all()

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()
