"""Apache Avro container files."""

from headrace.schemes.avro.scheme import Avro, from_properties

__all__ = ["Avro", "from_properties"]
