"""The command line. `main` is what the `paritop` script calls."""

from paritop_tui.cli.entry_point import main

__all__ = ["main"]
