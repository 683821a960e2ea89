"""CSV and delimited text, on one reader and one writer."""

from headrace.schemes.csv.scheme import Csv, TextDelimited, from_properties

__all__ = ["Csv", "TextDelimited", "from_properties"]
