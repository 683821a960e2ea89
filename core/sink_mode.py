"""What a write does about data that is already there."""

from enum import Enum


class SinkMode(Enum):
    KEEP = "keep"  # Refuses a target that has data.
    UPDATE = "update"  # Adds to it.
    REPLACE = "replace"  # Removes the data files that were there, as part of the commit.
