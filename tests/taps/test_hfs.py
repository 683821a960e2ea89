from collections import Counter

import pytest

from headrace import Csv, DataError, Hfs, Json, OperationalError, ProgrammingError, TextLine
from headrace.core.settings import Settings
from headrace.schemes.scheme import Request
from headrace.taps.folders import SAMPLED_ENTRIES
from support.stores import MemoryStore
from support.targets import LINE, STORAGE, lines_tap, put_all, read_lines, stored_names

TREE = ["a.txt", "b.log", "d1/a.txt", "d1/e/a.txt", "d2/b.log", "x[1]/a.txt", "x1/a.txt"]
HIDDEN = ["_SUCCESS", ".a.txt.crc", "_tmp/a.txt", "d1/.staging/a.txt", "d1/_a.txt"]


@pytest.mark.parametrize(
    ("path", "wanted"),
    [
        ("", TREE),
        ("a.txt", ["a.txt"]),
        ("d1/_a.txt", ["d1/_a.txt"]),
        ("d1/", ["d1/a.txt", "d1/e/a.txt"]),
        ("*.txt", ["a.txt"]),
        ("d?", ["d1/a.txt", "d1/e/a.txt", "d2/b.log"]),
        ("d*/*.txt", ["d1/a.txt"]),
        ("**/*.log", ["b.log", "d2/b.log"]),
        ("d1/**", ["d1/a.txt", "d1/e/a.txt"]),
        ("x[1]", ["x[1]/a.txt"]),
        ("x[1]/*.txt", ["x[1]/a.txt"]),
        ("x[12]", ["x1/a.txt"]),
    ],
)
def test_a_path_is_a_file_a_folder_or_else_a_glob(new_root, path, wanted):
    root = new_root()
    put_all(root, {name: name for name in TREE + HIDDEN})
    assert sorted(lines_tap(f"{root}/{path}").read()["line"].to_pylist()) == sorted(wanted)


@pytest.mark.parametrize(("path", "words"), [("no", "does not exist"), ("*.csv", "matches no")])
def test_a_path_that_matches_nothing_is_an_error(new_root, path, words):
    root = new_root()
    put_all(root, {"a.txt": "a", "_b.csv": "b"})
    with pytest.raises(ProgrammingError, match=words):
        lines_tap(f"{root}/{path}").resolved()


def test_a_folder_with_no_data_is_an_empty_table(new_root):
    STORAGE.make_folder(root := new_root())
    table = Hfs(Json("a int"), root).read()
    assert (table.num_rows, table.column_names) == (0, ["a"])
    assert lines_tap(root).read().schema == LINE.to_arrow()
    with pytest.raises(ProgrammingError, match="holds no data"):
        Hfs(Csv(), root).read()


def test_splits_tile_the_files_and_count_each_once(new_root):
    root, lines = new_root(), [str(number) for number in range(200)]
    put_all(root, {"a.txt": "\n".join(lines[:150]), "b.txt": "\n".join(lines[150:]), "c.txt": ""})
    request, counts = Request(LINE, settings=Settings(split_bytes=64)), Counter()
    splits = list(lines_tap(root).resolved().splits(request))
    batches = [batch for split in splits for batch in split.read(request, counts)]
    assert [line for batch in batches for line in batch["line"].to_pylist()] == lines
    assert max(split.size for split in splits) <= 64
    assert counts["files_read"] == 2


def test_a_file_that_grows_while_it_is_read_is_an_error(tmp_path):
    (tmp_path / "a.txt").write_text("a\n")
    (split,) = lines_tap(tmp_path).resolved().splits(Request(LINE))
    batches = split.read(Request(LINE), Counter())
    next(batches)
    with (tmp_path / "a.txt").open("a") as stream:
        stream.write("b\n")
    with pytest.raises(OperationalError, match="changed"):
        list(batches)


def test_building_lists_a_bounded_part_of_a_huge_folder():
    root = "memory://bucket/huge"
    put_all(root, {f"{number}.txt": "x" for number in range(3 * SAMPLED_ENTRIES)})
    MemoryStore.listed = 0
    tap = lines_tap(root).resolved()
    assert MemoryStore.listed < SAMPLED_ENTRIES + 10
    assert tap.estimate(Request(LINE)) is None


def test_an_estimate_covers_the_files_that_it_did_not_open(tmp_path):
    put_all(str(tmp_path), {f"{number}.txt": "123456789\n" * 10 for number in range(20)})
    estimate = lines_tap(tmp_path).resolved().estimate(Request(LINE))
    assert (estimate.rows, estimate.stored_bytes) == pytest.approx((200, 2000), rel=0.2)


def test_mistaken_arguments():
    with pytest.raises(ProgrammingError, match="scheme, then a path"):
        Hfs("data", TextLine())
    with pytest.raises(ProgrammingError, match="REPLACE"):
        Hfs(TextLine(), "data", "overwrite")


def test_read_saves_rejects_in_a_new_folder_each_time(new_root):
    source, bad = new_root(), new_root()
    put_all(source, {"x/a.json": '{"a":1}\noops\n', "y/a.json": 'again\n{"a":2}\n'})
    tap = Hfs(Json("a int", bad_records_action="redirect", bad_record_path=bad), source)
    assert tap.read()["a"].to_pylist() == tap.read()["a"].to_pylist() == [1, 2]
    assert sorted(read_lines(bad)) == ["again", "again", "oops", "oops"]
    assert sum(name.endswith("/") for name in stored_names(bad)) == 2


def test_read_gives_the_verdict_and_keeps_only_the_log_if_it_fails(new_root):
    source, bad = new_root(), new_root()
    put_all(source, {"a.json": "oops\n"})
    options = {"bad_records_action": "redirect", "bad_records_logger_enable": True}
    with pytest.raises(DataError, match="Every record is bad"):
        Hfs(Json("a int", bad_record_path=bad, **options), source).read()
    (entry,) = read_lines(bad)
    assert entry.startswith(f"{source}/a.json\tline 1\t")
    assert entry.endswith("\toops")
