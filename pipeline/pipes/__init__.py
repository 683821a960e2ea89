"""Cascading's model: pipes and operations, which flows compile to the plans that SQL uses."""
