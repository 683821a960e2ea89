"""Turns the options of LOAD DATA and the properties of text tables into rules."""

import re
from dataclasses import replace
from functools import partial

from headrace.core import options
from headrace.core.casts import TextFormat
from headrace.core.errors import NotSupportedError, ProgrammingError
from headrace.schemes.csv.dialect import EARLIER_WIDTHS, Blanks, Dialect, Rules
from headrace.schemes.lines import Framing, GivenOptions

_LEVELS = tuple("\1\2\3\4\5\6\7\10")
_SPELLED_OUT = re.compile(r"(?:\\[tnr]|\\[0-3][0-7]{2}|\\u[0-9A-Fa-f]{4})+")


def csv_rules(given: GivenOptions) -> Rules:
    header = given.take("header", options.boolean, not given.has("fileheader"))
    if header and given.has("fileheader"):
        raise ProgrammingError("FILEHEADER is for files that have no header: drop HEADER=true.")
    levels = [given.take(f"complex_delimiter_level_{n}", _one, _LEVELS[n - 1]) for n in (1, 2, 3)]
    dialect = Dialect(
        delimiter=given.take("delimiter", _one, ","),
        quote=given.take("quotechar", _one_or_none, '"'),
        escape=given.take("escapechar", _one_or_none, "\\"),
        null=given.take("serialization_null_format", _text, "\\N"),
        levels=(*levels, *_LEVELS[3:]),
    )
    separator = given.take("line_separator", partial(_characters, least=1, most=2), "")
    if separator and (set(separator) == {dialect.delimiter} or set(separator) & {dialect.quote}):
        raise ProgrammingError("LINE_SEPARATOR must differ from DELIMITER and QUOTECHAR.")
    taken = dialect.quote + dialect.escape + dialect.null + separator
    guesses = ";\t|" if header and not given.has("delimiter") else ""
    return Rules(
        _checked(dialect, separator, "DELIMITER", "SERIALIZATION_NULL_FORMAT"),
        _format(given, binary="raw"),
        Framing(separator.encode() or None, given.take("encoding", _encoding, "utf-8")),
        Blanks.SKIP if given.take("skip_empty_line", options.boolean, True) else Blanks.NULL_ROW,
        multiline=given.take("multiline", options.boolean, None),
        header=header,
        header_assumed=header and not given.has("header"),
        delimiters=tuple(guess for guess in guesses if guess not in taken),
        file_header=given.take("fileheader", _names, None),
        comment=given.take("commentchar", _one_or_none, None),
        empty_is_bad=given.take("is_empty_data_bad_record", options.boolean, False),
        max_columns=given.take("maxcolumns", partial(options.integer, least=1), 2000),
    )


def table_rules(given: GivenOptions, form: str) -> Rules:
    if given.take("skip.footer.line.count", partial(options.integer, least=0), 0):
        raise NotSupportedError("skip.footer.line.count is not supported. Remove the footers.")
    encoding = given.take("serialization.encoding", _encoding, "utf-8")
    return Rules(
        _hive(given)
        if form == "hive"
        else _opencsv(given)
        if form == "opencsv"
        else _tajo(given, form),
        replace(_format(given, binary="base64"), exact=True),
        Framing(None, given.take("encoding", _encoding, encoding)),
        Blanks.TABLE,
        multiline=given.take("multiline", options.boolean, None),
        empty_is_text=form in ("text", "csv"),
        table=True,
        earlier_widths=given.take(EARLIER_WIDTHS, _widths, ()),
    )


def _tajo(given: GivenOptions, form: str) -> Dialect:
    several = partial(_characters, least=1, most=None)
    delimiter = given.take("delimiter", several, "," if form == "csv" else "|")
    delimiter = given.take("text.delimiter", several, delimiter)
    dialect = Dialect(
        delimiter,
        quote=given.take("quote_char", _one_or_none, '"' if form == "csv" else ""),
        escape="",
        null=given.take("text.null", _text, "\\N"),
        levels=tuple(level for level in _LEVELS[1:] if level not in delimiter),
    )
    return _checked(dialect, "", "text.delimiter", "text.null")


