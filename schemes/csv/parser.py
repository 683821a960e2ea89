"""Reads each line of a block as if it were a whole record."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from headrace.core.casts.strings import literal, matches, to_mask
from headrace.schemes.csv.dialect import MOST_COLUMNS, Blanks, Rules
from headrace.schemes.csv.grid import Grid
from headrace.schemes.csv.header import Layout
from headrace.schemes.csv.rows import Converter, Rows
from headrace.schemes.csv.splitter import Split, Splitter, decoded, is_valid
from headrace.schemes.lines import Block

_BLANK = " \t\r\n"
_LOOKS_LIKE_DATA = (
    "the line starts with # but has the fields of a record. "
    "Set COMMENTCHAR to '#' to skip such lines, or to '' to load them."
)


class Flaw(NamedTuple):
    """What is wrong with a record as a whole."""

    reason: str
    column: str | None = None
    fatal: bool = False  # It fails the read under any action.


@dataclass
class Parsed:
    """What became of each line of a block. Lines are known by their place in it."""

    block: Block
    rows: list[Rows] = field(default_factory=list)
    flaws: dict[int, Flaw] = field(default_factory=dict)
    skipped: list[int] = field(default_factory=list)
    open: dict[int, int] = field(default_factory=dict)  # Lines with an open quote: their fields.
    # The lines that are good records by themselves, in order, if they were looked for.
    anchors: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))

    def next_anchor(self, line: int) -> int | None:
        place = np.searchsorted(self.anchors, line)
        return int(self.anchors[place]) if place < len(self.anchors) else None


class Parser:
    def __init__(self, rules: Rules, layout: Layout, converter: Converter, force: bool) -> None:
        self.rules = rules
        self.converter = converter
        self.width = len(layout.names)
        self._widths = [self.width, *(n for n in rules.earlier_widths if n < self.width)]
        self._layout = layout
        self._force = force
        self._limit = max(MOST_COLUMNS, self.width)
        if rules.max_columns:
            self._limit = min(MOST_COLUMNS, max(rules.max_columns, self.width))
        self._comment = "#" if rules.comment is None else rules.comment
        self.splitter = Splitter(layout.dialect, self._limit)

    def parse(self, block: Block, find_anchors: bool) -> Parsed:
        """Anchors are also found, unasked, where an open quote needs them."""
        parsed = Parsed(block)
        grids, odd = self._grids(block)
        records: dict[int, Sequence[str | None]] = {}
        for line in np.flatnonzero(odd).tolist():
            if (fields := self._parse_line(parsed, line)) is not None:
                records[line] = fields
        find_anchors |= self.rules.uses_anchors and bool(parsed.open)
        for grid in grids:
            parsed.rows.append(self.converter.convert(grid.lines, grid.column, find_anchors))
        if records:
            parsed.rows.append(self.converter.convert_split(records, find_anchors))
        if find_anchors:
            parsed.anchors = self._anchors(parsed, list(records))
        return parsed

    def judge(self, text: str, split: Split) -> tuple[Flaw | None, Sequence[str | None] | None]:
        """What is wrong with a record's shape, and its fields if it is to be kept."""
        flaw = self._flaw(text, split)
        if not flaw:
            return None, split.fields
        if not self._force:
            return flaw, None
        return flaw, [each if each and is_valid(each) else each and None for each in split.fields]

    def _grids(self, block: Block) -> tuple[list[Grid], np.ndarray]:
        """The plain lines of each width that is allowed, and which lines are in none."""
        filler = self._may_be_filler(block)
        grids, odd = [], np.ones(len(block), bool)
        for width in self._widths:
            if odd.any():
                grids.append(Grid(block, self._layout.dialect, width, filler | ~odd))
                odd[grids[-1].lines] = False
        return [grid for grid in grids if len(grid.lines)], odd

    def _parse_line(self, parsed: Parsed, line: int) -> Sequence[str | None] | None:
        text = decoded(parsed.block.line(line))
        if self._is_blank(text):
            if self.rules.blanks is Blanks.NULL_ROW:
                return []
            parsed.skipped.append(line)
            return None
        split = self.splitter.split(text)
        if self._comment and text.startswith(self._comment):
            if self.rules.comment is None and len(split.fields) == self.width:
                parsed.flaws[line] = Flaw(_LOOKS_LIKE_DATA, fatal=True)
            else:
                parsed.skipped.append(line)
            return None
        if split.open and not split.stray:
            parsed.open[line] = len(split.fields)
        flaw, fields = self.judge(text, split)
        if flaw:
            parsed.flaws[line] = flaw
        return fields

    def _is_blank(self, text: str) -> bool:
        delimiter = self._layout.dialect.delimiter
        if self.rules.blanks is Blanks.SKIP:
            return not text.strip(_BLANK + delimiter)
        if 1 in self._widths:
            return not text and self.rules.blanks is Blanks.NULL_ROW
        return not text.strip(_BLANK) and delimiter not in text

    def _may_be_filler(self, block: Block) -> np.ndarray:
        """Lines that may be blank or comments, though they have the right number of fields."""
        found = block.ends == block.offsets[:-1]
        if self.rules.blanks is Blanks.TABLE:
            return np.zeros_like(found)
        blank = _BLANK + self._layout.dialect.delimiter
        first_bytes = np.frombuffer(block.data, np.uint8).take(block.offsets[:-1], mode="clip")
        if self._comment:
            found |= first_bytes == self._comment.encode()[0]
        if np.isin(first_bytes, list(blank.encode())).any():
            found |= to_mask(matches(block.text(), f"[{literal(blank)}]*"))
        return found

    def _flaw(self, text: str, split: Split) -> Flaw | None:
        count, names, dialect = len(split.fields), self._layout.names, self._layout.dialect
        if count > self._limit and self.rules.max_columns:
            return Flaw(f"the record is wider than MAXCOLUMNS, {self._limit} fields.", fatal=True)
        if not is_valid(text):
            invalid = (
                n for n, each in zip(names, split.fields, strict=False) if not is_valid(each or "")
            )
            encoding = self.rules.framing.encoding.upper()
            reason = f"the record is not valid {encoding}. Set ENCODING to that of the file."
            return Flaw(reason, next(invalid, None))
        if split.stray:
            reason = "text follows a closing quote. Within quotes, a quote has to be doubled."
        elif split.open and self.rules.multiline:
            reason = "a quote is opened and, though MULTILINE is true, never properly closed."
        elif split.open:
            reason = "a quote is still open at the end of the line. "
            reason += "If the field holds line breaks, set MULTILINE to true."
        elif count not in self._widths:
            counted = f"over {self._limit}" if count > self._limit else count
            reason = f"the record has {counted} field{'s' * (count != 1)}, not {self.width}."
        else:
            return None
        if dialect.escape and any(
            dialect.escape + each in text for each in (dialect.quote, dialect.delimiter) if each
        ):
            reason += f" If {dialect.escape} is no escape in this file, set ESCAPECHAR to ''."
        return Flaw(reason)

    def _anchors(self, parsed: Parsed, odd_records: Sequence[int]) -> np.ndarray:
        good = np.zeros(len(parsed.block), bool)
        for rows in parsed.rows:
            good[rows.lines] = rows.good
        quote = self._layout.dialect.quote.encode()
        for line in odd_records:
            text = parsed.block.line(line)
            # A table writes fields that span lines, and so knows the last line of one by its quote.
            closes = self.rules.table and text.count(quote) % 2 == 1
            if line in parsed.flaws or closes or self._is_blank(decoded(text)):
                good[line] = False
        return np.flatnonzero(good)
