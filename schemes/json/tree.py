"""Many JSON records, parsed at once into flat arrays with one entry for each value."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace.core.casts.strings import bytes_of
from headrace.schemes.json import scanning
from headrace.schemes.json.scanning import (
    ARRAY,
    ARRAY_END,
    COLON,
    COMMA,
    NEWLINE,
    OBJECT,
    QUOTE,
    SPACE,
)
from headrace.schemes.json.syntax import MAX_DEPTH, TOO_DEEP, why_malformed
from headrace.schemes.lines.block import substrings

NULL, TRUE, FALSE = b"ntf"
ABSENT = -1  # The node of a key that is missing. Its kind is NULL.


class Tree:
    """The values of some lines, as nodes numbered level by level, so siblings are neighbours.

    Methods take arrays of nodes. Apart from ABSENT, those are in the order of the text, and none
    lies within another.
    """

    def __init__(self, lines: pa.BinaryArray, lower_keys: bool) -> None:
        """The lines are `well_spelled`. Those that are no records after all end in `faults`."""
        self.faults: dict[int, str] = {}  # By line index.
        self._lines = lines
        self._data, places = _find_marks(lines)
        marks = self._data[places] if len(lines) else np.array([NEWLINE], np.uint8)
        self._line_starts = places[marks == NEWLINE] + 1
        places, marks, depths = self._balanced(places, marks)
        leads = self._find_nodes(places, marks, depths)
        self._link_children(marks, leads)
        self._read_keys(places, marks, leads, lower_keys)

    def roots(self) -> np.ndarray:
        """The node of each line; ABSENT for those with a fault."""
        roots = np.full(len(self._lines), ABSENT)
        nodes = np.arange(self._root_count)
        roots[self.lines_of(nodes) if self.faults else nodes] = nodes
        roots[list(self.faults)] = ABSENT
        return roots

    def lines_of(self, nodes: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._line_starts, self._starts[nodes], "right") - 1

    def holders(self, nodes: np.ndarray, inner: np.ndarray) -> np.ndarray:
        """For each inner node, the index of the one among `nodes` that is it or contains it."""
        present = np.flatnonzero(nodes != ABSENT)
        found = np.searchsorted(self._starts[nodes[present]], self._starts[inner], "right")
        return present[found - 1]

    def children(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The members or elements of all the nodes, and how many each has."""
        counts = self.sizes[nodes]
        return ranges(self.eldest[nodes], counts), counts

    def keys_of(self, members: np.ndarray) -> pa.StringArray:
        return self.keys.take(self.key_indices[members])

    def is_empty_string(self, nodes: np.ndarray) -> np.ndarray:
        return (self.kinds[nodes] == QUOTE) & (self._stops[nodes] - self._starts[nodes] == 2)

    def texts(self, nodes: np.ndarray) -> pa.StringArray:
        """What strings hold, and the compact JSON of other values. Null is NULL."""
        kinds = self.kinds[nodes]
        null = kinds == NULL
        if null.any():
            return spread(self.texts(nodes[~null]), ~null)
        quoted = kinds == QUOTE
        starts, stops = self._starts[nodes] + quoted, self._stops[nodes] - quoted
        texts = substrings(self._data, starts, stops).view(pa.string())
        if quoted.all():
            return scanning.unescaped(texts)
        if (containers := scanning.opens(kinds)).any():
            texts = pc.replace_with_mask(
                texts, containers, scanning.compact(texts.filter(containers))
            )
        if quoted.any():
            return pc.replace_with_mask(texts, quoted, scanning.unescaped(texts.filter(quoted)))
        return texts

    def _after(self, places: np.ndarray) -> np.ndarray:
        """Where the token after each of these marks starts."""
        after = places + 1
        after += self._data.take(after) == SPACE
        return after

    def _balanced(self, places: np.ndarray, marks: np.ndarray) -> tuple[np.ndarray, ...]:
        """The marks of the lines that close all that they open, and the depth after each."""
        depths = scanning.depths(marks)
        newlines = np.flatnonzero(marks == NEWLINE)
        lengths = np.diff(newlines, append=len(marks))
        unbalanced = np.flatnonzero(np.diff(depths[newlines]))
        if len(unbalanced):
            depths -= np.repeat(depths[newlines], lengths)
        stray_commas = np.flatnonzero((depths <= 0) & (marks == COMMA))
        self._malformed(unbalanced)
        self._malformed(np.searchsorted(newlines, stray_commas) - 1)
        if depths.max() > MAX_DEPTH:
            too_deep = np.flatnonzero(np.maximum.reduceat(depths, newlines) > MAX_DEPTH)
            self.faults.update(dict.fromkeys(too_deep.tolist(), TOO_DEEP))
        self._root_count = len(self._lines) - len(self.faults)
        if not self.faults:
            return places, marks, depths.astype(np.uint8)
        sound = np.ones(len(newlines), bool)
        sound[list(self.faults)] = False
        kept = np.repeat(sound, lengths)
        return places[kept], marks[kept], depths.astype(np.uint8)[kept]

    def _find_nodes(self, places: np.ndarray, marks: np.ndarray, depths: np.ndarray) -> np.ndarray:
        """Sets the kind and the extent of each node, and returns the mark that leads to it."""
        this, following = marks[:-1], marks[1:]
        leading = (this == COLON) | (this == NEWLINE) | ((this == COMMA) & (following != COLON))
        arrays = np.flatnonzero(this == ARRAY)
        leading[arrays] = self._data[self._after(places[arrays])] != ARRAY_END
        leads = _by_level(leading, depths)
        self._starts = self._after(places[leads])
        self._stops = places[1:][leads]
        self.kinds = np.append(self._data[self._starts], np.uint8(NULL))  # The first byte of each.
        # Level by level, the nth bracket to close belongs to the nth container.
        containers = np.flatnonzero(scanning.opens(self.kinds))
        closers = _by_level(scanning.closes(marks), depths)
        self._stops[containers] = places[closers] + 1
        mismatched = (marks[closers] == ARRAY_END) != (self.kinds[containers] == ARRAY)
        self._malformed(self.lines_of(containers[mismatched]))
        self._starts, self._stops = (np.append(x, np.int32(0)) for x in (self._starts, self._stops))
        return leads

    def _link_children(self, marks: np.ndarray, leads: np.ndarray) -> None:
        lead = marks[leads]
        keyed = lead == COLON
        is_eldest = (lead == ARRAY) | (keyed & (marks[leads - 1] == OBJECT))
        eldest = np.flatnonzero(is_eldest)
        containers = np.flatnonzero(scanning.opens(self.kinds))
        parents = containers[~scanning.closes(self._data[self._after(self._starts[containers])])]
        self.eldest = np.zeros(len(self.kinds), np.int32)
        self.eldest[parents] = eldest
        self.sizes = np.zeros(len(self.kinds), np.int32)
        self.sizes[parents] = np.diff(eldest, append=len(leads))
        # Siblings all have keys, or none has.
        unlike = np.flatnonzero((keyed[1:] != keyed[:-1]) & ~is_eldest[1:]) + 1
        self._malformed(self.lines_of(unlike))

    def _read_keys(
        self, places: np.ndarray, marks: np.ndarray, leads: np.ndarray, lower: bool
    ) -> None:
        """Sets `keys`, which lists each once, and the index in it of each member's key."""
        colons = np.flatnonzero(marks == COLON)
        spelled = substrings(self._data, self._after(places[colons - 1]) + 1, places[colons] - 1)
        spellings = spelled.view(pa.string()).dictionary_encode()
        keys = scanning.unescaped(spellings.dictionary)
        distinct = (pc.utf8_lower(keys) if lower else keys).dictionary_encode()
        self.keys = distinct.dictionary
        by_mark = np.zeros(len(marks), np.int32)
        by_mark[colons] = distinct.indices.take(spellings.indices).to_numpy()
        self.key_indices = by_mark[leads]
        members, counts = self.children(np.flatnonzero(self.kinds == OBJECT))
        repeated = members[repeats(self.key_indices[members], counts)]
        self.refuse_repeated(repeated)

    def refuse_repeated(self, members: np.ndarray) -> None:
        lines, first = np.unique(self.lines_of(members), return_index=True)
        for line, key in zip(lines.tolist(), self.keys_of(members[first]).to_pylist(), strict=True):
            self.faults.setdefault(line, f'the key "{key}" is repeated.')

    def _malformed(self, lines: np.ndarray) -> None:
        for line in np.unique(lines).tolist():
            self.faults[line] = why_malformed(self._lines[line].as_py())


