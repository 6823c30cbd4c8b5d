"""What the user has allowed to run, and in which folder. Opening a stranger's folder runs nothing from it."""

import hashlib
import os
from pathlib import Path

from paritop.core.home import state_dir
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


def unapproved(text: str, context: str = "") -> UnapprovedError:
    return UnapprovedError(
        f"{context}paritop.toml asks to run {text}. If you trust it, approve it (`a` in the dashboard, or "
        "`paritop approve`), or pass --allow-commands"
    )
