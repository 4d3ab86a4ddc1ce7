"""Mean-field uncertainty for wide two-layer neural networks."""

import lazy_loader

from widelimit.runtime import forks  # noqa: F401  It must see forks made before any other name is used.

# The public names are listed in __init__.pyi and load on first use, so `widelimit --help` skips JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
