"""What can be known about an expression before any row is read."""

from functools import cache
from threading import Lock
from typing import Any

from headrace.core.errors import DataError
from headrace.core.settings import Settings
from headrace.core.types import DOUBLE, FLOATS, is_nested, is_numeric
from headrace.core.values import to_python
from headrace.sql.expressions import Call, Expression, Literal, walk
from headrace.sql.functions.fragments import PythonCall
from headrace.sql.functions.translation import to_duckdb

_RANDOM = frozenset({"rand", "randn", "uuid"})
# A name that is missing here only keeps its calls from being moved.
_INFALLIBLE = frozenset({
    "and", "or", "not", "=", "<>", "<", "<=", ">", ">=", "<=>", "isnull", "in", "coalesce", "if",
    "case", "nullif", "greatest", "least", "field", "subscript", "try_cast", "like", "ilike",
    "substr", "concat", "concat_ws", "length", "lower", "upper", "trim", "ltrim", "rtrim", "instr",
    "year", "quarter", "month", "day", "hour", "minute", "second", "size", "array_contains",
    "array", "named_struct", "map_keys", "map_values", "&", "|", "^", "~", "isnan", "startswith",
    "endswith", "contains", "get_json_object", "datediff",
})  # fmt: skip
_lock = Lock()


def is_deterministic(expression: Expression) -> bool:
    return not any(map(_is_random, walk(expression)))


def can_fail(expression: Expression) -> bool:
    """Whether some row might make it raise an error."""
    return any(isinstance(each, Call) and _can_fail(each) for each in walk(expression))


def folded(expression: Expression) -> Expression:
    """The expression with its constant scalar parts computed.

    A part that fails is left for the rows that reach it: a CASE may keep them all away.
    """
    if (
        not isinstance(expression, Call)
        or is_nested(expression.type)
        or not _is_constant(expression)
    ):
        return expression.map_children(folded)
    try:
        return Literal(_evaluate(expression), expression.type)
    except DataError:
        return expression


def _is_random(node: Expression) -> bool:
    if isinstance(node, PythonCall):
        return not node.udf.deterministic
    return isinstance(node, Call) and node.name in _RANDOM


def _is_constant(expression: Expression) -> bool:
    # Users' functions run on the workers only, where what they need may be.
    return all(type(node) in (Call, Literal) and not _is_random(node) for node in walk(expression))


def _can_fail(call: Call) -> bool:
    from headrace.sql.functions.casts import CAST, is_lossless

    source = call.arguments[0].type if call.arguments else None
    if call.name == CAST and source:
        return not (is_lossless(source, call.type) or (call.type == DOUBLE and is_numeric(source)))
    if call.name in ("+", "-", "*", "/", "%", "negative", "abs"):
        return call.type not in FLOATS
    return call.name not in _INFALLIBLE


def _evaluate(expression: Expression) -> Any:
    import duckdb

    from headrace.sql import kernel

    query = f"SELECT {to_duckdb(expression).sql('duckdb', copy=False)}"
    with _lock:
        kernel.prepare(_connection(), kernel.python_functions_in([expression]))
        try:
            column = _connection().sql(query).to_arrow_table().column(0)
        except duckdb.Error as error:
            raise kernel.translate_error(error)  # noqa: B904 (it has its own cause)
    return to_python(column.cast(expression.type.to_arrow()), expression.type)[0]


@cache
def _connection() -> Any:
    from headrace.sql import kernel

    return kernel.connect(Settings(), None)
