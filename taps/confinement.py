"""Keeps file access inside given folders, for statements that come from someone else."""

import os
from dataclasses import dataclass, replace

from headrace.core.errors import ProgrammingError
from headrace.taps.paths import base_name, is_local, is_within

REFUSAL = "is off limits"


class OffLimitsError(ProgrammingError):
    """Unlike a path that matches nothing, this must never be passed over."""


@dataclass(frozen=True)
class Confinement:
    """The innermost of the listed paths around a path decides, with all links resolved."""

    allowed: tuple[str, ...] = ()
    denied: tuple[str, ...] = ()
    denied_names: tuple[str, ...] = ()  # The beginnings of files' names, in lower case.

    def allowing(self, *paths: str) -> "Confinement":
        return replace(self, allowed=(*self.allowed, *map(resolved, paths)))

    def denying(self, *paths: str) -> "Confinement":
        return replace(self, denied=(*self.denied, *map(resolved, paths)))

    def check(self, path: str) -> None:
        real = resolved(path)
        allowed, denied = (
            max((len(each) for each in paths if is_within(real, each)), default=0)
            for paths in (self.allowed, self.denied)
        )
        # Some object stores, and proxies before them, follow `..` in a key.
        if not allowed or ".." in real.split("/"):
            raise OffLimitsError(
                f"{path} {REFUSAL}: it lies, or links, outside the warehouse and the folders "
                "that --allow-path names."
            )
        if denied >= allowed or base_name(real).lower().startswith(self.denied_names):
            raise OffLimitsError(f"{path} {REFUSAL}: it is among the server's own files.")


def resolved(path: str) -> str:
    return os.path.realpath(path) if is_local(path) else path