def _hive(given: GivenOptions) -> Dialect:
    given.take("line.delim", _line_feed, None)
    # Hive before version 3 stored this property misspelled.
    collection = given.take("colelction.delim", _hive_byte, _LEVELS[1])
    dialect = Dialect(
        given.take("field.delim", _hive_byte, given.take("serialization.format", _hive_byte, "\1")),
        quote="",
        escape=given.take("escape.delim", _one_or_none, ""),
        null=given.take("serialization.null.format", _text, "\\N"),
        levels=(
            given.take("collection.delim", _hive_byte, collection),
            given.take("mapkey.delim", _hive_byte, _LEVELS[2]),
            *_LEVELS[3:],
        ),
        hive=True,
    )
    return _checked(dialect, "", "field.delim", "serialization.null.format")


def _opencsv(given: GivenOptions) -> Dialect:
    dialect = Dialect(
        given.take("separatorchar", _one, ","),
        quote=given.take("quotechar", _one_or_none, '"'),
        escape=given.take("escapechar", _one_or_none, "\\"),
        null=given.take("serialization.null.format", _text, "\\N"),
        levels=_LEVELS[1:],
    )
    return _checked(dialect, "", "separatorChar", "serialization.null.format")


def _checked(dialect: Dialect, separator: str, delimiter_name: str, null_name: str) -> Dialect:
    line_ends = set() if separator else {"\r", "\n"}
    if set(dialect.delimiter) & {dialect.quote, dialect.escape, *line_ends}:
        wanted = "free of line breaks and of the quote and escape characters"
        raise options.invalid(delimiter_name, dialect.delimiter, wanted)
    if {dialect.quote, dialect.escape} & line_ends:
        raise ProgrammingError("QUOTECHAR and ESCAPECHAR cannot be line breaks.")
    if dialect.delimiter in dialect.null or set(dialect.null) & {dialect.quote, *line_ends}:
        raise options.invalid(null_name, dialect.null, "free of delimiters, quotes and line breaks")
    # A quote that escapes a quote is the doubling that always applies.
    escape = "" if dialect.escape == dialect.quote else dialect.escape
    return replace(dialect, escape=escape, null_option=null_name)


def _format(given: GivenOptions, binary: str) -> TextFormat:
    return TextFormat(
        date=given.take("dateformat", _text, None),
        timestamp=given.take("timestampformat", _text, None),
        binary=given.take("binary_decoder", _decoder, binary),
    )


def _decoder(name: str, value: object) -> str:
    return options.choice(name, value, ("base64", "hex")) if value != "" else "raw"


def _text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise options.invalid(name, value, "text")
    return value


def _characters(name: str, value: object, least: int, most: int | None) -> str:
    text = _text(name, value)
    if _SPELLED_OUT.fullmatch(text):  # As in '\\t', which DDL in the wild often has.
        text = text.encode().decode("unicode_escape")
    if not least <= len(text) <= (most or len(text)):
        wanted = {1: "one character", 2: "one or two characters", None: "one or more characters"}
        raise options.invalid(name, value, wanted[most])
    return text


_one = partial(_characters, least=1, most=1)
_one_or_none = partial(_characters, least=0, most=1)


def _hive_byte(name: str, value: object) -> str:
    """Hive reads a number as the code of a character."""
    if re.fullmatch(r"[0-9]{1,3}", str(value)) and int(str(value)) < 128:
        return chr(int(str(value)))
    return _characters(name, value, 1, None)


def _line_feed(name: str, value: object) -> None:
    if _hive_byte(name, value) != "\n":
        raise options.invalid(name, value, r"'\n'")


def _names(name: str, value: object) -> tuple[str, ...]:
    names = value if isinstance(value, list | tuple) else _text(name, value).split(",")
    return tuple(_text(name, each) for each in names)


def _widths(name: str, value: object) -> tuple[int, ...]:
    return tuple(options.integer(name, each, least=1) for each in _names(name, value))


def _encoding(name: str, value: object) -> str:
    try:
        "a".encode(_text(name, value)).decode(str(value), "replace")
    except (LookupError, ValueError):
        raise options.invalid(name, value, "an encoding such as UTF-8 or windows-1252") from None
    return str(value)
