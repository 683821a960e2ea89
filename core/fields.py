"""The names and types of a row's columns."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TypeAlias

import pyarrow as pa

from headrace.core.errors import ProgrammingError, unknown_name
from headrace.core.type_strings import parse_fields
from headrace.core.types import DataType, Field, StructType, from_arrow, quote_name

FieldsLike: TypeAlias = "Fields | Field | StructType | str | pa.Schema"


class Fields:
    """An ordered list of typed names, which are unique whatever their case.

    It is made from any mix of `"a int, b string"`, `"struct<a:int,b:string>"`, a
    `pyarrow.Schema`, a `Field` and other `Fields`.
    """

    def __init__(self, *parts: FieldsLike) -> None:
        self.struct = StructType(tuple(field for part in parts for field in _fields_in(part)))

    @staticmethod
    def join(*parts: FieldsLike) -> "Fields":
        """All the fields of each part, in order."""
        return Fields(*parts)

    @property
    def names(self) -> list[str]:
        return [field.name for field in self]

    def find(self, name: str) -> Field | None:
        return self._by_name.get(name.lower())

    def select(self, names: Sequence[str]) -> "Fields":
        return Fields(*(self[name] for name in names))

    def type_at(self, path: Sequence[str]) -> DataType:
        """The type of a column, or of a field of the structs within it."""
        found = self[path[0]].type
        for name in path[1:]:
            if not isinstance(found, StructType):
                raise ProgrammingError(f'"{".".join(path)}" looks into {found}, not a struct.')
            found = Fields(found)[name].type
        return found

    def to_arrow(self) -> pa.Schema:
        return pa.schema([field.to_arrow() for field in self])

    @cached_property
    def _by_name(self) -> dict[str, Field]:
        return {field.name.lower(): field for field in self}

    def __getitem__(self, name: str) -> Field:
        if field := self.find(name):
            return field
        raise unknown_name("field", name, self.names)

    def __contains__(self, name: str) -> bool:
        return name.lower() in self._by_name

    def __iter__(self) -> Iterator[Field]:
        return iter(self.struct.fields)

    def __len__(self) -> int:
        return len(self.struct.fields)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fields) and self.struct == other.struct

    def __hash__(self) -> int:
        return hash(self.struct)

    def __str__(self) -> str:
        return ", ".join(f"{quote_name(field.name)} {field.type}" for field in self)

    def __repr__(self) -> str:
        return f"Fields({str(self)!r})"


def _fields_in(part: FieldsLike) -> Sequence[Field]:
    if isinstance(part, Field):
        return [part]
    if isinstance(part, Fields):
        return part.struct.fields
    if isinstance(part, StructType):
        return part.fields
    if isinstance(part, str):
        return parse_fields(part)
    if isinstance(part, pa.Schema):
        return [Field(field.name, from_arrow(field.type)) for field in part]
    raise ProgrammingError(
        f'Fields are given as "a int, b string", Fields or a pyarrow.Schema, not as {part!r}.'
    )
