"""Failures that are not a malformed argument. Both are `ValueError`s: other settings cure them."""


class DivergenceError(ValueError):
    """Training blew up at this step size."""


class UnresolvedError(ValueError):
    """A solver could not reach an answer that it can vouch for."""
