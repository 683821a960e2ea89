"""Translates between Avro schemas and Hive types.

fastavro's logical types lose nanoseconds, round decimals and depend on the machine's time zone, and
it does not tell which branch of a union a value took. So it gets a *plain* schema with the same
encoding: no logical types, and a record of one field around each branch.
"""

import re
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import pyarrow as pa

from headrace.core import types as t
from headrace.core.errors import NotSupportedError

_MOST_TYPES = 100_000
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_PRIMITIVES: dict[str, t.DataType] = {
    "null": t.VOID,
    "boolean": t.BOOLEAN,
    "int": t.INT,
    "long": t.BIGINT,
    "float": t.FLOAT,
    "double": t.DOUBLE,
    "bytes": t.BINARY,
    "string": t.STRING,
}
_TIMES = {
    ("int", "date"): pa.date32(),
    ("int", "time-millis"): pa.time32("ms"),
    ("long", "time-micros"): pa.time64("us"),
    **{
        ("long", f"{local}timestamp-{name}"): pa.timestamp(unit)
        for name, unit in [("millis", "ms"), ("micros", "us"), ("nanos", "ns")]
        for local in ("", "local-")
    },
}
_WRITTEN: dict[t.DataType, Any] = {
    **{data_type: name for name, data_type in _PRIMITIVES.items()},
    t.TINYINT: "int",
    t.SMALLINT: "int",
    t.DATE: {"type": "int", "logicalType": "date"},
    t.TIME: {"type": "long", "logicalType": "time-micros"},
    t.TIMESTAMP: {"type": "long", "logicalType": "timestamp-micros"},
    t.TIMESTAMP_NANOS: {"type": "long", "logicalType": "timestamp-nanos"},
}


@dataclass(frozen=True)
class AvroType:
    type: t.DataType  # What the values mean.
    plain_schema: Any
    plain_type: t.DataType  # Of the values of the plain schema.
    children: tuple["AvroType", ...] = ()  # Elements, map values, fields or branches.
    time: pa.DataType | None = None  # What a number counts, if it is a date or a time.


def parse_schema(schema: Any) -> AvroType:
    """A file's schema. Values other than records make one column, `value`."""
    parser = _Parser()
    root = parser.parse(schema, "")
    is_record = isinstance(root.type, t.StructType) and not isinstance(root.plain_schema, list)
    return root if is_record else parser.record({"value": root})


def schema_for(data_type: t.DataType, path: tuple[str, ...] = ()) -> Any:
    """The schema that values of a type are written with. All within it may be NULL."""
    match data_type:
        case t.StructType(fields):
            members = [_field_schema(field, (*path, field.name)) for field in fields]
            # Each record needs a name of its own.
            return {
                "type": "record",
                "name": ".".join(["headrace", *path, "Row"]),
                "fields": members,
            }
        case t.ArrayType(element):
            return {"type": "array", "items": _nullable(element, path)}
        case t.MapType(key, value):
            if not t.is_text(key):
                raise _unwritable(data_type, path, "the keys of its maps are strings")
            return {"type": "map", "values": _nullable(value, path)}
        case t.DecimalType(precision, scale):
            return {
                "type": "bytes",
                "logicalType": "decimal",
                "precision": precision,
                "scale": scale,
            }
        case t.CharType(length):
            return {"type": "string", "logicalType": "char", "maxLength": length}
        case t.VarcharType(length):
            return {"type": "string", "logicalType": "varchar", "maxLength": length}
    return _WRITTEN[data_type]


def _field_schema(field: t.Field, path: tuple[str, ...]) -> Any:
    if not _NAME.fullmatch(field.name):
        raise NotSupportedError(
            f'Avro cannot hold the field name "{field.name}": its names are ASCII letters, digits '
            "and underscores, and start with no digit. Rename the field."
        )
    return {"name": field.name, "type": _nullable(field.type, path), "default": None}


def _nullable(data_type: t.DataType, path: tuple[str, ...]) -> Any:
    if not isinstance(data_type, t.UnionType):
        return "null" if data_type == t.VOID else ["null", schema_for(data_type, path)]
    members = data_type.members
    if len(members) > 1 and not any(isinstance(member, t.UnionType) for member in members):
        branches = ["null", *(schema_for(m, (*path, f"tag{i}")) for i, m in enumerate(members))]
        kinds = {b if isinstance(b, str) else b.get("name", b["type"]) for b in branches}
        if len(kinds) == len(branches):
            return branches
    reason = "a union needs two or more members that are stored differently, and none a union"
    raise _unwritable(data_type, path, reason)


