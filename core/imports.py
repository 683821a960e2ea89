"""Imports large libraries faster."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_MANY_MODULES = 100


@contextmanager
def collector_paused() -> Iterator[None]:
    """An import makes many objects and no garbage, yet the collector would keep walking them."""
    was_on, loaded = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) - loaded > _MANY_MODULES and not gc.get_freeze_count():
            # This moves them to the oldest generation at once. Nothing stays frozen.
            gc.freeze()
            gc.unfreeze()
        if was_on:
            gc.enable()
