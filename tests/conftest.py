import signal

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.fixture
def new_pipeline():
    """Makes a pipeline on the embedded runner; Beam's default runner tries a download."""
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions

    def make(*flags):
        defaults = ["--runner=FnApiRunner", "--direct_num_workers=2"]
        return beam.Pipeline(options=PipelineOptions([*defaults, *flags]))

    return make


@pytest.fixture(scope="session", autouse=True)
def workers_on_loopback():
    """Beam would serve its worker processes on every interface."""
    from grpc._server import _Server

    listen = _Server.add_insecure_port
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            _Server,
            "add_insecure_port",
            lambda server, address: listen(server, address.replace("[::]", "127.0.0.1")),
        )
        yield


@pytest.fixture(scope="session", autouse=True)
def interruptible():
    """A shell starts background commands with SIGINT ignored, and some tests send it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
