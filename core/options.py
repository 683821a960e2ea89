"""Checks the value of an option, whether SQL gives it as text or Python as an object."""

from collections.abc import Iterable

from headrace.core.errors import ProgrammingError


def invalid(name: str, value: object, wanted: str) -> ProgrammingError:
    return ProgrammingError(f"{name} must be {wanted}, not {value!r}.")


def boolean(name: str, value: object) -> bool:
    return choice(name, value, ("true", "false")) == "true"


def integer(name: str, value: object, least: int | None = None, most: int | None = None) -> int:
    try:
        number = int(str(value))
    except ValueError:
        raise invalid(name, value, "a whole number") from None
    if least is not None and number < least:
        raise invalid(name, value, f"at least {least}")
    if most is not None and number > most:
        raise invalid(name, value, f"at most {most}")
    return number


def choice(name: str, value: object, choices: Iterable[str]) -> str:
    """The one of `choices` that the value spells, ignoring case."""
    spellings = {word.lower(): word for word in choices}
    if (word := spellings.get(str(value).strip().lower())) is None:
        raise invalid(name, value, f"one of {', '.join(spellings.values())}")
    return word
