"""The catalog, which maps names to taps."""
