"""What the text formats share: compression, framing into lines, options and bad records."""

from headrace.schemes.lines.base import LineScheme, LineWriter
from headrace.schemes.lines.block import Block, invalid_utf8, joined
from headrace.schemes.lines.framing import MAX_RECORD_BYTES, Framing, LineReader, first_lines
from headrace.schemes.lines.options import GivenOptions, TextOptions
from headrace.schemes.lines.places import RecordScheme, places_in
from headrace.schemes.lines.reporter import Fault, Reporter
from headrace.schemes.lines.text_line import TextLine

__all__ = [
    "MAX_RECORD_BYTES",
    "Block",
    "Fault",
    "Framing",
    "GivenOptions",
    "LineReader",
    "LineScheme",
    "LineWriter",
    "RecordScheme",
    "Reporter",
    "TextLine",
    "TextOptions",
    "first_lines",
    "invalid_utf8",
    "joined",
    "places_in",
]
