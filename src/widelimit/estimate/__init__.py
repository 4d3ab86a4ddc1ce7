"""From the arrays of a few runs to a law."""
