"""What the user has allowed to run, and in which folder. Opening a stranger's folder runs nothing from it."""

import hashlib
import os
from pathlib import Path

from paritop.core.home import state_dir
from paritop.core.model import UserPython
from paritop.errors import UnapprovedError, UsageError


class Approvals:
    """Each is an empty file, named by the hash of the folder's path and the exact text."""

    def __init__(self, folder: Path, allow_all: bool) -> None:
        self._folder, self._allow_all = folder.resolve(), allow_all

    def allows(self, text: str) -> bool:
        return self._allow_all or self._marker(text).exists()

    def grant(self, text: str) -> None:
        try:
            self._marker(text).parent.mkdir(parents=True, exist_ok=True)
            self._marker(text).touch()
        except OSError as problem:
            raise UsageError(f"The approval cannot be saved: {problem.strerror}. Set PARITOP_HOME") from None

    def _marker(self, text: str) -> Path:
        return state_dir() / "approved" / hashlib.sha256(os.fsencode(f"{self._folder}\0{text}")).hexdigest()


_HOW = "If you trust it, approve it (`a` in the dashboard, or `paritop approve`), or pass --allow-commands"


def unapproved(text: str, context: str = "") -> UnapprovedError:
    return UnapprovedError(f"{context}paritop.toml asks to run {text}. {_HOW}")


def loading_text(model: str, python: UserPython | None) -> str:
    """What the user approves for a model that can run code: its path, and not its bytes."""
    return f"the code that may be pickled in `{model}`" + (f", in {python.name}" if python else "")


def unapproved_model(model: str) -> UnapprovedError:
    return UnapprovedError(f"{model} has not been loaded, since that can run code that is pickled in it. {_HOW}")
