"""Reads JSON text as plain Python rows."""

from headrace.core.fields import Fields
from headrace.core.values import rows_of
from headrace.schemes.json import from_properties
from support.files import BytesFile, read_file


def serde(fields, properties=()):
    return from_properties(Fields(fields), dict(properties), "serde")


def tajo(fields, properties=()):
    return from_properties(fields and Fields(fields), dict(properties), "tajo")


def read(scheme, text, fields=None, split_bytes=None):
    """The outcome, with `rows` as tuples and `lines` as the numbers of the bad ones."""
    file = BytesFile(text.encode() if isinstance(text, str) else text, "in.json")
    outcome = read_file(scheme, file, fields, split_bytes=split_bytes)
    outcome.table.validate(full=True)
    types = [field.type for field in Fields(fields or outcome.table.schema)]
    outcome.rows = [row for batch in outcome.table.to_batches() for row in rows_of(batch, types)]
    outcome.lines = [record.line for record in outcome.bad]
    return outcome
