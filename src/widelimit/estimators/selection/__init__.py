"""Choosing how to train the estimators' networks, and training them."""
