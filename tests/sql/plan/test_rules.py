# ruff: noqa: E501 (a query reads best on one line)
import pyarrow as pa
import pytest

from headrace.core.errors import DataError
from headrace.core.fields import Fields
from headrace.core.settings import Settings
from headrace.schemes.json import Json
from headrace.schemes.scheme import Estimate
from headrace.sql.binding import bind
from headrace.sql.expressions import TRUE
from headrace.sql.plan.estimates import Estimates, KeyFilter
from headrace.sql.plan.nodes import (
    Aggregate,
    Collection,
    Filter,
    Join,
    JoinKind,
    Project,
    Scan,
    Shared,
    walk,
)
from headrace.sql.plan.rewriting import fresh
from headrace.sql.plan.rules import optimize
from headrace.taps.hfs import Hfs
from headrace.taps.partition_tap import PartitionTap
from support.queries import SPREAD, TableTap, run


class Described(TableTap):
    """No rows, but the statistics of a table whose integers run from 1 to the given ends."""

    def __init__(self, fields, rows, **ends):
        super().__init__(pa.table({}), fields)
        self._estimate = Estimate(rows, rows * 10, {}, {k: (1, end) for k, end in ends.items()})

    def estimate(self, request):
        return self._estimate


TABLES = {
    "sales": Described("item int, shop bigint, day int, qty int", 10**8, item=10**5, shop=100, day=1000, qty=50),
    "items": Described("id int, brand int, name string", 10**5, id=10**5, brand=1000),
    "shops": Described("id int, region int", 100, id=100, region=5),
    "stock": Described("item int, shop bigint, held int", 10**6, item=10**5, shop=100),
    "logs": Described("id int, e struct<a:int,b:struct<c:int,d:int>,z:string>", 1000),
    "stream": Collection(Fields("id int")),
}  # fmt: skip


def planned(query, **tables):
    plan = bind(query, lambda name: (TABLES | tables)[name[-1]])
    (optimized,) = optimize([plan], Estimates(Settings()))
    assert optimized.output == plan.output
    return optimized


def nodes(plan, kind):
    return [node for node in walk(plan) if isinstance(node, kind)]


def hints(query):
    return {scan.name: str(scan.hint) for scan in nodes(planned(query), Scan) if scan.hint}


def names_below(plan):
    return sorted(scan.name for scan in nodes(plan, Scan))


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("FROM sales WHERE NOT (qty > 1 + 2 OR 5 <> day)", {"sales": "qty <= 3 AND day = 5"}),
        ("FROM sales WHERE qty + 1 > 3 OR day = 1", {}),
        ("FROM items WHERE name LIKE 'ab%c'", {"items": "name >= 'ab' AND name < 'ac'"}),
        ("FROM items WHERE name NOT LIKE 'ab%'", {}),
        ("FROM logs WHERE e.b.c IN (1, NULL)", {"logs": "e.b.c IN (1)"}),
        ("FROM sales JOIN shops ON shop = id WHERE id = 7", {"sales": "shop = 7", "shops": "id = 7"}),
        ("FROM sales JOIN (SELECT id FROM items WHERE id < 9) i ON item = id", {"sales": "item < 9", "items": "id < 9"}),
        ("FROM sales LEFT JOIN items ON item = id AND item = 1 AND qty = 2", {}),
        ("FROM sales FULL JOIN items ON item = id WHERE brand IS NULL", {}),
        ("FROM sales LEFT JOIN items ON item = id WHERE brand = 1", {"items": "brand = 1"}),
        (
            "FROM sales, items WHERE (item = id AND qty = 1 AND brand = 2) OR (item = id AND qty = 3 AND brand = 4)",
            {"sales": "(qty = 1 OR qty = 3)", "items": "(brand = 2 OR brand = 4)"},
        ),
        ("FROM (SELECT day, sum(qty) q FROM sales GROUP BY day) s WHERE day = 1 AND q = 2", {"sales": "day = 1"}),
        ("FROM (SELECT *, rank() OVER (PARTITION BY day ORDER BY qty) FROM sales) s WHERE day = 1 AND qty = 2", {"sales": "day = 1"}),
        ("FROM (SELECT * FROM sales LIMIT 5) s WHERE day = 1", {}),
    ],
)  # fmt: skip
def test_filters_reach_the_scans_that_they_may(query, expected):
    assert hints(f"SELECT * {query}") == expected


