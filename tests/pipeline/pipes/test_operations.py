import asyncio
from datetime import date, datetime
from decimal import Decimal

import pyarrow.compute as pc
import pytest

from headrace import (
    Coerce,
    Discard,
    Each,
    Every,
    Fields,
    Flow,
    GroupBy,
    MemoryTap,
    NotSupportedError,
    Pipe,
    ProgrammingError,
    Rename,
    Retain,
    SubAssembly,
    Unique,
)
from headrace import operations as op
from tests.support.flows import ordered, results, rows

HEAD = Pipe("t")
PEOPLE = MemoryTap(
    "id int, name string, born string",
    [(1, "Ada Byron", "10/12/1815"), (2, "Alan M Turing", "23/06/1912"), (3, None, None)],
)


@op.function("shout string")
def shout(name):
    return name and name.upper()


@op.function("part string, n int")
def parts(name):
    for n, part in enumerate((name or "").split()):
        yield {"part": part, "n": n}


@op.function("twice bigint, odd boolean", batch=True)
def doubled(ids):
    return pc.multiply(ids, 2), pc.equal(pc.bit_wise_and(ids, 1), 1)


def each(*parts):
    return Each(HEAD, *parts)


def ids(*parts):
    return Retain(each(*parts), "id")


CASES = {
    each("id", op.Identity("n string")): [("1",), ("2",), ("3",)],
    each(op.Insert("a, b date", 7, "2020-01-02")): [(7, date(2020, 1, 2))] * 3,
    each(op.ExpressionFunction("x, y", "id * 1.5", "length(name)")): [
        (Decimal("1.5"), 9),
        (Decimal("3.0"), 13),
        (Decimal("4.5"), None),
    ],
    Each(each("born", op.FilterNull()), "born", op.RegexParser("d int, y", r"(\d+)/\d+/(\d+)")): [
        (10, "1815"),
        (23, "1912"),
    ],
    each("name", op.RegexReplace("n", r"(\w)\w* ?", "$1")): [(None,), ("AB",), ("AMT",)],
    each("name", op.RegexSplitter("a, b", " ")): [
        (None, None),
        ("Ada", "Byron"),
        ("Alan", "M Turing"),
    ],
    each("name", op.RegexSplitter("a, b, c", "r")): [
        (None, None, None),
        ("Ada By", "on", None),
        ("Alan M Tu", "ing", None),
    ],
    each("born", op.RegexSplitGenerator("n int", "/")): [(n,) for n in (10, 12, 1815, 23, 6, 1912)],
    each("name", op.RegexGenerator("c", "[A-Z]")): [(c,) for c in "ABAMT"],
    each("born", op.DateParser("dd/MM/yyyy")): [
        (None,),
        (datetime(1815, 12, 10),),
        (datetime(1912, 6, 23),),
    ],
    Each(each("born", op.DateParser("d date", "dd/MM/yyyy")), op.DateFormatter("MMM yy")): [
        (None,),
        ("Dec 15",),
        ("Jun 12",),
    ],
    ids(op.Where("name LIKE '%M%'")): [(2,)],
    ids(op.ExpressionFilter("name LIKE '%M%'")): [(1,), (3,)],
    ids("id, name", op.RegexFilter(r"^1\tAda")): [(1,)],
    ids("name", op.RegexFilter("Ada", remove_match=True)): [(2,), (3,)],
    ids(op.FilterNull()): [(1,), (2,)],
    ids("name, born", op.FilterNotNull()): [(3,)],
    ids(op.Sample(0)): [],
    ids(op.Sample(1)): [(1,), (2,), (3,)],
    Retain(Each(GroupBy(HEAD, "id", reverse=True), op.Limit(2)), 0): [(2,), (3,)],
    each("name", shout): [(None,), ("ADA BYRON",), ("ALAN M TURING",)],
    each("name", parts, "id, n"): [(1, 0), (1, 1), (2, 0), (2, 1), (2, 2)],
    each("id", doubled): [(2, True), (4, False), (6, True)],
    ids("name", op.keep_if(lambda name: name)): [(1,), (2,)],
    ids("name", op.remove_if(batch=True)(lambda s: pc.ends_with(s, "ron"))): [(2,), (3,)],
    Unique(each(op.ExpressionFunction("odd", "id % 2"))): [(0,), (1,)],
}


@pytest.mark.parametrize("with_trap", [False, True])
def test_each_operation(with_trap):
    sinks, traps = {tail: MemoryTap() for tail in CASES}, {"t": MemoryTap()} if with_trap else {}
    stats = Flow("all", {"t": PEOPLE}, sinks, traps).complete()
    for tail, expected in CASES.items():
        assert ordered(sinks[tail].rows()) == ordered(expected), tail.origin
    assert stats.read == {"t": 3}
    assert not any(stats.trapped.values())


