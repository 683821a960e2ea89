"""Runs one task of one stage, with DuckDB as its kernel."""
