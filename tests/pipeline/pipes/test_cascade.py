import os
import time

import pytest

from headrace import (
    Cascade,
    Coerce,
    DataError,
    Each,
    Flow,
    Hfs,
    Json,
    MemoryTap,
    Merge,
    Pipe,
    ProgrammingError,
    SinkMode,
    Unique,
)
from headrace import operations as op
from tests.support.flows import SPREAD

T = Pipe("t")


@pytest.fixture
def copy(tmp_path):
    (tmp_path / "a").mkdir()
    for name in "12":
        (tmp_path / f"a/{name}.json").write_text(f'{{"s": "x{name}"}}\n')

    def flow(source, sink, pipe=T):
        taps = (Hfs(Json(), tmp_path / name, SinkMode.REPLACE) for name in (source, sink))
        return Flow(sink, {"t": next(taps)}, {pipe: next(taps)})

    return flow


def test_flows_run_in_order_and_again_only_after_a_change(copy, tmp_path):
    cascade = Cascade(copy("b/*.json", "c"), copy("a", "b"))
    assert list(cascade.complete().completed) == ["b", "c"]
    assert cascade.complete().skipped == ["b", "c"]
    assert list(cascade.complete(force=True).completed) == ["b", "c"]

    (tmp_path / "a/2.json").unlink()
    assert cascade.complete().completed["c"].written == {"t": 1}

    (moved := tmp_path / "a/old.json").write_text('{"s": "old"}\n')
    os.utime(moved, (0, 0))
    assert cascade.complete().completed["c"].written == {"t": 2}


def test_a_rerun_resumes_at_the_flow_that_failed(copy, tmp_path):
    with pytest.raises(DataError, match=r"Flow\('c'\) failed"):
        Cascade(copy("a", "b"), copy("b", "c", Coerce(T, "s int")), copy("c", "d")).complete()
    assert not (tmp_path / "d").exists()
    stats = Cascade(copy("a", "b"), copy("b", "c"), copy("c", "d")).complete()
    assert (stats.skipped, list(stats.completed)) == (["b"], ["c", "d"])


def test_a_flow_that_left_a_sink_empty_does_not_append_again(copy, tmp_path):
    log, odd = Hfs(Json(), tmp_path / "log", SinkMode.UPDATE), Hfs(Json(), tmp_path / "odd")
    sinks = {T: log, Each(T, op.Where("s = 'odd'")): odd}
    cascade = Cascade(Flow("f", {"t": Hfs(Json(), tmp_path / "a")}, sinks))
    cascade.complete()
    assert (cascade.complete().skipped, len(log.read())) == (["f"], 2)


def test_a_sink_whose_files_were_removed_is_written_again(copy, tmp_path):
    (cascade := Cascade(copy("a", "b"))).complete()
    for file in (tmp_path / "b").glob("part-*"):
        file.unlink()
    assert list(cascade.complete().completed) == ["b"]


def test_a_sink_that_lost_one_of_its_files_is_written_again(copy, tmp_path):
    cascade = Cascade(copy("a", "b", Merge(T, Unique(T))))
    cascade.complete(SPREAD)
    first, _, *_ = (tmp_path / "b").glob("part-*")
    first.unlink()
    assert list(cascade.complete().completed) == ["b"]
    assert len(Hfs(Json(), tmp_path / "b").read()) == 4


def test_a_sink_that_others_add_to_is_not_added_to_again(copy, tmp_path):
    log = Hfs(Json(), tmp_path / "log", SinkMode.UPDATE)
    (cascade := Cascade(Flow("f", {"t": Hfs(Json(), tmp_path / "a")}, {T: log}))).complete()
    (tmp_path / "log/other.json").write_text('{"s": "other"}\n')
    assert (cascade.complete().skipped, len(log.read())) == (["f"], 3)


def test_independent_flows_run_together(copy, tmp_path):
    def meeting(own, other):
        @op.keep_if
        def meet(s):
            (tmp_path / own).touch()
            deadline = time.monotonic() + 60
            while not (tmp_path / other).exists() and time.monotonic() < deadline:
                time.sleep(0.01)
            return (tmp_path / other).exists()

        return Each(T, meet)

    stats = Cascade(copy("a", "b", meeting("x", "y")), copy("a", "c", meeting("y", "x"))).complete()
    assert [each.written for each in stats.completed.values()] == [{"t": 2}] * 2


def test_memory_taps_link_flows():
    first, between, last = MemoryTap("n int", [(1,)]), MemoryTap(), MemoryTap()
    cascade = Cascade(Flow("2", {"t": between}, {T: last}), Flow("1", {"t": first}, {T: between}))
    cascade.complete()
    assert (last.rows(), cascade.complete().skipped) == ([(1,)], ["1", "2"])


def test_cycles_and_shared_sinks_are_refused(copy):
    with pytest.raises(ProgrammingError, match=r"cycle: \w -> \w -> \w -> \w"):
        Cascade(copy("a", "b"), copy("b", "c"), copy("c", "a"))
    with pytest.raises(ProgrammingError, match="both write"):
        Cascade(copy("a", "b"), copy("a", "b/inner"))
    assert len(Cascade(copy("ab", "b"), copy("b", "a")).flows) == 2
