"""Random tables, and random queries over them that mean the same to headrace and to DuckDB."""

from decimal import Decimal
from itertools import count

import pyarrow as pa

_VALUES = {
    pa.int16(): [-2, -1, 0, 1, 2],
    pa.int32(): [-2, -1, 0, 1, 2, 3],
    pa.int64(): [-2, -1, 0, 1, 2, 5_000_000_000],
    pa.float64(): [-1.0, -0.0, 0.0, 1.0, 1.5, float("nan")],
    pa.decimal128(5, 2): [Decimal(text) for text in ("-1.00", "0.00", "1.00", "1.50", "2.00")],
    pa.string(): ["", "a", "ab", "b", "é"],
}
_NUMBER_TYPES = list(_VALUES)[:-1]
_COMPARISONS = ["=", "=", "<>", "<", "<=", ">", ">="]
NUMBER, TEXT = "number", "text"
_KINDS = {"a": NUMBER, "b": NUMBER, "c": NUMBER, "s": TEXT}


def random_tables(random):
    def table():
        rows = random.choice([0, 1, 5, 7, 9, 9, 12, 12, 15, 15])
        types = [*random.choices(_NUMBER_TYPES, [1, 4, 2, 1, 1], k=3), pa.string()]
        nulls = [[None] * random.choice([0, 1, 2]) for _ in types]
        columns = [
            pa.array(random.choices(_VALUES[each] + some, k=rows), each)
            for each, some in zip(types, nulls, strict=True)
        ]
        return pa.table(columns, names=list(_KINDS))

    return {name: table() for name in ("t", "u", "v")}


