"""Apache Parquet files."""

from headrace.schemes.parquet.scheme import Parquet, from_properties

__all__ = ["Parquet", "from_properties"]
