from dataclasses import replace

from headrace.core.types import INT
from headrace.sql import functions
from headrace.sql.expressions import AggregateCall, Column, Expression, Literal, conjunction
from headrace.sql.functions import call
from headrace.sql.plan.estimates import Estimates
from headrace.sql.plan.nodes import Aggregate, Explode, Plan
from headrace.sql.plan.rewriting import extended, only_where, projected, transform

_MANY_GROUPS = 10_000  # So many spread over the buckets by themselves.

_Input = tuple[tuple[Expression, ...], Expression | None]  # A call's arguments, and its FILTER.


def split_distinct_aggregates(plan: Plan, estimates: Estimates) -> Plan:
    """count(DISTINCT x) -> count(x) over the distinct values, which all tasks can help to find.

    With several different inputs, each row is first repeated for each of them.
    """

    def split(node: Plan) -> Plan:
        if not (isinstance(node, Aggregate) and any(each.distinct for _, each in node.calls)):
            return node
        inputs = list(dict.fromkeys(_input_of(x) for _, x in node.calls if x.distinct))
        if len(inputs) > 1 and estimates.rows(node) > _MANY_GROUPS:
            return node
        return _in_two_steps(node, inputs) or node

    return transform(plan, split)


def _input_of(each: AggregateCall) -> _Input:
    return each.arguments, each.where


def _in_two_steps(node: Aggregate, inputs: list[_Input]) -> Plan | None:
    plain = {c: functions.split_aggregate(each) for c, each in node.calls if not each.distinct}
    if None in plain.values():
        return None
    below, turn = node.input, Column("turn", INT)
    turns = [Literal(index, INT) for index in range(len(inputs))]
    is_turn: list[list[Expression]] = [[]]
    keys: dict[Column, Expression] = {}
    if len(inputs) > 1:
        below = Explode(below, call("array", *turns), turn)
        is_turn, keys = [[call("=", turn, each)] for each in turns], {turn: turn}
    finals: dict[Column, AggregateCall] = {}
    for (arguments, where), tests in zip(inputs, is_turn, strict=True):
        own, passes = _masked(arguments, where, tests, keys)
        for column, each in node.calls:
            if each.distinct and _input_of(each) == (arguments, where):
                finals[column] = replace(each, arguments=own, distinct=False, where=passes)
    partials: dict[Column, AggregateCall] = {}
    results: dict[Column, Expression] = {column: column for column in node.output}
    for column, parts in plain.items():
        assert parts
        partials |= {name: only_where(each, is_turn[0]) for name, each in parts.partials}
        finals |= {name: only_where(each, is_turn[0]) for name, each in parts.merges}
        results[column] = parts.result
    first = Aggregate(
        extended(below, keys), tuple(dict.fromkeys([*node.keys, *keys])), tuple(partials.items())
    )
    return projected(Aggregate(first, node.keys, tuple(finals.items())), results)


def _masked(
    arguments: tuple[Expression, ...],
    where: Expression | None,
    tests: list[Expression],
    keys: dict[Column, Expression],
) -> tuple[tuple[Expression, ...], Expression | None]:
    """Adds the arguments to the keys, as NULL in the rows that are not for them."""

    def key(value: Expression) -> Expression:
        column = value if isinstance(value, Column) else Column("distinct", value.type)
        keys[column] = value
        return column

    if not (tests := [*tests, *filter(None, [where])]):
        return tuple(x if isinstance(x, Literal) else key(x) for x in arguments), None
    test = conjunction(tests)
    own = (
        x if isinstance(x, Literal) else key(call("if", test, x, Literal(None, x.type)))
        for x in arguments
    )
    return tuple(own), key(test)
