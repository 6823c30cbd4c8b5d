"""paritop: does a converted model still compute the same thing?

The names below, with those in `paritop.events` and `paritop.results`, are the public API. The rest may change.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from paritop.api import check, compare
    from paritop.engine import Engine
    from paritop.errors import ParitopError, UsageError
    from paritop.results import Cell, Pair, Report, Result, Verdict
    from paritop.settings import Settings

__all__ = [
    "Cell",
    "Engine",
    "Pair",
    "ParitopError",
    "Report",
    "Result",
    "Settings",
    "UsageError",
    "Verdict",
    "check",
    "compare",
]

_MODULES = {
    "api": ("Engine", "check", "compare"),
    "errors": ("ParitopError", "UsageError"),
    "results": ("Cell", "Pair", "Report", "Result", "Verdict"),
    "settings": ("Settings",),
}


def __getattr__(name: str) -> object:
    """Import a public name on first use, since workers and `paritop --help` import this package and need none."""
    for module, names in _MODULES.items():
        if name == module or name in names:
            loaded = importlib.import_module(f"paritop.{module}")
            return loaded if name == module else getattr(loaded, name)
    raise AttributeError(f"module 'paritop' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
