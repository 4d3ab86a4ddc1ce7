"""Figures of results. Import a figure from its own module, so that only its users load Matplotlib."""
