import os

import pytest

from headrace.pipeline.pipes import flow
from headrace.pipeline.runner import Runner


@pytest.fixture(autouse=True)
def worker_processes(monkeypatch):
    """With PIPES_IN_PROCESSES=1, every flow runs in separate worker processes."""

    def in_processes(options):
        given = Runner(options).options.get_all_options(drop_default=True)
        return Runner({**given, "direct_running_mode": "multi_processing"})

    if os.environ.get("PIPES_IN_PROCESSES"):
        monkeypatch.setattr(flow, "Runner", in_processes)
