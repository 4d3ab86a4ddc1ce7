"""The model file: what it holds, how that is laid out, and how older versions are read."""
