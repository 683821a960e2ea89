"""JSON records, parsed and written a block at a time."""

from headrace.schemes.json.scheme import Json, from_properties
from headrace.schemes.json.writing import to_json

__all__ = ["Json", "from_properties", "to_json"]
