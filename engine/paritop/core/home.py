"""Where paritop keeps its own files: never in the watched folder, and where no other user can read them."""

import os
from contextlib import suppress
from pathlib import Path
from stat import S_IMODE, S_IRWXG, S_IRWXO, S_IRWXU

import platformdirs


def cache_dir(name: str) -> Path:
    """A folder for things that can be made again. It is created on demand."""
    folder = _own_folder("cache", platformdirs.user_cache_path("paritop")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def state_dir() -> Path:
    """The folder for what the user would miss. If it cannot be created, writing to it says why."""
    return _own_folder("state", platformdirs.user_state_path("paritop"))


def make_private(path: Path) -> None:
    """Take all rights from other users, where the file system has such rights and the file is the user's own."""
    with suppress(OSError):
        if (mode := S_IMODE(path.stat().st_mode)) & (S_IRWXG | S_IRWXO):
            path.chmod(mode & ~(S_IRWXG | S_IRWXO))


def _own_folder(name: str, usual: Path) -> Path:
    home = os.environ.get("PARITOP_HOME")
    folder = Path(home).expanduser().absolute() / name if home else usual
    with suppress(OSError):
        folder.mkdir(S_IRWXU, parents=True, exist_ok=True)
    make_private(folder)
    return folder