class QueryMaker:
    """Every relation has the columns a, b, c and s. A scope is the aliases that are in reach."""

    def __init__(self, random):
        self._random, self._numbers, self._tables = random, count(), ["t", "u", "v"]

    def statement(self):
        """The text, and whether its rows have an order."""
        named = ""
        if self._chance(0.25):
            named = f"WITH w AS ({self._query(1, [])}) "
            self._tables += ["w", "w"]
        query, ordered = self._query(self._one(1, 1, 2), []), self._chance(0.2)
        if ordered:
            query = f"SELECT * FROM ({query}) q {self._total_order(_KINDS)}"
        return named + query, ordered

    def _chance(self, share):
        return self._random.random() < share

    def _one(self, *choices):
        chosen = self._random.choice(choices)
        return chosen() if callable(chosen) else chosen

    def _total_order(self, keys):
        orders = (
            f"{k} {self._one('ASC', 'DESC')} NULLS {self._one('FIRST', 'LAST')}" for k in keys
        )
        return f"ORDER BY {', '.join(orders)}"

    def _query(self, depth, outer):
        if depth and self._chance(0.15):
            word = self._one(
                "UNION", "UNION ALL", "INTERSECT", "EXCEPT", "INTERSECT ALL", "EXCEPT ALL"
            )
            return f"({self._query(depth - 1, outer)}) {word} ({self._query(depth - 1, outer)})"
        body, own = self._from_where(depth, outer)
        if self._chance(0.3):
            return self._grouped(depth, body, own, outer)
        values = [
            self._value(kind, depth if self._chance(0.3) else 0, own, outer)
            for kind in _KINDS.values()
        ]
        if self._chance(0.15):
            values[0] = self._window(own)
        query = f"SELECT {self._one('', '', '', 'DISTINCT')} {self._items(values)} {body}"
        if self._chance(0.1):
            limit, offset = self._one(0, 1, 3, 3, 5), self._one(0, 0, 1)
            query += f" {self._total_order('1234')} LIMIT {limit} OFFSET {offset}"
        return query

    def _items(self, values):
        return ", ".join(f"{value} AS {name}" for value, name in zip(values, _KINDS, strict=True))

    def _grouped(self, depth, body, own, outer):
        number, text = self._column(NUMBER, own), self._column(TEXT, own)
        values = [number, self._aggregate(own), self._aggregate(own), text]
        keys = self._one("{}, {}", "{}, {}", "ROLLUP ({}, {})", "CUBE ({}, {})", "")
        if not keys or (outer and "(" in keys):
            values[0], values[3], keys = self._aggregate(own), f"max({text})", ""
        elif "(" in keys and self._chance(0.5):
            values[1] = f"grouping({number}, {text})"
        grouping = keys and f"GROUP BY {keys.format(number, text)}"
        query = f"SELECT {self._items(values)} {body} {grouping}"
        if self._chance(0.3):
            bound = self._scalar(depth - 1, outer) if depth and self._chance(0.3) else 1
            query += f" HAVING {self._aggregate(own)} {self._one(*_COMPARISONS)} {bound}"
        return query

    def _aggregate(self, own):
        name, distinct = self._one("count", "sum", "min", "max"), self._one("", "", "DISTINCT ")
        called = self._one("count(*)", *[f"{name}({distinct}{self._column(NUMBER, own)})"] * 3)
        return f"{called} FILTER (WHERE {self._test(0, own, [])})" if self._chance(0.1) else called

    def _window(self, own):
        function = self._one(
            "rank()", "dense_rank()", "count(*)", f"sum({self._column(NUMBER, own)})"
        )
        partition = self._one("", f"PARTITION BY {self._column(self._one(NUMBER, TEXT), own)}")
        return f"{function} OVER ({partition} {self._total_order([self._column(NUMBER, own)])})"

    def _from_where(self, depth, outer):
        text, alias = self._relation(depth, outer)
        own, tests = [alias], []
        for _ in range(
            self._one(0, 0, 0, 1, 1, 2, 3) if depth or not outer else self._one(0, 0, 1)
        ):
            right, alias = self._relation(depth, outer)
            kind = self._one("", "", "CROSS", "LEFT", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI")
            on = self._link([alias], own)
            if kind == "CROSS":
                tests.append(on)
            text += f" {kind} JOIN {right}" + ("" if kind == "CROSS" else f" ON {on}")
            own += [] if kind in ("SEMI", "ANTI") else [alias]
        if outer and self._chance(0.8):
            tests.append(self._link(own, outer))
        tests += [self._test(depth, own, outer) for _ in range(self._one(0, 0, 1, 1, 2))]
        return f"FROM {text} {'WHERE' if tests else ''} {' AND '.join(tests)}", own

    def _relation(self, depth, outer):
        alias = f"x{next(self._numbers)}"
        if depth and self._chance(0.25):
            return f"({self._query(depth - 1, self._one([], outer))}) {alias}", alias
        return f"{self._one(*self._tables)} {alias}", alias

    def _link(self, first, second):
        kind = self._one(NUMBER, NUMBER, NUMBER, TEXT)
        operator = self._one(*["="] * 6, "IS NOT DISTINCT FROM", "<", "<>")
        shift = self._one("", "", "", "", " + 1") if kind == NUMBER else ""
        link = f"({self._column(kind, first)} {operator} {self._column(kind, second)}{shift})"
        if self._chance(0.3):
            return f"({link} {self._one('AND', 'AND', 'OR')} {self._test(0, first + second, [])})"
        return link

    def _column(self, kind, scope):
        return f"{self._one(*scope)}.{self._one(*'abc') if kind == NUMBER else 's'}"

    def _constant(self, kind):
        return (
            self._one("-1", "0", "1", "2", "1.5")
            if kind == NUMBER
            else self._one("'a'", "'b'", "''")
        )

    def _value(self, kind, depth, own, outer):
        if depth and kind == NUMBER and self._chance(0.5):
            return self._scalar(depth - 1, own + outer)
        column = self._column(kind, outer if outer and self._chance(0.1) else own)
        if self._chance(0.75) and not depth:
            return column
        return self._one(
            lambda: f"coalesce({column}, {self._constant(kind)})",
            lambda: f"CASE WHEN {self._test(depth, own, outer)} THEN {column} END",
            lambda: f"({column} - 1)" if kind == NUMBER else self._constant(kind),
        )

    def _scalar(self, depth, outer):
        body, own = self._from_where(depth, self._one(outer, outer, []))
        if self._chance(0.25):
            return f"(SELECT {self._column(NUMBER, own)} {body} {self._total_order('1')} LIMIT 1)"
        having = self._one("", "", "", "HAVING count(*) <> 1")
        return f"(SELECT {self._aggregate(own)}{self._one('', ' + 1')} {body} {having})"

    def _test(self, depth, own, outer):
        kind = self._one(NUMBER, NUMBER, NUMBER, TEXT)
        if self._chance(0.25):
            first, second = self._test(depth, own, outer), self._test(0, own, outer)
            return f"{self._one('', '', 'NOT')} ({first} {self._one('AND', 'OR', 'OR')} {second})"
        value, operator = self._value(kind, 0, own, outer), self._one(*_COMPARISONS)
        if depth and self._chance(0.6):
            return self._subquery_test(depth - 1, value, kind, own + outer)
        listed = f"{self._constant(kind)}, {self._one('NULL', self._constant(kind))}"
        return self._one(
            f"({value} {operator} {self._constant(kind)})",
            f"({value} {operator} {self._column(kind, own + outer)})",
            f"({value} IS {self._one('', 'NOT', 'NOT')} NULL)",
            f"({value} {self._one('', 'NOT')} IN ({listed}))",
        )

    def _subquery_test(self, depth, value, kind, scope):
        operator, negation = self._one(*_COMPARISONS), self._one("", "NOT")
        if kind == NUMBER and self._chance(0.3):
            return f"({value} {operator} {self._scalar(depth, scope)})"
        outer = self._one(scope, scope, [])
        if self._chance(0.4):
            rows = f"(SELECT {'a' if kind == NUMBER else 's'} FROM ({self._query(depth, outer)}) q)"
        else:
            body, own = self._from_where(depth, outer)
            rows = f"(SELECT {self._value(kind, 0, own, outer)} {body})"
        return self._one(
            f"({negation} EXISTS {rows})",
            f"({value} {negation} IN {rows})",
            f"(({value} IN {rows}) IS {negation} NULL)",
            f"({value} {operator} {self._one('ANY', 'ALL')} {rows})",
        )
