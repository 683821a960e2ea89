"""Paths as text: absolute local ones, and URLs of object stores."""

import os
import re
import secrets
from datetime import UTC, datetime

from headrace.core.errors import ProgrammingError

_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]*)://(.*)", re.DOTALL)
_HADOOP_SCHEMES = {"s3a": "s3", "s3n": "s3"}


def absolute(path: str | os.PathLike[str]) -> str:
    """The one spelling of a path, which means the same in any working folder."""
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not text or "\0" in text:
        raise ProgrammingError(f"{path!r} is not a path.")
    if local := re.fullmatch(r"file:(?://(?:localhost)?)?(/(?!/).*)", text, re.DOTALL):
        return os.path.abspath(local[1])
    if url := _URL.fullmatch(re.sub(r"^hdfs:/(?!/)", "hdfs:///", text)):
        scheme = url[1].lower()
        return f"{_HADOOP_SCHEMES.get(scheme, scheme)}://{url[2].rstrip('/')}"
    return os.path.abspath(os.path.expanduser(text))


def is_local(path: str) -> bool:
    return not _URL.match(path)


def join(folder: str, name: str) -> str:
    return f"{folder.rstrip('/')}/{name}" if name else folder


def parent(path: str) -> str:
    return path.rstrip("/").rpartition("/")[0] or "/"


def base_name(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]


def draft_beside(path: str) -> str:
    """A hidden name under which to write a file before it is renamed to the path."""
    return join(parent(path), f".{secrets.token_hex(8)}.draft")


def is_within(path: str, folder: str) -> bool:
    """Whether the path is the folder or lies below it, judged by their text."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def is_hidden(name: str) -> bool:
    return name.startswith(("_", "."))


def is_data(path: str) -> bool:
    """Whether an entry of a listing is a data file: neither a folder nor hidden."""
    return not path.endswith("/") and not is_hidden(base_name(path))


def unique_name() -> str:
    """A name that no other job has. Later ones sort later."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{secrets.token_hex(4)}"
