"""Computes grouping sets with an ordinary aggregate."""

from collections.abc import Sequence, Set
from dataclasses import replace

from headrace.core.types import BOOLEAN, INT
from headrace.sql import functions
from headrace.sql.expressions import (
    TRUE,
    AggregateCall,
    Column,
    Expression,
    Literal,
    columns_in,
)
from headrace.sql.functions import call
from headrace.sql.plan.nodes import Aggregate, Explode, Plan, UnionAll, Values
from headrace.sql.plan.rewriting import fresh, only_where, projected, rewritten

_Calls = Sequence[tuple[Column, AggregateCall]]


def by_sets(grouped: Aggregate, sets: Sequence[Set[int]]) -> tuple[Plan, Column, list[Expression]]:
    """Repeats each row for every set, with NULL in the keys that the set leaves out.

    A set holds places among the keys. Returned are the plan, the column of its set's number, and
    the values of the keys and the calls.
    """
    plan, calls, results = _partly_grouped(grouped)
    number, real = Column("grouping_set", INT), Column("real", BOOLEAN)
    numbers = {Literal(index, INT): each for index, each in enumerate(sets)}
    items: dict[Column, Expression] = {number: number}
    for place, key in enumerate(grouped.keys):
        holders, null = [n for n, each in numbers.items() if place in each], Literal(None, key.type)
        items[fresh(key)] = call("if", call("in", number, *holders), key, null) if holders else null
    key_count, read = len(items), columns_in(*(each for _, each in calls))
    items |= {column: column for column in plan.output if column in read}
    plan = projected(Explode(plan, call("array", *numbers), number), items | {real: TRUE})
    if totals := [n for n, each in numbers.items() if not each]:
        # A set of no keys has a row even over no input, so it gets one that no call counts.
        nulls = [Literal(None, column.type) for column in plan.output[1:]]
        blanks = Values(tuple(map(fresh, plan.output)), tuple((n, *nulls) for n in totals))
        names = {column: fresh(column) for column in plan.output}
        plan = UnionAll((plan, blanks), tuple(names.values()))
        calls = [(column, rewritten(only_where(each, [real]), names)) for column, each in calls]
    keys = plan.output[:key_count]
    return Aggregate(plan, keys, tuple(calls)), keys[0], [*keys[1:], *results]


def _partly_grouped(grouped: Aggregate) -> tuple[Plan, _Calls, list[Expression]]:
    """Grouping by all the keys first leaves fewer rows to repeat, where the calls allow it."""
    parts = list(filter(None, (functions.split_aggregate(each) for _, each in grouped.calls)))
    if len(parts) < len(grouped.calls) or not grouped.keys:
        return grouped.input, grouped.calls, [column for column, _ in grouped.calls]
    partials = tuple(pair for each in parts for pair in each.partials)
    merges = [pair for each in parts for pair in each.merges]
    return replace(grouped, calls=partials), merges, [each.result for each in parts]
