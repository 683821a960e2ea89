"""SET and RESET, and Hive's variables."""

import re
from collections.abc import Mapping
from dataclasses import asdict, replace

from headrace.core import options
from headrace.core.errors import NotSupportedError, ProgrammingError, unknown_name
from headrace.pipeline.statements.outcome import Outcome, listing
from headrace.pipeline.statements.session import Session
from headrace.sql.ddl import statements as s

_OWN = "headrace."
_VARIABLE = "hivevar:"
_TIMEOUT = "hive.query.timeout.seconds"
_ZONE_KEYS = ("timezone", "time zone", "hive.local.time.zone", "spark.sql.session.timezone")
# Scripts are full of these. They tune another engine, and no result here depends on them.
_OTHER_ENGINES = (
    *("hive.", "mapred.", "mapreduce.", "tez.", "yarn.", "dfs.", "io.", "spark.", "carbon."),
    *("orc.", "parquet.", "avro.", "tajo.", "llap."),
)
# These would change results, so they are accepted only at the value that holds here anyway.
_FIXED = {
    "hive.exec.default.partition.name": "__hive_default_partition__",
    "hive.support.quoted.identifiers": "column",
    "hive.txn.valid.writeids": None,
    "hive.variable.substitute": "true",
    "hive.lazysimple.extended_boolean_literal": "false",
    "orc.force.positional.evolution": "false",
    "parquet.column.index.access": "false",
    "spark.sql.casesensitive": "false",
    "spark.sql.sources.partitionoverwritemode": "dynamic",
    "carbon.date.format": "yyyy-mm-dd",
    "carbon.timestamp.format": "yyyy-mm-dd hh:mm:ss",
    "carbon.bad.records.action": "fail",
}
_REFERENCE = re.compile(r"\$\{(hivevar:|hiveconf:)?([\w.]+)\}")


def set_or_show(session: Session, statement: s.Set) -> Outcome | None:
    if statement.key is None:
        return listing("key string, value string", _all(session).items())
    key, value = _canonical(statement.key), statement.value
    if value is None:
        if key not in (known := _all(session)):
            raise unknown_name("setting", statement.key, known)
        return listing("key string, value string", [(key, known[key])])
    if key.startswith(_OWN):
        session.settings = session.settings.changed(key.removeprefix(_OWN), value)
    elif key.startswith(_VARIABLE):
        session.variables[key.removeprefix(_VARIABLE)] = value
    else:
        _check_other(session, key, value)
        session.other_settings[key] = value
    return None


def reset(session: Session, statement: s.Reset) -> None:
    if statement.key is None:
        session.settings = session.initial_settings
        session.other_settings.clear()
        return
    key, initial = _canonical(statement.key), asdict(session.initial_settings)
    if key.startswith(_OWN):
        if (name := key.removeprefix(_OWN)) not in initial:
            raise unknown_name("setting", statement.key, _all(session))
        session.settings = replace(session.settings, **{name: initial[name]})
    session.other_settings.pop(key, None)
    session.variables.pop(key.removeprefix(_VARIABLE), None)


def substituted(session: Session, text: str) -> str:
    """The text with its variables filled in. As in Hive, a bare `${name}` that is none stays."""

    def value(found: re.Match[str]) -> str:
        prefix, name = found[1], found[2].lower()
        known = session.other_settings if prefix == "hiveconf:" else session.variables
        if prefix and name not in known:
            raise unknown_name("variable", prefix + found[2], (prefix + each for each in known))
        return known.get(name, found[0])

    return _REFERENCE.sub(value, text)


def timeout_seconds(given: Mapping[str, str]) -> float:
    """How long the server lets a statement run. 0 is no limit."""
    text = given.get(_TIMEOUT, "0")
    if not (found := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)s?", text)):
        raise ProgrammingError(f'{_TIMEOUT} is a number of seconds, not "{text}".')
    return float(found[1])


def _canonical(key: str) -> str:
    key = key.lower().removeprefix("hiveconf:")
    return "headrace.timezone" if key in _ZONE_KEYS else key


def _check_other(session: Session, key: str, value: str) -> None:
    if key == "index_enabled":
        options.boolean("INDEX_ENABLED", value)
    elif key == _TIMEOUT:
        timeout_seconds({key: value})
    elif key in _FIXED and value.lower() != _FIXED[key]:
        raise NotSupportedError(f"SET {key}={value} is not supported: it would change results.")
    elif not key.startswith(_OTHER_ENGINES):
        error = unknown_name("setting", key, _all(session))
        raise type(error)(f"{error} A variable is set with SET hivevar:{key}=...")


def _all(session: Session) -> dict[str, str | None]:
    own = {_OWN + name: _shown(value) for name, value in asdict(session.settings).items()}
    variables = {_VARIABLE + name: value for name, value in session.variables.items()}
    return {**own, **session.other_settings, **variables}


def _shown(value: object) -> str | None:
    if isinstance(value, bool):
        return str(value).lower()
    return None if value is None else str(value)
