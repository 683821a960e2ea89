"""Joins the lines of records whose quoted fields hold line breaks."""

from dataclasses import dataclass, field

from headrace.schemes.csv.parser import Flaw, Parsed, Parser
from headrace.schemes.csv.rows import Rows
from headrace.schemes.csv.splitter import decoded
from headrace.schemes.lines import MAX_RECORD_BYTES
from headrace.schemes.lines.framing import TOO_LONG


@dataclass
class Joined:
    stop: int  # The lines from this one on wait for the next block.
    last_lines: dict[int, int] = field(default_factory=dict)  # Of each record, by its first.
    flaws: dict[int, Flaw] = field(default_factory=dict)
    rows: Rows | None = None  # May also hold records that were tried and not chosen.


def join_lines(parser: Parser, parsed: Parsed, start: int, stop: int, final: bool) -> Joined:
    """Settles the open quotes from line `start` to `stop`. `final` says that no line follows."""
    joined, block = Joined(stop), parsed.block
    if not parser.rules.spans_lines:
        return joined
    ends = {line: _last_line(parser, parsed, line) for line in parsed.open if start <= line < stop}
    records, flaws = {}, {}
    for first, last in ends.items():
        if last is None:
            continue
        if block.ends[min(last, len(block) - 1)] - block.offsets[first] > MAX_RECORD_BYTES:
            flaws[first] = Flaw(f"{TOO_LONG} Is a closing quote missing?", fatal=True)
        elif last < len(block):
            text = decoded(block.data[block.offsets[first] : block.ends[last]])
            flaw, fields = parser.judge(text, parser.splitter.split(text))
            if flaw:
                flaws[first] = flaw
            if fields is not None:
                records[first] = fields
    good = set()
    if records:
        joined.rows = parser.converter.convert_split(records, every=True)
        good = set(joined.rows.lines[joined.rows.good].tolist()) - flaws.keys()

    taken = -1
    for first, last in ends.items():
        if first <= taken or last is None:
            continue
        fatal = first in flaws and flaws[first].fatal
        if last == len(block) and not fatal:
            if not final:
                joined.stop = first
                break
        elif fatal or first in good or parser.rules.multiline:
            joined.last_lines[first] = taken = min(last, len(block) - 1)
            if first in flaws:
                joined.flaws[first] = flaws[first]
        elif joined.rows and first in joined.rows.faults:
            column, reason = joined.rows.faults[first]
            lines = f"Read over {last - first + 1} lines, {reason}"
            parsed.flaws[first] = Flaw(f"{parsed.flaws[first].reason} {lines}", column)
    return joined


def _last_line(parser: Parser, parsed: Parsed, first: int) -> int | None:
    """Where the record would end: None if nowhere, the block's length if that is not yet known."""
    block, quote, count = parsed.block, parser.rules.dialect.quote, parsed.open[first]
    anchor = parsed.next_anchor(first)
    for line in range(first + 1, len(block) if anchor is None else anchor):
        if quote.encode() not in (text := block.line(line)):
            continue
        split = parser.splitter.split(quote + decoded(text))
        count += len(split.fields) - 1
        if split.stray or (split.open and len(split.fields) > 1 and count > parser.width):
            return None
        if not split.open:
            return line
    return len(block) if anchor is None else None
