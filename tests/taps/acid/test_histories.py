"""Random histories, written out as Hive would write them, against a dict that replays them."""

import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from headrace import Fields, OrcFile
from headrace.core.predicates import Compare
from support.acid import BUCKET_0, DELETE, INSERT, ROW, UPDATE, scan, write_events, write_orc

FIELDS = Fields(OrcFile.ROW__ID, "id int, v string")
NOTHING_OPEN = 2**63 - 1


@dataclass(frozen=True)
class Event:
    operation: int
    key: tuple
    write: int
    statement: int
    row: tuple | None


def replay(events, valid):
    """The model: each valid event, in the order in which they happened."""
    rows = {}
    for event in events:
        if event.write in valid and event.operation == DELETE:
            rows.pop(event.key, None)
        elif event.write in valid:
            rows[event.key] = event
    return rows


class History:
    def __init__(self, root, hive, stripe_rows):
        self.root, self.hive, self.stripe_rows = root, hive, stripe_rows
        self.splits_updates = hive != "1"
        self.events, self.committed, self.aborted, self.open = [], {0}, set(), set()
        self.last = self.based = 0
        if hive != "3":
            (root / "_orc_acid_version").touch()

    def add_originals(self, files):
        row_ids = defaultdict(int)
        for copy, (bucket, numbers) in enumerate(files):
            rows = [(number, "original") for number in numbers]
            write_orc(self.root / f"{bucket:06}_0_copy_{copy}", ROW, rows, self.stripe_rows)
            for row in rows:
                key = (0, self.stored(bucket, 0), row_ids[bucket])
                self.events.append(Event(INSERT, key, 0, 0, row))
                row_ids[bucket] += 1

    def transaction(self, outcome, statements):
        write = self.last = self.last + 1
        row_ids = defaultdict(int)
        for statement, (kind, bucket, numbers) in enumerate(statements):
            live = sorted(replay(self.events, self.committed | {write}))
            chosen = sorted({live[n % len(live)] for n in numbers}) if live else []
            events = []
            for n, key in enumerate([None] * len(numbers) if kind == "insert" else chosen):
                row = (numbers[n], f"{write}.{statement}")
                if kind == "update" and not self.splits_updates:
                    events.append(Event(UPDATE, key, write, statement, row))
                    continue
                if kind != "insert":
                    events.append(Event(DELETE, key, write, statement, None))
                if kind != "delete":
                    stored = self.stored(bucket, statement)
                    new_key = (write, stored, row_ids[stored])
                    events.append(Event(INSERT, new_key, write, statement, row))
                    row_ids[stored] += 1
            self.events += events
            self.write_deltas(f"{write:07}_{write:07}_{statement:04}", events)
        getattr(self, outcome).add(write)

    def compact(self, major):
        """The compactor stops below the first open write, and nothing is cleaned up."""
        last = min(self.open, default=self.last + 1) - 1
        if last <= self.based:
            return
        valid = {write for write in self.committed if write <= last}
        suffix = f"_v{len(self.events):07}" if self.hive == "3" else ""
        if major:
            self.write_folder(f"base_{last:07}{suffix}", replay(self.events, valid).values())
            self.based = last
        else:
            events = [
                each for each in self.events if each.write in valid and each.write > self.based
            ]
            self.write_deltas(f"{self.based + 1:07}_{last:07}{suffix}", events)

    def stored(self, bucket, statement):
        return BUCKET_0 + (bucket << 16) + statement if self.hive == "3" else bucket

    def write_deltas(self, name, events):
        apart = [each for each in events if self.splits_updates and each.operation == DELETE]
        if apart:
            self.write_folder(f"delete_delta_{name}", apart)
        if rest := [each for each in events if each not in apart]:
            self.write_folder(f"delta_{name}", rest)

    def write_folder(self, name, events):
        (self.root / name).mkdir(exist_ok=True)
        if self.hive == "3":
            (self.root / name / "_orc_acid_version").touch()
        buckets = defaultdict(list)
        for each in sorted(events, key=lambda e: (e.key, -e.write, -e.statement)):
            bucket = each.key[1] >> 16 & 0xFFF if self.hive == "3" else each.key[1]
            buckets[bucket].append((each.operation, *each.key, each.write, each.row))
        for bucket, rows in buckets.items():
            write_events(self.root / name / f"bucket_{bucket:05}", rows, ROW, self.stripe_rows)

    def snapshot(self, high):
        open_ids, aborted = (",".join(map(str, sorted(ids))) for ids in (self.open, self.aborted))
        return f"db.t:{high}:{min(self.open, default=NOTHING_OPEN)}:{open_ids}:{aborted}"


BUCKETS = st.integers(0, 1)
NUMBERS = st.lists(st.integers(0, 9), min_size=1, max_size=6)
STATEMENT = st.tuples(st.sampled_from(["insert", "update", "delete"]), BUCKETS, NUMBERS)
STEP = st.tuples(
    st.sampled_from(["committed"] * 4 + ["aborted", "open"]),
    st.lists(STATEMENT, min_size=1, max_size=3),
    st.sampled_from([None, None, None, "minor", "major"]),
)


@settings(max_examples=120)
@given(
    hive=st.sampled_from(["1", "2.3", "3"]),
    originals=st.lists(st.tuples(BUCKETS, NUMBERS), max_size=3),
    steps=st.lists(STEP, min_size=2, max_size=7),
    stripe_rows=st.sampled_from([2, 100]),
    split_bytes=st.sampled_from([200, 10**6]),
    data=st.data(),
)
def test_the_merge_gives_what_replaying_the_history_gives(
    hive, originals, steps, stripe_rows, split_bytes, data
):
    with tempfile.TemporaryDirectory() as folder:
        history = History(Path(folder), hive, stripe_rows)
        history.add_originals(originals)
        history.transaction("committed", [("insert", 0, [1, 2, 3, 4, 5])])
        for outcome, statements, compaction in steps:
            history.transaction(outcome, statements)
            if compaction:
                history.compact(major=compaction == "major")
        high = history.last - data.draw(st.integers(0, history.last - history.based))
        live = replay(history.events, {write for write in history.committed if write <= high})
        names = ("writeid", "bucketid", "rowid")
        rows = [(dict(zip(names, key, strict=True)), *event.row) for key, event in live.items()]
        options = {"snapshot": history.snapshot(high), "split_bytes": split_bytes}

        assert scan(folder, FIELDS, **options) == sorted(rows, key=repr)
        assert len(scan(folder, Fields(), **options)) == len(rows)
        number = data.draw(st.integers(0, 9))
        hinted = scan(folder, "id int, v string", hint=Compare(("id",), "=", number), **options)
        assert {*hinted} <= {row[1:] for row in rows}
        assert [row for row in hinted if row[0] == number] == sorted(
            (row[1:] for row in rows if row[1] == number), key=repr
        )
