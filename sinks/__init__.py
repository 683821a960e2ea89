"""How rows are staged and committed."""
