"""The files that a path in paritop.toml stands for, with those that they lead to. It blocks."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from paritop.config.schema import Columns
from paritop.core.paths import FileStamp, StampedFiles, expand_glob, is_skipped, natural_order, stamp
from paritop.data import tables
from paritop.data.data_set import DataFiles, DataKind, kind_of_file
from paritop.data.loading import labels_beside
from paritop.data.yolo_labels import box_folders
from paritop.errors import ModelError


def named_files(folder: Path, pattern: str, suffixes: tuple[str, ...] = ("",)) -> StampedFiles:
    """A folder stands for all the files in it."""
    paths = []
    for path in (folder / name for name in expand_glob(folder, pattern)):
        paths += sorted(_inside(path), key=natural_order) or [path]
    return stamped(path for path in paths if path.name.lower().endswith(suffixes))


def data_files(folder: Path, name: str, columns: Iterable[Columns]) -> DataFiles:
    """`columns` are all the ways in which some pair reads a table."""
    path = Path(os.path.normpath(folder / name.replace("\\", "/")))
    files = tuple((Path(os.path.normpath(each)), seen) for each, seen in named_files(folder, name))
    paths, others = [each for each, _ in files], list[Path]()
    if paths == [path] and path.suffix.lower() in tables.SUFFIXES:
        others = [sample for each in columns for sample in _samples_in(*files[0], each)]
    elif paths == [path] and kind_of_file(path.name) is DataKind.ARRAYS:
        others = [labels_beside(path)]
    return DataFiles(path, files, stamped([*others, *_box_files([*paths, *others])]))


def stamped(paths: Iterable[Path]) -> StampedFiles:
    """Those that exist, each once."""
    return tuple((path, seen) for path in dict.fromkeys(paths) if (seen := stamp(path)))


def _inside(folder: Path) -> Iterator[Path]:
    for here, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not is_skipped(name)]
        place = Path(here)
        yield from (place / name for name in names if not is_skipped(name))


@lru_cache(16)
def _samples_in(table: Path, seen: FileStamp | None, columns: Columns) -> tuple[Path, ...]:
    try:
        return tuple(item.content for item in tables.read_table(table, columns).items if isinstance(item.content, Path))
    except ModelError:  # The check reports it.
        return ()


def _box_files(samples: Sequence[Path]) -> list[Path]:
    """One listing for each folder costs less than a search for each picture."""
    pictures = [path for path in samples if kind_of_file(path.name) is DataKind.PICTURES]
    wanted, found = {f"{path.stem}.txt".lower() for path in pictures}, []
    for place in {place for folder in {path.parent for path in pictures} for place in box_folders(folder)}:
        with suppress(OSError, ValueError):
            found += [path for path in place.iterdir() if path.name.lower() in wanted]
    return sorted(found)
