"""Arrays, maps, structs and unions."""

from dataclasses import replace
from functools import partial
from typing import Any

from headrace.core import types
from headrace.core.errors import ProgrammingError, unknown_name
from headrace.core.types import (
    BIGINT,
    INT,
    STRING,
    ArrayType,
    Field,
    MapType,
    StructType,
    UnionType,
)
from headrace.sql.expressions import Call, Expression, Literal
from headrace.sql.functions import forms, table
from headrace.sql.functions.casts import cast, exactly
from headrace.sql.functions.coercion import common_type
from headrace.sql.functions.fragments import Operand, Sql, Typed, each, given, sql, text
from headrace.sql.functions.literals import literal
from headrace.sql.functions.logic import comparable, unified
from headrace.sql.functions.ordering import flagged
from headrace.sql.functions.table import Mismatch, bind, constant, translator

define = partial(forms.define, "Arrays, maps and structs")
binder = partial(table.binder, "Arrays, maps and structs")

_HAS_NULL = "list_position({}, NULL) IS NOT NULL"
_BOTH = "CASE WHEN $0 IS NOT NULL AND $1 IS NOT NULL THEN {} END"
_EITHER_WAY = (
    "CASE WHEN $1 THEN {0}($0, 'ASC', 'NULLS FIRST')"
    " WHEN NOT $1 THEN {0}($0, 'DESC', 'NULLS LAST') END"
)
_IS_FIRST = "list_position({}, item) = place"
_DISTINCT = f"list_filter($0, lambda item, place: {_IS_FIRST.format('$0')}{{}})"


def _present(*values: Expression) -> tuple[Expression, ...]:
    """A bare NULL in a container is a STRING, as in Hive, so that the container can be stored."""
    return tuple(cast(each, STRING) if each.type == types.VOID else each for each in values)


@binder("array", "T value, ... -> array<T>", "An array of the values.")
def _array(*values: Expression) -> Expression:
    values = unified(values)
    return Call("array", values, ArrayType(values[0].type if values else types.VOID))


@binder("map", "K key, V value, ... -> map<K,V>", "A map of the keys and values.")
def _map(*items: Expression) -> Expression:
    if len(items) % 2:
        raise Mismatch
    return bind("map_from_arrays", _array(*items[::2]), _array(*items[1::2]))


@binder("named_struct", "string name, any value, ... -> struct", "A struct of the named values.")
def _named_struct(*items: Expression) -> Expression:
    if not items or len(items) % 2 or not all(types.is_text(name.type) for name in items[::2]):
        raise Mismatch
    names = [constant(name, "The name of a struct's member") for name in items[::2]]
    if not all(names):
        raise ProgrammingError("The name of a struct's member cannot be empty or NULL.")
    fields = tuple(map(Field, names, (value.type for value in items[1::2])))
    return Call("named_struct", items[1::2], StructType(fields))


@binder("struct", "any value, ... -> struct", "A struct with the members col1, col2 and so on.")
def _struct(*values: Expression) -> Expression:
    pairs = ((text(f"col{number}"), value) for number, value in enumerate(values, 1))
    return _named_struct(*(item for pair in pairs for item in pair))


@binder(
    "create_union", "int tag, any value, ... -> uniontype", "The value that the tag picks, from 0."
)
def _create_union(tag: Expression, first: Expression, *others: Expression) -> Expression:
    values = _present(first, *others)
    return Call("create_union", (cast(tag, INT), *values), UnionType(tuple(v.type for v in values)))


@translator("create_union")
def _translate_union(call: Call) -> Operand:
    tag, *values = call.arguments
    tagged = [Typed(sql(f"union_value(tag{n} := $0)", v), call.type) for n, v in enumerate(values)]
    branches = " ".join(f"WHEN $0 = {n} THEN ${n + 1}" for n in range(len(values)))
    return sql(f"CASE {branches} END", tag, *tagged)


@binder(
    "extract_union",
    "uniontype value -> struct; uniontype value, int tag -> any",
    "A struct with the members tag_0, tag_1 and so on, or just one of them.",
)
def _extract_union(value: Expression, tag: Expression | None = None) -> Expression:
    if not isinstance(value.type, UnionType):
        raise Mismatch
    parts = {
        f"tag_{number}": Call("extract_union", (value, text(f"tag{number}")), member)
        for number, member in enumerate(value.type.members)
    }
    if tag is None:
        return _named_struct(*(item for name, part in parts.items() for item in (text(name), part)))
    if (name := f"tag_{constant(tag, 'The tag of a union')}") not in parts:
        raise unknown_name("member", name, parts)
    return parts[name]


