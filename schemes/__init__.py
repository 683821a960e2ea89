"""How rows are stored. A scheme knows streams, not paths."""
