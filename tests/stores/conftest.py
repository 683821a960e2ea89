import pytest

from support.servers import hdfs, s3

__all__ = ["hdfs", "s3"]


@pytest.fixture
def disk(tmp_path):
    return str(tmp_path / "store")