def test_a_named_query_is_computed_once_for_the_rows_that_any_use_wants():
    named = "WITH s AS (SELECT day, qty FROM sales) SELECT 1 FROM s a"
    twice = f"{named} JOIN s b ON a.qty = b.qty WHERE a.day = 1"
    assert names_below(planned(twice)) == ["sales"]
    assert hints(twice) == {}
    assert hints(f"{twice} AND b.day = 2") == {"sales": "(day = 1 OR day = 2)"}
    assert nodes(planned(named), Shared) == []


def test_several_roots_keep_their_shared_input():
    source = bind("SELECT * FROM sales", lambda name: TABLES["sales"])
    uses = [Shared(source, tuple(map(fresh, source.output))) for _ in range(2)]
    roots = [Project(use, ((use.columns[at], use.columns[at]),)) for at, use in enumerate(uses)]
    first, second = optimize(roots, Estimates(Settings()))
    assert nodes(first, Scan) == nodes(second, Scan)
    assert [column.name for column in nodes(first, Scan)[0].columns] == ["item", "shop"]


def test_only_the_fields_that_are_used_are_read():
    query = "WITH l AS (SELECT e AS x FROM logs) SELECT a.x.b.c FROM l a, l b WHERE b.x.a = 1"
    (scan,) = nodes(planned(query), Scan)
    assert [(c.name, str(c.type)) for c in scan.columns] == [("e", "struct<a:int,b:struct<c:int>>")]
    logs = pa.table({"e": [{"z": "-", "a": 1, "b": {"d": 0, "c": 5}}]})
    assert run(query, logs=logs) == [(5,)]


def test_a_branch_that_a_filter_rules_out_is_not_read():
    union = "SELECT 'i' AS kind, id FROM items UNION ALL SELECT 's', id FROM shops"
    assert names_below(planned(f"SELECT id FROM ({union}) u WHERE kind = 's'")) == ["shops"]


@pytest.mark.parametrize(("test", "first"), [("brand = 1", "items"), ("region = 1", "shops")])
def test_the_most_selective_join_comes_first_and_none_is_a_cross_product(test, first):
    query = f"SELECT qty FROM items i, shops s, sales WHERE item = i.id AND shop = s.id AND {test}"
    joins = nodes(planned(query), Join)
    assert names_below(joins[-1]) == sorted([first, "sales"])
    assert TRUE not in [join.condition for join in joins]


def test_in_and_not_exists_become_semi_and_anti_joins():
    plan = planned(
        "SELECT 1 FROM items WHERE id IN (SELECT id FROM logs)"
        " AND NOT EXISTS (SELECT 1 FROM shops WHERE region = brand)"
    )
    assert {join.kind for join in nodes(plan, Join)} == {JoinKind.SEMI, JoinKind.ANTI}
    assert nodes(plan, Shared) == []


def test_a_selective_outer_query_reduces_what_its_subquery_aggregates():
    plan = planned(
        "SELECT sum(qty) FROM sales, items WHERE item = id AND brand = 1"
        " AND qty < (SELECT 0.2 * avg(qty) FROM sales WHERE item = id)"
    )
    (grouped,) = (node for node in nodes(plan, Aggregate) if node.keys)
    (reduction,) = nodes(grouped, KeyFilter)
    assert names_below(reduction.right) == ["items"]


def test_distinct_aggregates_are_computed_over_groups():
    plan = planned("SELECT count(DISTINCT item), sum(DISTINCT qty), avg(day) FROM sales")
    total, groups = nodes(plan, Aggregate)
    assert groups.keys
    assert not any(call.distinct for _, call in total.calls + groups.calls)


MIXED = {
    "t": pa.table({"id": [1, 2], "kind": ["number", "word"], "s": ["7", "x"]}),
    "good": pa.table({"id": [1]}),
    "u": pa.table({"n": [7]}),
}


