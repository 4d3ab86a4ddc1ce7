"""Models of tables: scikit-learn shells round one fitted model, which itself needs only NumPy and pandas."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
