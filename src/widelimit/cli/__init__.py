"""The `widelimit` command, and the reading of users' table files."""

from widelimit.cli.app import main

__all__ = ["main"]
