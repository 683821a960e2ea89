"""CarbonData's settings for the order and size of written files. No result depends on them."""

from collections.abc import Callable, Mapping
from functools import partial

from headrace.core import options
from headrace.core.errors import ProgrammingError
from headrace.core.fields import Fields

_Check = Callable[[str, object], object]
_SHARED: dict[str, _Check] = {
    "sort_scope": partial(options.choice, choices=("NO_SORT", "LOCAL_SORT", "GLOBAL_SORT")),
    "global_sort_partitions": options.integer,
    "load_min_size_inmb": partial(options.integer, least=0),
}
_PROPERTIES: dict[str, _Check] = {
    **_SHARED,
    "table_blocksize": lambda name, value: _megabytes(name, value),
    "table_blocklet_size": lambda name, value: _megabytes(name, value),
}
LOAD_OPTIONS: dict[str, _Check] = {
    **_SHARED,
    "scale_factor": partial(options.integer, least=1, most=300),
    "sort_column_bounds": lambda name, value: value,
}


def check_properties(fields: Fields, properties: Mapping[str, str]) -> None:
    _check(_PROPERTIES, properties)
    _columns("SORT_COLUMNS", fields, properties)
    if len(_columns("RANGE_COLUMN", fields, properties)) > 1:
        raise options.invalid("RANGE_COLUMN", properties["range_column"], "one column")


def check_load_options(given: Mapping[str, str]) -> None:
    _check(LOAD_OPTIONS, given)


def _check(checks: Mapping[str, _Check], given: Mapping[str, str]) -> None:
    for name, value in given.items():
        if name in checks:
            checks[name](name.upper(), value)


def _megabytes(name: str, value: object) -> int:
    return options.integer(name, str(value).upper().removesuffix("B").removesuffix("M"), least=1)


def _columns(name: str, fields: Fields, properties: Mapping[str, str]) -> Fields:
    listed = properties.get(name.lower(), "")
    try:
        return fields.select([each.strip(" `") for each in listed.split(",") if listed.strip()])
    except ProgrammingError as error:
        raise ProgrammingError(f"{name}: {error}") from None
