"""Where paritop keeps its own files: never in the watched folder."""

import os
from pathlib import Path

import platformdirs


def cache_dir(name: str) -> Path:
    """A folder for things that can be made again. It is created on demand."""
    root = _under_home("cache") or platformdirs.user_cache_path("paritop")
    (root / name).mkdir(parents=True, exist_ok=True)
    return root / name


def state_dir() -> Path:
    """The folder for what the user would miss."""
    return _under_home("state") or platformdirs.user_state_path("paritop")


def _under_home(name: str) -> Path | None:
    home = os.environ.get("PARITOP_HOME")
    return Path(home).expanduser().absolute() / name if home else None