def _find_marks(lines: pa.BinaryArray) -> tuple[np.ndarray, np.ndarray]:
    """The text, and the places of its marks: the punctuation, and a line end at -1.

    The only spaces left between tokens are single ones after marks, as many writers put them.
    """
    data = bytes_of(lines)
    outside = scanning.outside_strings(data)
    marks = np.append(True, scanning.punctuation(data) & outside)
    spaces = (data <= SPACE) & outside & ~marks[1:]
    if spaces.any() and (spaces & ~(marks[:-1] & (data == SPACE))).any():
        return _find_marks(scanning.compact(lines))
    return data, np.flatnonzero(marks).astype(np.int32) - 1


def _by_level(chosen: np.ndarray, depths: np.ndarray) -> np.ndarray:
    indices = np.flatnonzero(chosen)
    return indices[np.argsort(depths[indices], kind="stable")]


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`count` numbers from each start, one run after another."""
    numbers = np.repeat(starts - (np.cumsum(counts) - counts), counts)
    numbers += np.arange(len(numbers))
    return numbers


def repeats(codes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The indices of codes that occur earlier in their group. `counts` are the groups' sizes."""
    width = int(codes.max(initial=0)) + 1
    dtype = np.int32 if width * len(counts) < 1 << 31 else np.int64
    pairs = np.repeat(np.arange(len(counts), dtype=dtype) * width, counts) + codes
    ordered = np.sort(pairs)
    again = np.flatnonzero(ordered[1:] == ordered[:-1]) + 1
    return np.argsort(pairs, kind="stable")[again] if len(again) else again


def spread(values: pa.Array, present: np.ndarray) -> pa.Array:
    """The values at the places that are present, and NULL at the others."""
    return values.take(pa.array(np.cumsum(present) - 1, mask=~present))
