"""A set of samples, as it lies on disk."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from paritop.core.paths import StampedFiles, is_skipped, natural_order
from paritop.core.tensors import Array
from paritop.errors import ModelError
from paritop.inputs import images
from paritop.inputs.tensor_files import StoredRows

LABEL_NAMES = ("label", "labels", "class", "target", "targets", "category", "y")


class DataKind(StrEnum):
    PICTURES = "pictures"
    TEXTS = "texts"
    SOUNDS = "sounds"
    ARRAYS = "arrays"


SUFFIXES = {
    DataKind.PICTURES: images.SUFFIXES,
    DataKind.SOUNDS: (".wav", ".flac", ".ogg", ".mp3", ".aiff", ".aif", ".opus"),
    DataKind.ARRAYS: (".npy", ".npz"),
}


class UnreadableSampleError(ModelError):
    """One sample cannot be used. The message says why, to follow the sample's name."""


@dataclass(frozen=True)
class DataFiles:
    """What `data` names, as it was at the last scan. Equal ones hold the same samples."""

    path: Path
    files: StampedFiles
    others: StampedFiles = ()
    """The files that `files` lead to: the samples that a table names, and labels that lie apart."""


@dataclass(frozen=True, slots=True)
class DataItem:
    name: str
    """A file's path from the data's own folder on, or FILE:LINE."""
    content: Path | tuple[str, ...] | int
    """A file, a text or a pair of texts, or a row of `DataSet.arrays`."""
    label: str = ""
    folders: tuple[str, ...] = ()
    """The folders between the data's folder and the file. One of them may be its label."""
    transcript: str = ""
    """What is said in a sound."""


@dataclass(frozen=True)
class Labelling:
    """What a data.yaml says about the labels."""

    names: tuple[str, ...] = ()
    keypoints: tuple[int, int] = (0, 0)
    """How many an object has, and how many values each of those has."""
    sigmas: tuple[float, ...] = ()
    """How loosely each keypoint is placed, for OKS."""


@dataclass(frozen=True, kw_only=True)
class DataSet:
    name: str
    kind: DataKind
    items: Sequence[DataItem]
    unreadable: Sequence[str] = ()
    """Samples that are known to be of no use before they are opened, each with the reason."""
    notes: Sequence[str] = ()
    arrays: Mapping[str, Array | StoredRows] = field(default_factory=dict)
    labelling: Labelling | None = None
    are_chats: bool = False
    """Each text is a list of messages, as JSON."""


def files_inside(folder: Path) -> list[Path]:
    found: list[Path] = []
    for here, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not is_skipped(name)]
        place = Path(here)
        found += (place / name for name in names if not is_skipped(name))
    return sorted(found, key=natural_order)


def kind_of_file(name: str) -> DataKind | None:
    return next((kind for kind, suffixes in SUFFIXES.items() if name.lower().endswith(suffixes)), None)