@binder(
    "field",
    "struct value, string name -> any; T value, T choice, ... -> int",
    "A struct's member, as `value.name`; or the value's position among the choices, or 0.",
)
def _field(value: Expression, first: Expression, *others: Expression) -> Expression:
    holder = value.type
    while isinstance(holder, ArrayType):
        holder = holder.element
    if not isinstance(holder, StructType) or others:
        if types.is_nested(value.type):
            raise ProgrammingError(f"{str(value.type).upper()} has no members: it is not a struct.")
        return Call("position_among", comparable(value, first, *others), INT)
    name = str(constant(first, "The name of a struct's member"))
    if not (member := holder.find(name)):
        raise unknown_name("struct member", name, (each.name for each in holder.fields))
    return Call("field", (value, text(member.name)), _in_arrays(value.type, member.type))


def _in_arrays(outer: types.DataType, member: types.DataType) -> types.DataType:
    return ArrayType(_in_arrays(outer.element, member)) if isinstance(outer, ArrayType) else member


@translator("field")
def _translate_field(call: Call) -> Operand:
    def member(value: Operand, data_type: types.DataType) -> Operand:
        if isinstance(data_type, ArrayType):
            return each(value, lambda item: member(item, data_type.element))
        return sql("struct_extract($0, $1)", value, call.arguments[1])

    return member(call.arguments[0], call.arguments[0].type)


@binder(
    "subscript",
    "array<T> values, int index -> T; map<K,V> pairs, K key -> V",
    "The same as `values[index]`, from 0, or `pairs[key]`. NULL if there is none.",
)
def _subscript(container: Expression, key: Expression) -> Expression:
    match container.type:
        case ArrayType(element) if key.type in (*types.INTEGERS, types.VOID):
            return Call("subscript", (container, cast(key, BIGINT)), element)
        case MapType(own, value):
            if isinstance(key, Literal) and (same := exactly(key, own)):
                key = same
            common = common_type([own, key.type])
            arguments = cast(container, replace(container.type, key=common)), cast(key, common)
            return Call("subscript", arguments, value)
    raise Mismatch


@translator("subscript")
def _translate_subscript(call: Call) -> Operand:
    if isinstance(call.arguments[0].type, MapType):
        return Typed(Sql("map_extract_value($0, $1)", call.arguments), call.type)
    return Sql(
        "list_extract($0, CASE WHEN $1 BETWEEN 0 AND 2147483647 THEN $1 + 1 END)", call.arguments
    )


@binder(
    "sort_array_by",
    "array<struct> values, string member, ..., string order = 'ASC' -> array<struct>",
    "The structs, sorted by these members.",
)
def _sort_array_by(values: Expression, first: Expression, *others: Expression) -> Expression:
    if not (isinstance(values.type, ArrayType) and isinstance(values.type.element, StructType)):
        raise Mismatch
    names = [str(constant(name, "A member to sort by")) for name in (first, *others)]
    order = names.pop().upper() if others and names[-1].upper() in ("ASC", "DESC") else "ASC"
    keys = [_field(values, text(name)).children[1] for name in names]
    return Call("sort_array_by", (values, literal(order == "ASC"), *keys), values.type)


@translator("sort_array_by")
def _translate_sort_by(call: Any) -> Operand:
    values, ascending, *names = call.arguments
    struct = values.type.element
    keys = [
        flagged(sql("struct_extract(element, $0)", name), struct.find(name.value).type)
        for name in names
    ]
    return _sorted(values, sql("row($all)", *keys), ascending)


def _sort_array(call: Call) -> Operand:
    values, ascending = call.arguments
    assert isinstance(values.type, ArrayType)
    if types.is_nested(values.type.element):
        return _sorted(values, flagged(sql("element"), values.type.element), ascending)
    return Sql(_EITHER_WAY.format("list_sort"), call.arguments)


def _sorted(values: Expression, key: Operand, ascending: Expression) -> Operand:
    """`key` is that of an `element`."""
    places = sql(_EITHER_WAY.format("list_grade_up"), each(sql("items"), lambda _: key), ascending)
    return given(sql("list_select(items, $0)", places), items=values)


translator("array")(lambda call: Typed(Sql("list_value($all)", call.arguments), call.type))
translator("named_struct")(lambda call: Typed(Sql("row($all)", call.arguments), call.type))
table.translate_as("extract_union", "union_extract($0, $1)")
table.translate_as(
    "position_among",
    "CAST(CASE WHEN $0 IS NULL THEN 0"
    " ELSE coalesce(list_position(list_value($rest), $0), 0) END AS INT)",
)

