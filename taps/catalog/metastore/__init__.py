"""A Hive Metastore as a read-only catalog. It needs the `hive` extra."""
