"""Ensembles of real training runs."""
