"""Beam's S3 file system with one client. Beam's own makes a new one for each request."""

import io
from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any, BinaryIO

from apache_beam.io.aws.s3io import S3IO, S3Uploader
from apache_beam.io.filesystem import FileMetadata
from apache_beam.io.filesystemio import UploaderStream
from apache_beam.options.pipeline_options import PipelineOptions

_UPLOAD_BUFFER = 5 << 20  # S3's least size of a part.


class _Uploader(S3Uploader):
    def finish(self) -> None:
        if not self.parts and not self.buffer:  # An upload with no parts cannot be completed.
            self._write_to_s3(b"")
        super().finish()


class S3System:
    """The part of `FileSystem` that `ObjectStore` uses. Subclassing it would register a second."""

    def __init__(self, options: PipelineOptions) -> None:
        self._s3 = S3IO(options=options)

    def exists(self, path: str) -> bool:
        return self._s3.exists(path)

    def metadata(self, path: str) -> FileMetadata:
        status = self._s3._status(path)
        return FileMetadata(path, status["size"], status["last_updated"])

    def _list(self, prefix: str) -> Iterator[FileMetadata]:
        for path, (size, updated) in self._s3.list_files(prefix, with_metadata=True):
            yield FileMetadata(path, size, updated)

    def open(self, path: str, **_: Any) -> BinaryIO:
        # Beam's wrapper of the client holds the state of one download.
        return S3IO(client=copy(self._s3.client)).open(path, "rb")

    def create(self, path: str, **_: Any) -> BinaryIO:
        return io.BufferedWriter(UploaderStream(_Uploader(self._s3.client, path)), _UPLOAD_BUFFER)

    def rename(self, sources: Sequence[str], targets: Sequence[str]) -> None:
        for source, target in zip(sources, targets, strict=True):
            self._s3.rename(source, target)

    def delete(self, paths: Sequence[str]) -> None:
        for _, error in self._s3.delete_files(paths):
            if error:
                raise error
