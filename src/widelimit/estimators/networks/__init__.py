"""Trained networks as plain arrays. They predict with NumPy alone, so that a short job starts quickly."""
