"""The `pdlib` command: what oneDNN chooses for a problem in benchdnn's notation, and how fast that runs."""

from pdlib.cli.commands import main

__all__ = ["main"]
