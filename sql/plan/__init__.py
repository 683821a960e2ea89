"""The relational plan, its estimates and its rewrite rules."""