@pytest.mark.parametrize("settings", [Settings(), SPREAD])
@pytest.mark.parametrize(
    "query",
    [
        "FROM t WHERE kind = 'number' AND s::int = 7",
        "FROM (SELECT s::int AS n FROM t WHERE kind LIKE '%umb%') q WHERE n = 7",
        "FROM t JOIN good USING (id) WHERE s::int = 7",
        "FROM t WHERE id IN (SELECT id FROM good) AND s::int = 7",
        "FROM good g WHERE EXISTS (SELECT 1 FROM t WHERE t.id = g.id AND s::int = 7)",
        "FROM good g WHERE 7 = (SELECT max(s::int) FROM t WHERE t.id = g.id)",
        "FROM good g WHERE 7 IN (SELECT s::int FROM t WHERE t.id = g.id)",
        "FROM u, t, good WHERE t.id = good.id AND s::int = n",
        "FROM (SELECT s FROM t GROUP BY s HAVING min(id) = 1) q WHERE s::int = 7",
    ],
)
def test_a_cast_stays_behind_its_guard(query, settings):
    assert run(f"SELECT count(*) {query}", settings, **MIXED) == [(1,)]


@pytest.mark.parametrize("tables", ["sales JOIN items", "items JOIN sales"])
def test_a_condition_that_can_fail_also_thins_the_inputs_of_a_join(tables):
    plan = planned(f"SELECT 1 FROM {tables} ON item = id WHERE qty * 2 > 9 AND brand + 1 < 5")
    (join,) = nodes(plan, Join)
    assert all(nodes(side, Filter) for side in join.inputs)


@pytest.mark.parametrize("settings", [Settings(), SPREAD])
def test_an_overflow_is_an_error_only_in_a_row_that_the_join_keeps(settings):
    t = pa.table({"id": [1, 1, 1, 2], "n": [1, -1, None, 2**62]})
    query = "SELECT n FROM t JOIN good ON t.id = good.id + {} WHERE n + n > 0"
    assert run(query.format(0), settings, t=t, good=MIXED["good"]) == [(1,)]
    with pytest.raises(DataError, match="Overflow"):
        run(query.format(1), settings, t=t, good=MIXED["good"])


def test_a_failing_constant_waits_for_a_row():
    assert run("SELECT if(id > 5, 2147483647 + 1, 0) FROM good", **MIXED) == [(0,)]
    with pytest.raises(DataError):
        run("SELECT 2147483647 + 1 FROM good", **MIXED)


def test_a_random_value_is_drawn_once():
    numbers = pa.table({"n": range(200)})
    rows = run("SELECT r, r FROM (SELECT rand() AS r FROM t) q WHERE r < 0.5", t=numbers)
    assert rows
    assert all(first == second < 0.5 for first, second in rows)


@pytest.mark.parametrize(
    "rest",
    [
        "WHERE substr(day, 1, 7) = '2024-01'",
        "JOIN good USING (id) WHERE month(day) = 1",
        "WHERE day LIKE '%-01-%'",
    ],
)
def test_partitions_are_pruned_through_functions(tmp_path, rest):
    for day, text in {"2024-01-31": '{"id": 1}', "2024-02-01": "damaged"}.items():
        (tmp_path / f"day={day}").mkdir()
        (tmp_path / f"day={day}" / "part.json").write_text(text)
    days = PartitionTap(Hfs(Json("id bigint"), str(tmp_path)), "day string")
    assert run(f"SELECT id, day FROM days {rest}", days=days, **MIXED) == [(1, "2024-01-31")]


@pytest.mark.parametrize(
    ("query", "rows"),
    [
        ("SELECT * FROM sales WHERE day BETWEEN 101 AND 200", 10**7),
        ("SELECT * FROM sales WHERE qty IN (1, 2) AND shop = 3", 40_000),
        ("SELECT * FROM sales JOIN items ON item = id WHERE brand = 1", 10**5),
        ("SELECT * FROM sales JOIN stock USING (item, shop)", 10**8),
        ("SELECT shop, day FROM sales GROUP BY shop, day", 10**5),
        ("SELECT * FROM items LEFT JOIN shops ON brand = shops.id", 10**5),
    ],
)
def test_estimates_follow_the_statistics(query, rows):
    assert Estimates(Settings()).rows(planned(query)) == pytest.approx(rows, rel=0.05)


def test_a_collection_counts_as_big_even_when_filtered():
    plan = planned("SELECT * FROM stream WHERE id = 1")
    assert nodes(plan, Filter)
    assert Estimates(Settings()).bytes(plan) > Settings().broadcast_bytes