def test_output_selectors_and_assemblies():
    expected = {
        each("name", shout): "shout string",
        each("name", shout, Fields.ALL): "id int, name string, born string, shout string",
        each("name", shout, Fields.SWAP): "id int, born string, shout string",
        each(1, shout, Fields.REPLACE): "id int, shout string, born string",
        each("NAME", shout, Fields.ARGS): "name string",
        each(-2, shout, ["shout", 0]): "shout string, id int",
        Each(GroupBy(HEAD, "id"), Fields.VALUES, op.Identity()): "name string, born string",
        Each(Every(GroupBy(HEAD, "id"), op.Count()), Fields.GROUP, op.Identity()): "id int",
        Rename(HEAD, "name, id", "id, name"): "name int, id string, born string",
        Discard(HEAD, "name"): "id int, born string",
        Coerce(HEAD, "id double"): "id double, name string, born string",
        Unique(HEAD, "name"): "id int, name string, born string",
    }
    found = [str(tap.fields) for tap in results(expected, t=PEOPLE)]
    assert found == list(expected.values())


def test_a_sub_assembly_may_have_several_tails():
    class Split(SubAssembly):
        def __init__(self, pipe):
            super().__init__(*(Each(pipe, op.Where(test)) for test in ("id < 2", "id >= 2")))

    low, high = results(Split(HEAD).tails, t=PEOPLE)
    assert (len(low.rows()), len(high.rows())) == (1, 2)
    with pytest.raises(ProgrammingError, match="several tails"):
        rows(Split(HEAD), t=PEOPLE)


def test_a_long_assembly_runs_and_an_endless_one_is_refused():
    pipes = [HEAD]
    for _ in range(5000):
        pipes.append(Each(pipes[-1], "id", op.Identity()))
    assert rows(pipes[400], t=PEOPLE) == ordered(row[:1] for row in PEOPLE.rows())
    for count in (1000, 5000):
        with pytest.raises(NotSupportedError, match="Too many pipes"):
            rows(pipes[count], t=PEOPLE)


def test_an_unknown_field_shows_both_lists_and_the_line():
    pipe = Retain(HEAD, "id, nmae")
    with pytest.raises(ProgrammingError) as raised:
        rows(Each(pipe, op.FilterNull()), t=PEOPLE)
    message = str(raised.value)
    assert 'Did you mean "name"?\nWanted: id, nmae\nAvailable: id, name, born' in message
    assert f"{__file__}, line " in message
    assert message.endswith('pipe = Retain(HEAD, "id, nmae")')


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: each("name", op.Identity(), Fields.ALL), 'Two outgoing fields are named "name"'),
        (lambda: each("name", parts, Fields.REPLACE), "one result for each argument"),
        (lambda: each(shout), r"shout cannot take \(id, name, born\)"),
        (lambda: each(op.RegexSplitGenerator("w")), "takes one argument"),
        (lambda: each("name", op.RegexParser("a", "(.)(.)")), "2 values, but declares 1"),
        (lambda: each(Fields.GROUP, op.Identity()), "only right after a grouping"),
        (lambda: each(7, op.Identity()), "no field at position 7"),
        (lambda: each("id", op.Where("name = 'x'")), '"name"'),
        (lambda: each(op.Count()), "aggregators, buffers and .* in Every"),
        (lambda: each("name", str.upper), "decorator"),
        (lambda: each(op.FilterNull(), "id"), "no output selector"),
        (lambda: Every(HEAD, op.Count()), "follows a GroupBy"),
        (lambda: op.function("word"), "need types"),
        (lambda: op.RegexFilter("("), "regular expression"),
        (lambda: op.remove_if(lambda n: (yield n > 1)), "must return its verdict"),
        (lambda: op.keep_if(asyncio.sleep), "is async"),
        (lambda: op.RegexReplace("s", "x", None), "replacement is given as text"),
        (lambda: op.ExpressionFunction("a, b", ["1", "2"]), "given as text"),
        (lambda: op.Where(len), "given as text"),
        (lambda: op.RegexParser("a", "(.)", 1), "list of numbers"),
        (lambda: GroupBy(each(op.ExpressionFunction("m", "map(1, 2)"))), '"m" is MAP.* no order'),
        (lambda: Pipe("other"), 'Unknown source "other"'),
    ],
)
def test_mistakes_are_refused_before_any_work(build, message):
    with pytest.raises(ProgrammingError, match=message):
        rows(build(), t=PEOPLE)
