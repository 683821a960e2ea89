"""Reads and writes every statement but queries, in the spellings of Hive, Tajo and CarbonData."""
