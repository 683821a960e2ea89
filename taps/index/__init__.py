"""Indexes: their files, lookups in them, and the tap that reads only what a lookup has found."""
