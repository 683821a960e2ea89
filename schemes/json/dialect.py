"""The rules in which the two forms of JSON table, and their options, differ."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from headrace.core import options
from headrace.schemes.lines import GivenOptions

_MAPPING_PREFIXES = ("mapping.", "mapping_")


@dataclass(frozen=True)
class Dialect:
    # OpenX's form: loose syntax, arrays and blank lines as records, and strictly one to a line.
    serde: bool = False
    ignores_malformed: bool = False
    ignores_case: bool = True
    dots_in_keys: bool = False
    explicit_null: bool = False
    mapping: Mapping[str, str] = field(default_factory=dict)  # By lower-case field name.
    date_format: str | None = None
    timestamp_format: str | None = None

    @staticmethod
    def take(given: GivenOptions, serde: bool) -> "Dialect":
        mapping = given.take("mapping", _mapping, {})
        for name in given.names:
            if name.lower().startswith(_MAPPING_PREFIXES):
                mapping[name[len("mapping.") :].lower()] = given.take(name, _text, "")
        return Dialect(
            serde,
            ignores_malformed=given.take("ignore.malformed.json", options.boolean, False),
            ignores_case=given.take("case.insensitive", options.boolean, True),
            dots_in_keys=given.take("dots.in.keys", options.boolean, False),
            explicit_null=given.take("explicit.null", options.boolean, False),
            mapping=mapping,
            date_format=given.take("dateformat", _text, None),
            timestamp_format=given.take("timestampformat", _text, None),
        )

    @property
    def lowers_keys(self) -> bool:
        """Whether all keys lose their case, and not just for the comparison with names."""
        return self.serde and self.ignores_case

    def key_of(self, name: str) -> str:
        """The key that a column or a struct's field is read from and written as."""
        return self.mapping.get(name.lower(), name if self.ignores_case else name.lower())


def _text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise options.invalid(name, value, "text")
    return value


def _mapping(name: str, value: object) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise options.invalid(name, value, "a dict from field names to keys")
    return {_text(name, field).lower(): _text(name, key) for field, key in value.items()}
