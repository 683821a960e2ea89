"""ORDER BY, SORT BY, DISTRIBUTE BY, CLUSTER BY and LIMIT."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from sqlglot import exp

from headrace.core.errors import ProgrammingError
from headrace.core.types import INTEGERS
from headrace.sql import functions
from headrace.sql.binding.expressions import Binder
from headrace.sql.binding.scope import Scope
from headrace.sql.binding.select_list import SelectList
from headrace.sql.binding.subqueries import has_subquery
from headrace.sql.binding.syntax import allow_only, dotted_path
from headrace.sql.expressions import Column, Expression, Literal, SortKey
from headrace.sql.plan.nodes import Distribute, Limit, Plan, Sort

CLAUSES = ("order", "sort", "distribute", "cluster", "limit", "offset")


@dataclass
class Ordering:
    """A key is known by its place among the select list's items followed by `extras`."""

    extras: list[Expression] = field(default_factory=list)
    hashed: list[int] = field(default_factory=list)
    sorted: dict[int, SortKey] = field(default_factory=dict)
    local: bool = False

    def applied(self, plan: Plan, columns: Sequence[Column]) -> Plan:
        if self.hashed:
            plan = Distribute(plan, tuple(columns[place] for place in self.hashed))
        keys = tuple(
            replace(key, expression=functions.ordering_key(columns[place]))
            for place, key in self.sorted.items()
        )
        return Sort(plan, keys, self.local) if keys else plan


def bind_ordering(binder: Binder, items: SelectList, node: exp.Expr) -> Ordering:
    given = {name: clause for name in CLAUSES[:4] if (clause := node.args.get(name))}
    if len(given) > 1 and given.keys() != {"distribute", "sort"}:
        clauses = " and ".join(f"{name.upper()} BY" for name in given)
        raise ProgrammingError(f"One query cannot have {clauses}.")
    ordering = Ordering(local="order" not in given)
    binder = replace(binder, preferred=binder.aliases)
    for name, clause in given.items():
        allow_only(clause, "expressions")
        for key in clause.expressions:
            value = key.this if isinstance(key, exp.Ordered) else key
            place = _place(binder, items, value, ordering.extras, f"{name.upper()} BY")
            if name in ("distribute", "cluster"):
                ordering.hashed.append(place)
            if name != "distribute":
                expression = [*items.values, *ordering.extras][place]
                ordering.sorted.setdefault(place, binder.sort_key(key, expression))
    return ordering


def _place(
    binder: Binder, items: SelectList, node: exp.Expr, extras: list[Expression], clause: str
) -> int:
    place = items.place_of(node, clause)
    if place is not None:
        return place
    value, path = binder.bind(node), dotted_path(node) or ()
    same = [place for place, item in enumerate(items.values) if item == value]
    # Two random items are equal as expressions, so the name decides.
    named = [
        place for place in same if (items.names[place].lower(),) == tuple(map(str.lower, path))
    ]
    if same:
        return (named or same)[0]
    extras.append(value)
    return len(items.values) + len(extras) - 1


def limited(plan: Plan, binder: Binder, node: exp.Expr) -> Plan:
    binder = Binder(binder.context, Scope())
    count, offset = None, 0
    if isinstance(limit := node.args.get("limit"), exp.Fetch):
        allow_only(limit, "direction", "count", "limit_options")
        allow_only(limit.args.get("limit_options") or exp.LimitOptions(), "rows")
        count = _count(binder, limit.args["count"], "FETCH") if limit.args.get("count") else 1
    elif limit:
        allow_only(limit, "expression")
        is_all = isinstance(limit.expression, exp.Column) and limit.expression.name.lower() == "all"
        count = None if is_all else _count(binder, limit.expression, "LIMIT")
    if skipped := node.args.get("offset"):
        allow_only(skipped, "expression")
        offset = _count(binder, skipped.expression, "OFFSET")
    return Limit(plan, count, offset) if offset or count is not None else plan


def _count(binder: Binder, node: exp.Expr, clause: str) -> int:
    value = binder.bind(node)
    value = value if has_subquery(value) else functions.folded(value)
    if not (isinstance(value, Literal) and value.type in INTEGERS and (value.value or 0) >= 0):
        raise ProgrammingError(f"{clause} takes a constant whole number that is not negative.")
    if value.value is None:
        raise ProgrammingError(f"{clause} cannot be NULL.")
    return int(value.value)
