"""Finds the store that a URL lies in. Their clients are slow to import and to make."""

import pickle
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from headrace.core.errors import NotSupportedError
from headrace.taps.store import Store

_EXTRAS = {"s3": "aws", "gs": "gcp", "azfs": "azure"}


def store_of(url: str, options: Mapping[str, Any]) -> Store:
    scheme, _, rest = url.partition("://")
    cluster = rest.partition("/")[0] if scheme == "hdfs" else ""
    return _store(scheme, cluster, pickle.dumps(options))


@lru_cache(maxsize=16)
def _store(scheme: str, cluster: str, pickled_options: bytes) -> Store:
    options = pickle.loads(pickled_options)
    if scheme == "hdfs":
        from headrace.taps.hdfs import Hdfs

        return Hdfs(cluster, options)
    from apache_beam.io.filesystem import FileSystem
    from apache_beam.options.pipeline_options import PipelineOptions

    if scheme == "s3":
        try:
            from headrace.taps.s3 import S3
        except ImportError as error:
            raise _refusal(scheme) from error
        return S3(PipelineOptions([], **options))
    from headrace.taps.object_store import ObjectStore

    # FileSystems itself would give every tap the options of the latest pipeline.
    for kind in FileSystem.get_all_subclasses():
        if kind.scheme() == scheme:
            return ObjectStore(kind(PipelineOptions([], **options)))
    raise _refusal(scheme)


def _refusal(scheme: str) -> NotSupportedError:
    advice = f" Install headrace's extra [{_EXTRAS[scheme]}]." if scheme in _EXTRAS else ""
    return NotSupportedError(f"Paths that start with {scheme}:// cannot be used.{advice}")