# fmt: off
define("size cardinality", "The number of elements or entries, or -1 for NULL.", {
    "array<T> values -> int": "coalesce(len($0), -1)",
    "map<K,V> pairs -> int": "coalesce(CAST(cardinality($0) AS INT), -1)",
})
define("element_at", "The element at a position from 1, or from the end; a key's value.", {
    "array<T> values, int position -> T": "list_extract($0, $1)",
    "map<K,V> pairs, K key -> V": "map_extract_value($0, $1)",
})
define("array_contains", "Whether the array holds the value. NULL if a NULL element may be it.", {
    "array<T> values, T value -> boolean":
        f"CASE WHEN list_contains($0, $1) THEN true WHEN {_HAS_NULL.format('$0')} THEN NULL"
        " ELSE list_contains($0, $1) END",
})
define("array_position", "The value's first position, from 1, or 0.", {
    "array<T> values, T value -> bigint": _BOTH.format("coalesce(list_position($0, $1), 0)"),
})
define("sort_array", "The elements in order. NULL is the least.", {
    "array<T> values, boolean ascending = true -> array<T>": _sort_array,
})
define("array_min", "The least element.", {"array<T> values -> T": "list_aggr($0, 'min')"})
define("array_max", "The greatest element.", {"array<T> values -> T": "list_aggr($0, 'max')"})
define("array_distinct", "The first of each distinct element.", {
    "array<T> values -> array<T>": _DISTINCT.format(""),
})
define("array_union", "The distinct elements of either.", {
    "array<T> a, array<T> b -> array<T>":
        lambda call: bind("array_distinct", bind("concat", *call.arguments)),
})
define("array_intersect", "The distinct elements of both.", {
    "array<T> a, array<T> b -> array<T>":
        _BOTH.format(_DISTINCT.format(" AND list_position($1, item) IS NOT NULL")),
})
define("array_except", "The distinct elements of the first that the second lacks.", {
    "array<T> a, array<T> b -> array<T>":
        _BOTH.format(_DISTINCT.format(" AND list_position($1, item) IS NULL")),
})
define("array_remove", "Without the elements that equal the value.", {
    "array<T> values, T value -> array<T>":
        _BOTH.format("list_filter($0, lambda item: item IS DISTINCT FROM $1)"),
})
define("array_compact", "Without NULLs.", {
    "array<T> values -> array<T>": "list_filter($0, lambda item: item IS NOT NULL)",
})
define("array_append", "With the value at the end.", {
    "array<T> values, T value -> array<T>": "$0 || list_value($1)",
})
define("array_repeat", "The value n times.", {
    "T value, int n -> array<T>": "list_transform(range($1), lambda place: $0)",
})
define("array_join", "The elements but NULLs, with the separator between them.", {
    "array<string> values, string separator -> string": lambda call: sql(
        "CASE WHEN $0 IS NOT NULL THEN $1 END",
        call.arguments[0],
        bind("concat_ws", *call.arguments[::-1]),
    ),
})
define("slice", "So many elements from a position, which counts from 1 or from the end.", {
    "array<T> values, int start, int length -> array<T>":
        "CASE WHEN $1 = 0 OR $2 < 0 THEN error('slice() starts from 1, and takes 0 or more.')"
        " ELSE list_slice(list_slice($0, $1, -1), 1,"
        " CASE WHEN -$1 > len($0) THEN 0 ELSE $2 END) END",
})
define("flatten", "The elements of the arrays in one.", {
    "array<array<T>> arrays -> array<T>":
        "CASE WHEN len(list_filter($0, lambda item: item IS NULL)) = 0 THEN flatten($0) END",
})
define("sequence", "The numbers from first to last.", {
    "I first, I last -> array<I>": "generate_series($0, $1, CASE WHEN $0 > $1 THEN -1 ELSE 1 END)",
    "I first, I last, I step -> array<I>": "generate_series($0, $1, $2)",
})
define("map_keys", "The keys.", {"map<K,V> pairs -> array<K>": "map_keys($0)"})
define("map_values", "The values.", {"map<K,V> pairs -> array<V>": "map_values($0)"})
define("map_contains_key", "Whether the map has the key.", {
    "map<K,V> pairs, K key -> boolean": "map_contains($0, $1)",
})
define("map_from_arrays", "A map of the keys and values.", {
    "array<K> keys, array<V> values -> map<K,V>": "map($0, $1)",
})
# fmt: on
