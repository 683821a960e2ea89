"""From SQL text to stages. Nothing here uses Beam."""
