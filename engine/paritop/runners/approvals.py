"""What the user has allowed to run, and in which folder. Opening a stranger's folder runs nothing from it."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from textwrap import shorten

from paritop.core import system
from paritop.core.home import state_dir
from paritop.core.model import UserPython
from paritop.errors import UnapprovedError, UsageError


class Approvals:
    """The user's approvals. Each is an empty file, named by the hash of the folder's path and the exact text."""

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

    def migrate(self, model: str, path: Path, python: UserPython | None, code: str) -> None:
        """Replace an approval in the old format, which covers a model's path whatever is saved there.

        It passes on to the model's interpreter, and to the code in the file if that has not changed since.
        """
        earlier = self._marker(f"the code that may be pickled in `{model}`" + (f", in {python.name}" if python else ""))
        with suppress(OSError):
            given = earlier.stat().st_mtime_ns
            # Unlike its time of modification, nobody can set a file's time of change. Windows gives none.
            changed = max(path.stat().st_ctime_ns, path.lstat().st_ctime_ns)
            is_same = changed < given and system.NAME != system.WINDOWS
            for text in loading_texts(model, python, code if is_same else ""):
                self.grant(text)
            earlier.unlink()

    def _marker(self, text: str) -> Path:
        return state_dir() / "approved" / hashlib.sha256(os.fsencode(f"{self._folder}\0{text}")).hexdigest()


_HOW = "If you trust it, approve it (`a` in the dashboard, or `paritop approve`), or pass --allow-commands"


def unapproved(text: str, context: str = "") -> UnapprovedError:
    return UnapprovedError(f"{context}paritop.toml asks to run {text}. {_HOW}")


def loading_texts(model: str, python: UserPython | None, code: str) -> list[str]:
    """What the user approves before a model is loaded. `code` is what its format finds in it."""
    interpreter = [f"the interpreter `{python.name}`, to load models"] if python else []
    return interpreter + ([f"the code in `{model}`: {code}"] if code else [])


def unapproved_model(model: str, texts: Sequence[str]) -> UnapprovedError:
    what = shorten(" and ".join(texts), 200, placeholder=" and so on")
    return UnapprovedError(f"{model} has not been loaded, since that would run {what}. {_HOW}")
