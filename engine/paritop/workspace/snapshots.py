"""Private copies of models. Converters overwrite files that a runtime has mapped, so checks run on these."""

import shutil
import tempfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from paritop.core.home import cache_dir
from paritop.errors import ModelError, ParitopError, UsageError
from paritop.formats.description import HDF5_MAGIC, ZIP_MAGIC, Format

_FOREIGN = {
    b"version https://git-lfs": "is a Git LFS pointer, not the model itself. Run `git lfs pull`",
    ZIP_MAGIC: "is a zip archive, such as a PyTorch or Keras checkpoint, not {title}. Export it to {title}",
    HDF5_MAGIC: "is an HDF5 file, not {title}. Export it to {title}",
    b"\x80\x02": "is a Python pickle, not {title}. Export it to {title}",
    b"<!doctype html": "is a web page, not {title}. Download the model again from its raw link",
    b"<html": "is a web page, not {title}. Download the model again from its raw link",
}
_SWEEP_SECONDS = 120


class SnapshotStore:
    """One folder for each running paritop, locked so that a later one can tell when it was abandoned."""

    def __init__(self) -> None:
        try:
            parent = cache_dir("snapshots")
            with FileLock(parent / "sweep.lock", timeout=_SWEEP_SECONDS):
                _sweep(parent)
                self._root = Path(tempfile.mkdtemp(dir=parent))
                self._lock = FileLock(self._root / "lock", thread_local=False)
                self._lock.acquire()
        except Timeout as held:
            raise ParitopError(f"Another paritop does not let go of {held.lock_file}. Resume it, or end it") from None
        except OSError as problem:
            raise UsageError(
                f"paritop cannot write to {problem.filename}: {problem.strerror}. Set PARITOP_HOME to a writable folder"
            ) from None

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._root))

    def keep_only(self, folders: Collection[Path]) -> None:
        for folder in set(self._root.iterdir()).difference(folders):
            shutil.rmtree(folder, ignore_errors=True)

    def close(self) -> None:
        self._lock.release()
        shutil.rmtree(self._root, ignore_errors=True)


def _sweep(parent: Path) -> None:
    for folder in parent.iterdir():
        if folder.is_dir():
            with suppress(Timeout, OSError), FileLock(folder / "lock", blocking=False):
                shutil.rmtree(folder, ignore_errors=True)


def refuse_foreign(copy: Path, name: str, kind: Format) -> None:
    """Name what a file really is, when that is something that people often have in a model's place."""
    with copy.open("rb") as file:
        start = file.read(256)
    head = start.lstrip().lower()
    if not head:
        raise ModelError(f"{name} is empty. Convert or download it again")
    if kind.identifier and start.startswith(kind.identifier[1], kind.identifier[0]):
        return
    for magic, problem in _FOREIGN.items():
        if magic not in kind.containers and head.startswith(magic.lower()):
            raise ModelError(f"{name} {problem.format(title=kind.title)}")
