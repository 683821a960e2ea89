"""Plans the pipes that have several inputs."""

from collections.abc import Sequence

from headrace.core.errors import ProgrammingError, unknown_name
from headrace.core.types import VOID, is_text
from headrace.pipeline.pipes.operation import Columns, named
from headrace.pipeline.pipes.pipes import Splice, SqlPipe
from headrace.pipeline.pipes.selection import chosen, names_of, unique
from headrace.sql.binding import bind
from headrace.sql.expressions import Column, Expression, conjunction
from headrace.sql.functions import call, cast, common_type
from headrace.sql.functions.casts import is_lossless
from headrace.sql.plan.nodes import Collection, Join, JoinKind, Plan, Scan, Shared, UnionAll
from headrace.sql.plan.rewriting import projected, transform
from headrace.sql.stages.scans import fields_of

_KINDS = {"inner": JoinKind.INNER, "left": JoinKind.LEFT, "outer": JoinKind.FULL}


def plan_join(pipe: Splice, left: Plan, right: Plan) -> tuple[Plan, Columns]:
    """The joined rows, and the keys that group them: those of each side that keeps all its rows."""
    pairs = list(
        zip(chosen(pipe.keys[0], left.output), chosen(pipe.keys[1], right.output), strict=True)
    )
    condition = conjunction(call("<=>" if pipe.nulls_equal else "=", *pair) for pair in pairs)
    if pipe.joiner == "right":
        join = Join(JoinKind.LEFT, right, left, condition)
    else:
        join = Join(_KINDS[pipe.joiner], left, right, condition)

    def key(one: Expression, other: Expression) -> Expression:
        if pipe.joiner == "outer":
            return call("coalesce", one, other)
        return other if pipe.joiner == "right" else one

    columns = (*left.output, *right.output)
    values: dict[Column, tuple[str, Expression]] = {each: (each.name, each) for each in columns}
    merged = [(a, b) for a, b in pairs if a.name.lower() == b.name.lower()]
    if pipe.declared is not None:
        values, merged = dict(zip(columns, named(pipe.declared, columns, ()), strict=True)), []
    for one, other in merged:
        values[one] = one.name, key(one, other)
        del values[other]
    own = {each: Column(name, value.type) for each, (name, value) in values.items()}
    unique(tuple(own.values()), "Rename one of them first, or give `declared` names for all.")
    sides = {"right": [1], "outer": [0, 1]}.get(pipe.joiner, [0])
    keys = tuple(dict.fromkeys(own.get(pair[n], own[pair[0]]) for n in sides for pair in pairs))
    return projected(join, {own[each]: value for each, (_, value) in values.items()}), keys


def plan_merge(plans: Sequence[Plan]) -> Plan:
    first, *others = plans
    if not others:
        return first
    by_name = [{each.name.lower(): each for each in plan.output} for plan in plans]
    for plan, own in zip(plans, by_name, strict=True):
        if own.keys() != by_name[0].keys():
            raise ProgrammingError(
                "Merged pipes must have the same fields.\n"
                f"Wanted: {', '.join(names_of(first.output))}\n"
                f"Available: {', '.join(names_of(plan.output))}"
            )
    columns = tuple(_common([own[name] for own in by_name]) for name in by_name[0])
    branches = (
        projected(
            plan, {Column(c.name, c.type): cast(own[c.name.lower()], c.type) for c in columns}
        )
        for plan, own in zip(plans, by_name, strict=True)
    )
    return UnionAll(tuple(branches), columns)


def _common(columns: Sequence[Column]) -> Column:
    types = dict.fromkeys(each.type for each in columns)
    try:
        common = common_type(types)
    except ProgrammingError:
        common = None
    is_mixed = len({is_text(each) for each in types if each != VOID}) > 1
    if common is None or is_mixed or not all(is_lossless(each, common) for each in types):
        raise ProgrammingError(
            f'The field "{columns[0].name}" is {" and ".join(map(str, types))} in the merged '
            "pipes. Coerce it to one type."
        )
    return Column(columns[0].name, common)


def plan_query(pipe: SqlPipe, plans: Sequence[Plan]) -> Plan:
    inputs = {Collection(fields_of(plan.output)): plan for plan in plans}
    tables = dict(zip(pipe.tables, inputs, strict=True))

    def table(parts: tuple[str, ...]) -> Collection:
        if (name := ".".join(parts)) not in tables:
            raise unknown_name("table", name, tables)
        return tables[name]

    def link(node: Plan) -> Plan:
        if isinstance(node, Scan) and isinstance(node.source, Collection):
            return Shared(inputs[node.source], node.columns)
        return node

    plan = transform(bind(pipe.query, table, pipe.functions, pipe.parameters), link)
    unique(plan.output, "Give them their own names with AS.")
    return plan
