"""The files that a path in paritop.toml stands for, with those that they lead to. It blocks."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from paritop.config.schema import Columns
from paritop.core.paths import FileStamp, StampedFiles, expand_glob, stamp
from paritop.data import data_yaml, tables
from paritop.data.data_set import DataFiles, DataKind, files_inside, kind_of_file
from paritop.data.loading import labels_beside
from paritop.data.yolo_labels import label_folders
from paritop.errors import ModelError


def named_files(folder: Path, pattern: str, suffixes: tuple[str, ...] = ("",)) -> StampedFiles:
    """The files that a path or a glob names, with their stamps. A folder stands for all the files in it."""
    paths = []
    for path in (folder / name for name in expand_glob(folder, pattern)):
        paths += files_inside(path) or [path]
    return stamped(path for path in paths if path.name.lower().endswith(suffixes))


def data_files(folder: Path, name: str, columns: Iterable[Columns]) -> DataFiles:
    """The files of a data set, with the samples and labels that they refer to.

    `columns` are all the ways in which some pair reads a table.
    """
    path = Path(os.path.normpath(folder / name.replace("\\", "/")))
    files = tuple((Path(os.path.normpath(each)), seen) for each, seen in named_files(folder, name))
    paths, others = [each for each, _ in files], list[Path]()
    if paths == [path] and path.suffix.lower() in tables.SUFFIXES:
        others = [sample for each in columns for sample in _samples_in(*files[0], each)]
    elif paths == [path] and path.suffix.lower() in data_yaml.SUFFIXES:
        others = _files_of_data_yaml(path)
    elif paths == [path] and kind_of_file(path.name) is DataKind.ARRAYS:
        others = [labels_beside(path)]
    return DataFiles(path, files, stamped([*others, *_label_files([*paths, *others])]))


def stamped(paths: Iterable[Path]) -> StampedFiles:
    """The paths that exist, each once and with its stamp."""
    return tuple((path, seen) for path in dict.fromkeys(paths) if (seen := stamp(path)))


def _files_of_data_yaml(file: Path) -> list[Path]:
    """The files that a data.yaml refers to: the lists of its pictures, and the pictures."""
    try:
        described = data_yaml.DataYaml.read(file)
        return [*described.places, *described.pictures()]
    except ModelError:  # The check reports it.
        return []


@lru_cache(16)
def _samples_in(table: Path, seen: FileStamp | None, columns: Columns) -> tuple[Path, ...]:
    try:
        return tuple(item.content for item in tables.read_table(table, columns).items if isinstance(item.content, Path))
    except ModelError:  # The check reports it.
        return ()


def _label_files(samples: Sequence[Path]) -> list[Path]:
    """The label files of these pictures.

    Each label folder is listed once, which is cheaper than a search per picture.
    """
    pictures = [path for path in samples if kind_of_file(path.name) is DataKind.PICTURES]
    wanted, found = {f"{path.stem}.txt".lower() for path in pictures}, []
    for place in {place for folder in {path.parent for path in pictures} for place in label_folders(folder)}:
        with suppress(OSError, ValueError):
            found += [path for path in place.iterdir() if path.name.lower() in wanted]
    return sorted(found)
