"""The built-in aggregators. Their types, and their way with NULL, are those of SQL."""

from dataclasses import replace

from headrace.core.fields import Names, Selector
from headrace.core.types import BIGINT
from headrace.pipeline.pipes.operation import (
    Aggregator,
    Columns,
    Named,
    Order,
    declaration,
    named,
    only,
)
from headrace.pipeline.pipes.site import Site
from headrace.sql.expressions import AggregateCall, Column, Expression, WindowCall
from headrace.sql.functions import call, can_fail
from headrace.sql.plan.nodes import Window


class _BuiltIn(Aggregator):
    _function: str
    _default: "str | Selector"

    def __init__(self, fields: "Names | Selector | None" = None) -> None:
        self._fields = declaration(self._default if fields is None else fields)

    def calls(self, site: Site, arguments: Columns, order: Order) -> Named:
        return named(self._fields, self._values(site, arguments, order), arguments)

    def _values(self, site: Site, arguments: Columns, order: Order) -> list[Expression]:
        total = call(self._function, only(arguments))
        assert isinstance(total, AggregateCall)
        if site.has_trap and can_fail(value := total.arguments[0]):  # A number held as text.
            total = replace(total, arguments=site.compute([("value", value)]))
        return [total]


class Count(_BuiltIn):
    """The number of rows, whatever the arguments."""

    _default = "count"

    def _values(self, site: Site, arguments: Columns, order: Order) -> list[Expression]:
        return [call("count")]


class Sum(_BuiltIn):
    _function = _default = "sum"


class Average(_BuiltIn):
    _function, _default = "avg", "average"


class Min(_BuiltIn):
    _function = _default = "min"


class Max(_BuiltIn):
    _function = _default = "max"


class First(_BuiltIn):
    """The arguments of the first row in the secondary sort or, without one, of any one row."""

    _function, _default = "min_by", Selector.ARGS

    def _values(self, site: Site, arguments: Columns, order: Order) -> list[Expression]:
        if not order.keys:
            return [call("first", each) for each in arguments]
        number = call("row_number")
        assert isinstance(number, AggregateCall)
        counted = WindowCall(replace(number, type=BIGINT), order.group, order.keys, BIGINT)
        site.plan = Window(site.plan, ((place := Column("place", BIGINT), counted),))
        return [call(self._function, each, place) for each in arguments]


class Last(First):
    """The arguments of the last row in the secondary sort or, without one, of any one row."""

    _function = "max_by"
