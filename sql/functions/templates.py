"""Parses DuckDB templates, and fills them with trees."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import islice
from typing import Any, ClassVar

from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB

_HOLE = re.compile(r"\$(\d+|all|rest)\b")
_PREFIX = "hole_"
# Writing a larger operand twice would double the statement at each level of nesting.
_MOST_REPEATED_NODES = 40
_NEVER_REPEATED = ("python_", "random", "uuid")
_OPERATORS = (exp.Binary, exp.Not, exp.Neg, exp.BitwiseNot, exp.In, exp.Between)


def fill(template: str, operands: Sequence[exp.Expression]) -> exp.Expression:
    """The template's tree. Each operand is evaluated once, unless it is cheap to repeat."""
    tree, repeated = _parse(template)
    if not any(_is_costly(operands[index]) for index in repeated):
        return _Filler(operands).filled(tree)
    names, values, inner = [], [], list(operands)
    for index, operand in enumerate(operands):
        if not _is_constant(operand):
            names.append(exp.to_identifier(f"operand{index}"))
            values.append(operand)
            inner[index] = exp.column(f"operand{index}")
    body = exp.Lambda(this=_Filler(inner).filled(tree), expressions=names, colon=True)
    return function("invoke", body, *values)


def function(name: str, *arguments: exp.Expression) -> exp.Expression:
    return exp.Anonymous(this=name, expressions=list(arguments))


def enclosed(tree: exp.Expression) -> exp.Expression:
    return exp.Paren(this=tree) if isinstance(tree, _OPERATORS) else tree


class _Filler:
    def __init__(self, operands: Sequence[exp.Expression]) -> None:
        self._operands = operands
        self._used: set[int] = set()

    def filled(self, node: Any) -> Any:
        if isinstance(node, list):
            return [tree for item in node for tree in self._spliced(item)]
        if not isinstance(node, exp.Expression):
            return node
        if hole := _hole(node):
            tree = self._take(int(hole))
            return enclosed(tree) if isinstance(node.parent, _OPERATORS) else tree
        return type(node)(**{key: self.filled(value) for key, value in node.args.items()})

    def _spliced(self, node: Any) -> list[Any]:
        if (hole := _hole(node)) in ("all", "rest"):
            return [self._take(index) for index in range(hole == "rest", len(self._operands))]
        return [self.filled(node)]

    def _take(self, index: int) -> exp.Expression:
        if index in self._used:
            return self._operands[index].copy()
        self._used.add(index)
        return self._operands[index]


def _hole(node: object) -> str:
    if isinstance(node, exp.Column) and node.name.startswith(_PREFIX):
        return node.name.removeprefix(_PREFIX)
    return ""


def _is_constant(tree: exp.Expression) -> bool:
    return isinstance(tree.this if isinstance(tree, exp.Cast) else tree, exp.Literal | exp.Null)


def _is_costly(tree: exp.Expression) -> bool:
    nodes = list(islice(tree.walk(), _MOST_REPEATED_NODES + 1))
    return len(nodes) > _MOST_REPEATED_NODES or any(
        isinstance(node, exp.Anonymous) and node.name.startswith(_NEVER_REPEATED) for node in nodes
    )


@lru_cache(maxsize=2048)
def _parse(template: str) -> tuple[exp.Expression, frozenset[int]]:
    """The tree, and the operands that it would evaluate more than once."""
    text = _HOLE.sub(rf"{_PREFIX}\1", template)
    dialect = DuckDB()
    (tree,) = _parser_class()(dialect=dialect).parse(dialect.tokenize(text), text)
    uses: Counter[int] = Counter()
    for column in tree.find_all(exp.Column):
        if (hole := _hole(column)).isdigit():
            uses[int(hole)] += 2 if column.find_ancestor(exp.Lambda) else 1
    return tree, frozenset(index for index, count in uses.items() if count > 1)


@cache
def _parser_class() -> Any:
    class Verbatim(DuckDB.parser_class):  # type: ignore[valid-type,misc]
        """Knows no function, so that sqlglot writes each one back just as it was written."""

        FUNCTIONS: ClassVar[dict[str, Any]] = {}
        FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {
            name: DuckDB.parser_class.FUNCTION_PARSERS[name] for name in ("CAST", "TRY_CAST")
        }

    return Verbatim