def _unwritable(data_type: t.DataType, path: tuple[str, ...], reason: str) -> NotSupportedError:
    return NotSupportedError(
        f'Avro cannot hold the {str(data_type).upper()} of field "{".".join(path)}": {reason}. '
        "Write ORC instead."
    )


class _Parser:
    def __init__(self) -> None:
        self._named: dict[str, tuple[Any, str]] = {}  # With the namespace around the definition.
        self._open: list[str] = []
        self._numbers = count()

    def parse(self, schema: Any, namespace: str) -> AvroType:
        if next(self._numbers) > _MOST_TYPES:
            raise NotSupportedError(f"Its schema holds more than {_MOST_TYPES} types.")
        if isinstance(schema, list):
            return self._union([self.parse(branch, namespace) for branch in schema])
        if isinstance(schema, str):
            if schema in _PRIMITIVES:
                return AvroType(_PRIMITIVES[schema], schema, _PRIMITIVES[schema])
            return self.parse(*(self._named.get(f"{namespace}.{schema}") or self._named[schema]))
        kind = schema["type"]
        if kind in ("array", "map"):
            return self._container(kind, schema, namespace)
        if kind in ("record", "error", "enum", "fixed"):
            return self._definition(kind, schema, namespace)
        return _with_logical_type(self.parse(kind, namespace), kind, schema)

    def record(self, fields: dict[str, AvroType]) -> AvroType:
        members = [{"name": name, "type": each.plain_schema} for name, each in fields.items()]
        return AvroType(
            t.StructType(tuple(t.Field(name, each.type) for name, each in fields.items())),
            {"type": "record", "name": self._new_name(), "fields": members},
            t.StructType(tuple(t.Field(name, each.plain_type) for name, each in fields.items())),
            tuple(fields.values()),
        )

    def _container(self, kind: str, schema: Any, namespace: str) -> AvroType:
        key = "items" if kind == "array" else "values"
        inner = self.parse(schema[key], namespace)
        of = t.ArrayType if kind == "array" else lambda value: t.MapType(t.STRING, value)
        plain = {"type": kind, key: inner.plain_schema}
        return AvroType(of(inner.type), plain, of(inner.plain_type), (inner,))

    def _definition(self, kind: str, schema: Any, around: str) -> AvroType:
        namespace, _, name = schema["name"].rpartition(".")
        namespace = namespace or schema.get("namespace", around) or ""
        full_name = f"{namespace}.{name}" if namespace else name
        self._named[full_name] = schema, around
        if kind == "enum":
            plain = {"type": kind, "name": self._new_name(), "symbols": schema["symbols"]}
            return AvroType(t.STRING, plain, t.STRING)
        if kind == "fixed":
            plain = {"type": kind, "name": self._new_name(), "size": schema["size"]}
            return _with_logical_type(AvroType(t.BINARY, plain, t.BINARY), "bytes", schema)
        if full_name in self._open:
            raise NotSupportedError(f'Its record "{full_name}" holds itself, as no Hive type can.')
        self._open.append(full_name)
        fields = {each["name"]: self.parse(each["type"], namespace) for each in schema["fields"]}
        self._open.pop()
        return self.record(fields)

    def _union(self, branches: list[AvroType]) -> AvroType:
        members = [branch for branch in branches if branch.type != t.VOID]
        if len(members) <= 1:
            return replace(
                (members or branches)[0], plain_schema=[b.plain_schema for b in branches]
            )
        tagged = {f"tag{tag}": member for tag, member in enumerate(members)}
        wrapped = (self.record({name: member}).plain_schema for name, member in tagged.items())
        return AvroType(
            t.UnionType(tuple(member.type for member in members)),
            ["null" if branch.type == t.VOID else next(wrapped) for branch in branches],
            self.record(tagged).plain_type,
            tuple(members),
        )

    def _new_name(self) -> str:
        return f"t{next(self._numbers)}"


def _with_logical_type(plain: AvroType, kind: Any, schema: Any) -> AvroType:
    """Avro asks readers to ignore a logical type that they do not know."""
    logical = schema.get("logicalType")
    if isinstance(kind, str) and (time := _TIMES.get((kind, logical))):
        return replace(plain, type=t.from_arrow(time), time=time)
    if (kind, logical) == ("bytes", "decimal"):
        return replace(plain, type=t.DecimalType(schema["precision"], schema.get("scale", 0)))
    if kind == "string" and logical in ("char", "varchar") and "maxLength" in schema:
        of = t.CharType if logical == "char" else t.VarcharType
        return replace(plain, type=of(int(schema["maxLength"])))
    return plain
