"""The relational plan, its rewrite rules and its division into stages."""
