"""The copy of its source that a converter is given, so that a rewrite in place never touches the user's file.

The copy keeps its name and its path, under a hidden folder in the watched one, which a container can see too. Links
stand for its neighbours, and what the converter writes among them is moved to where it would have been. It blocks.
"""

import os
import secrets
import shutil
from collections.abc import Collection
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from paritop.core.paths import tidy_name

_PREFIX = ".paritop-source-"


class SourceCopy:
    def __init__(self, folder: Path, source: str, files: Collection[Path], output: str) -> None:
        """`files` are all those of the source. `output` is the path or glob of what the converter makes."""
        self._scratch = folder / f"{_PREFIX}{os.getpid()}-{secrets.token_hex(4)}"
        original = _normal(folder / source)
        self._root = folder if original.is_relative_to(folder) else original.parent
        self._files, self._output = set(map(_normal, files)), _normal(folder / output)
        self._folders = {parent for file in self._files for parent in file.parents}
        self._hard_links: dict[Path, int] = {}
        self.name = tidy_name(folder, str(self._scratch / original.relative_to(self._root)))
        """What stands for `{source}`."""
        self._shown = "" if self._root == folder else f"{Path(source).parent.as_posix()}/"

    def make(self) -> None:
        import psutil

        for each in self._scratch.parent.glob(f"{_PREFIX}*"):
            owner = each.name.removeprefix(_PREFIX).partition("-")[0]
            if owner.isdecimal() and not psutil.pid_exists(int(owner)):
                shutil.rmtree(each, ignore_errors=True)
        self._mirror(self._root, self._scratch)

    def deliver(self) -> None:
        """Move what the converter wrote beside the copy to beside the source."""
        self._move(self._scratch, self._root)

    def remove(self) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)

    def as_users(self, text: str) -> str:
        """What the converter printed, with the paths that the user knows."""
        return text.replace(f"{self._scratch.name}/", self._shown)

    def _mirror(self, folder: Path, copy: Path) -> None:
        copy.mkdir()
        for path in folder.iterdir():
            if path in self._files:
                shutil.copystat(path, shutil.copyfile(path, copy / path.name))
            elif path in self._folders or (path in self._output.parents and path.is_dir()):
                self._mirror(path, copy / path.name)  # A converter may clear its output's folder, but not a link.
            elif not (path.name.startswith(_PREFIX) or fnmatchcase(str(path), str(self._output))):
                self._link(path, copy / path.name)

    def _link(self, path: Path, link: Path) -> None:
        try:
            link.symlink_to(os.path.relpath(path.parent.resolve() / path.name, link.parent.resolve()), path.is_dir())
        except (OSError, ValueError):  # Windows lets few users make symbolic links.
            with suppress(OSError):
                link.hardlink_to(path)
                self._hard_links[link] = link.stat().st_ino

    def _move(self, made: Path, place: Path) -> None:
        for path in made.iterdir():
            home = place / path.name
            if home in self._files or path.is_symlink():
                continue
            if path.is_dir():
                home.mkdir(exist_ok=True)
                self._move(path, home)
            elif self._hard_links.get(path) != path.stat().st_ino:
                shutil.move(path, home)


def _normal(path: Path) -> Path:
    return Path(os.path.normpath(path))
