"""The `widelimit` command: arguments, reports and output files."""

from widelimit.cli.app import main

__all__ = ["main"]
