import tempfile

import pytest

from support.server import impyla, serving


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def server(sql, scratch):
    with serving(sql) as server:
        yield server


@pytest.fixture
def cursor(server):
    with impyla(server) as cursor:
        yield cursor
