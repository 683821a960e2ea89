"""Builds the conditions by which an ORC source skips data and filters rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

from headrace.core.errors import ProgrammingError
from headrace.core.fields import Fields
from headrace.core.predicate_parsing import between, null_safe_equals, typed
from headrace.core.predicates import And, Compare, In, IsNull, Not, Or, Path, Predicate
from headrace.core.types import Field

# A name, with dots for the members of structs, or one typed field.
FieldName: TypeAlias = str | Field | Fields


@dataclass(frozen=True)
class SearchArgument:
    predicate: Predicate

    def __str__(self) -> str:
        return str(self.predicate)


class SearchArgumentFactory:
    @staticmethod
    def new_builder() -> "SearchArgumentBuilder":
        return SearchArgumentBuilder()


class SearchArgumentBuilder:
    """Each `start_` opens a group of conditions that `end` closes. Ungrouped ones must all hold."""

    def __init__(self) -> None:
        self._open: list[tuple[str, list[Predicate]]] = [("and", [])]

    def start_and(self) -> Self:
        return self._start("and")

    def start_or(self) -> Self:
        return self._start("or")

    def start_not(self) -> Self:
        return self._start("not")

    def end(self) -> Self:
        if len(self._open) == 1:
            raise ProgrammingError("end() has no start_and(), start_or() or start_not() to close.")
        closed = _group(*self._open.pop())
        self._open[-1][1].append(closed)
        return self

    def equals(self, field: FieldName, literal: Any) -> Self:
        return self._add(field, lambda path: Compare(path, "=", literal))

    def null_safe_equals(self, field: FieldName, literal: Any) -> Self:
        return self._add(field, lambda path: null_safe_equals(path, literal))

    def less_than(self, field: FieldName, literal: Any) -> Self:
        return self._add(field, lambda path: Compare(path, "<", literal))

    def less_than_equals(self, field: FieldName, literal: Any) -> Self:
        return self._add(field, lambda path: Compare(path, "<=", literal))

    def greater_than(self, field: FieldName, literal: Any) -> Self:
        return self._add(field, lambda path: Compare(path, ">", literal))

    def greater_than_equals(self, field: FieldName, literal: Any) -> Self:
        return self._add(field, lambda path: Compare(path, ">=", literal))

    def between(self, field: FieldName, lower: Any, upper: Any) -> Self:
        """Both ends are included."""
        return self._add(field, lambda path: between(path, lower, upper))

    def in_(self, field: FieldName, *literals: Any) -> Self:
        """Takes the literals one by one, or as one collection."""
        if len(literals) == 1 and isinstance(literals[0], list | tuple | set | frozenset | range):
            literals = tuple(literals[0])
        if not literals:
            raise ProgrammingError(f'in_() on "{field}" needs at least one literal.')
        return self._add(field, lambda path: In(path, literals))

    def is_null(self, field: FieldName) -> Self:
        return self._add(field, IsNull)

    def build(self) -> SearchArgument:
        kind, terms = self._open[-1]
        if len(self._open) > 1:
            raise ProgrammingError(f"start_{kind}() has no end().")
        if not terms:
            raise ProgrammingError("A search argument needs at least one condition.")
        return SearchArgument(_group(kind, terms))

    def _start(self, kind: str) -> Self:
        self._open.append((kind, []))
        return self

    def _add(self, field: FieldName, condition: Callable[[Path], Predicate]) -> Self:
        if isinstance(field, str):
            term = condition(tuple(field.split(".")))
        elif len(fields := Fields(field)) == 1:
            term = typed(condition((fields.names[0],)), fields)
        else:
            raise ProgrammingError(f"A condition takes one field, not {len(fields)}: {fields}.")
        self._open[-1][1].append(term)
        return self


def _group(kind: str, terms: list[Predicate]) -> Predicate:
    if not terms or (kind == "not" and len(terms) > 1):
        wanted = "exactly" if kind == "not" else "at least"
        raise ProgrammingError(f"start_{kind}() takes {wanted} one condition, not {len(terms)}.")
    if kind == "not":
        return Not(terms[0])
    if len(terms) == 1:
        return terms[0]
    return And(tuple(terms)) if kind == "and" else Or(tuple(terms))
