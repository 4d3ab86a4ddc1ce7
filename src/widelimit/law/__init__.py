"""The law of predictions over retrainings, and the questions that it answers. NumPy and SciPy only."""
