"""The `tamis` command."""

from tamis.cli.app import main

__all__ = ["main"]
