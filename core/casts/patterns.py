"""Splits Java date patterns, such as `dd/MM/yyyy 'at' HH:mm`, into their parts."""

import re
from typing import NamedTuple

from headrace.core.options import invalid

_PART = re.compile(r"([A-Za-z])\1*|''|'(?:[^']|'')+'|[^A-Za-z']")


class Letters(NamedTuple):
    """A run of one pattern letter: `yyyy` is Letters("y", 4)."""

    letter: str
    width: int


def tokenize(pattern: str, option: str = "A date pattern") -> list[Letters | str]:
    """Runs of letters, and the literal text between them, unquoted. Any letter is let through."""
    tokens: list[Letters | str] = []
    position = 0
    while position < len(pattern):
        if not (part := _PART.match(pattern, position)):
            raise invalid(option, pattern, "a Java date pattern with every quote closed")
        position = part.end()
        if part[1]:
            tokens.append(Letters(part[1], len(part[0])))
            continue
        text = part[0] if part[0] == "''" else part[0].removeprefix("'").removesuffix("'")
        text = text.replace("''", "'")
        if tokens and isinstance(tokens[-1], str):
            tokens[-1] += text
        else:
            tokens.append(text)
    return tokens
