"""Finding the models in a folder."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from paritop.core.listing import files_below, matching
from paritop.core.model import UserPython
from paritop.core.paths import is_skipped, natural_order, stamp
from paritop.formats.description import Format
from paritop.formats.registry import folder_formats, format_of, near_miss_of
from paritop.formats.unsupported import unsupported_format
from paritop.workspace.recording import DATA_SET

CLOCK_SECONDS = 3.0
"""A folder that changed more recently might change again under the same time stamp."""


@dataclass(frozen=True)
class ModelFiles:
    """A model on disk."""

    kind: Format
    path: Path
    """Its main file, or a SavedModel's folder."""
    files: tuple[Path, ...]
    """All its files that can be known without reading it, the main one first."""
    python: UserPython | None = None
    """Where paritop.toml asks for it to be loaded."""

    @property
    def folder(self) -> Path:
        """Where its tokenizer and its configuration would lie."""
        return self.path if self.kind.folder_weights else self.path.parent


@dataclass
class FolderListing:
    """Everything is named by its path in the folder, with forward slashes."""

    models: dict[str, ModelFiles] = field(default_factory=dict)
    recordings: list[str] = field(default_factory=list)
    """The first test_data_set_N of each folder that has any."""
    unreadable: list[str] = field(default_factory=list)
    near_misses: list[str] = field(default_factory=list)
    """Checkpoints and the like, which are no models."""
    unsupported: list[str] = field(default_factory=list)
    """What is named like a model of a format that paritop does not run."""
    links: list[str] = field(default_factory=list)
    """Symbolic links to other folders with models, which are not searched."""


class FolderContents(NamedTuple):
    """What matters in one folder."""

    version: tuple[int, int, int] | None
    folders: list[str]
    models: dict[str, ModelFiles | None]
    """By name, which is empty for the folder itself. None if that can change while the folder does not."""
    is_environment: bool
    near_misses: list[str]
    unsupported: list[str]
    links: list[str]


ListingCache = dict[str, FolderContents]


def identify(path: Path) -> ModelFiles | None:
    """The model at a path, judged by names alone."""
    for each in folder_formats():
        folder = path.parent if path.name == each.folder_marker else path
        if stamp(folder / each.folder_marker):
            weights = next(filter(None, (_matching_any(folder, (glob,)) for glob in each.folder_weights)), [])
            others = _matching_any(folder, each.folder_files)
            if each.folder_weights and not weights:
                continue
            rest = sorted(file for part in each.folder_parts for file in files_below(folder / part))
            return ModelFiles(each, folder, (folder / each.folder_marker, *weights, *others, *rest))
    kind = format_of(path.name)
    if kind is None or os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises where it may not look)
        return None
    spellings = [(path.with_suffix(suffix), path.with_suffix(suffix.upper())) for suffix in kind.companion_suffixes]
    companions = [next(filter(stamp, either), None) for either in spellings]
    return ModelFiles(kind, path, (path, *filter(None, companions)))


def _matching_any(folder: Path, globs: tuple[str, ...]) -> list[Path]:
    return sorted(file for each in globs for file in matching(folder, each))


def find_models(folder: Path, ignored: Callable[[str], bool], known: ListingCache) -> FolderListing:
    """Search a folder for models, and bring `known` up to date.

    Hidden entries, virtual environments and links to folders are passed over.
    """
    listing, before, pending = FolderListing(), known.copy(), [""]
    known.clear()
    while pending:
        here = pending.pop()
        try:
            contents = known[here] = _contents(folder / here, before.get(here))
        except OSError as problem:
            if isinstance(problem, PermissionError):
                listing.unreadable.append(here.rstrip("/") or ".")
            continue
        if contents.is_environment and here:
            continue
        folders = [name for name in contents.folders if not ignored(f"{here}{name}/")]
        if sets := sorted(filter(DATA_SET.fullmatch, folders), key=natural_order):
            listing.recordings.append(here + sets[0])
        pending += [f"{here}{name}/" for name in reversed(folders) if not DATA_SET.fullmatch(name)]
        listing.near_misses += [here + name for name in contents.near_misses if not ignored(here + name)]
        listing.unsupported += [here + name for name in contents.unsupported if not _is_ignored(here + name, ignored)]
        links = [here + name for name in contents.links if not _is_ignored(here + name, ignored)]
        listing.links += [name for name in links if _leads_to_other_models(folder, name, before, known)]
        for name, found in contents.models.items():
            place = here + name if name else here.rstrip("/") or "."
            if not ignored(place) and (current := found or identify(folder / place)):
                listing.models[place] = current
    return listing


def models_in(folder: Path) -> list[ModelFiles]:
    """The conversions that an export's folder stands for. A SavedModel stands for itself."""
    if not os.path.isdir(folder) or ((own := identify(folder)) and not own.kind.folder_weights):  # noqa: PTH112
        return []
    found = find_models(folder, lambda _: False, {}).models
    return [found[name] for name in sorted(found) if not found[name].kind.folder_weights]


def _is_ignored(name: str, ignored: Callable[[str], bool]) -> bool:
    """Whether the name is ignored, either as a file or as a folder."""
    return ignored(name) or ignored(f"{name}/")


def _leads_to_other_models(folder: Path, link: str, before: ListingCache, known: ListingCache) -> bool:
    """Whether a link leads out of the folder to models. Only its top level is listed, since it may be a data set."""
    with suppress(OSError):
        if not (folder / link).resolve().is_relative_to(folder.resolve()):
            contents = known[f"{link}/"] = _contents(folder / link, before.get(f"{link}/"))
            return bool(contents.models)
    return False


def _contents(path: Path, before: FolderContents | None) -> FolderContents:
    """List a folder, or reuse `before` if no name in it has changed. So a data set beside the models costs nothing."""
    status = path.stat()
    version = status.st_ino, status.st_mtime_ns, status.st_ctime_ns
    if before and before.version == version:
        return before
    settled = time.time() - max(status.st_mtime, status.st_ctime) > CLOCK_SECONDS
    folders, models, is_environment = [], dict[str, ModelFiles | None](), False
    near_misses, unsupported, links = [], [], []
    markers = {kind.folder_marker for kind in folder_formats()}
    with os.scandir(path) as entries:
        for entry in entries:
            name = entry.name
            if (other := unsupported_format(name)) and other.is_folder == entry.is_dir() and not is_skipped(name):
                unsupported.append(name)
            elif entry.is_dir(follow_symlinks=False):
                if not is_skipped(name):
                    folders.append(name)
            elif name in markers:
                models[""] = None
            elif (kind := format_of(name)) and _looks_like_a_model(path / name, kind):
                models[name] = None if entry.is_symlink() or kind.companion_suffixes else identify(path / name)
            elif near_miss_of(name) and not is_skipped(name):
                near_misses.append(name)
            elif entry.is_symlink() and os.path.isdir(entry.path) and not is_skipped(name):  # noqa: PTH112
                links.append(name)
            is_environment |= name == "pyvenv.cfg"
    others = sorted(near_misses), sorted(unsupported), sorted(links)
    return FolderContents(version if settled else None, sorted(folders), models, is_environment, *others)


def _looks_like_a_model(path: Path, kind: Format) -> bool:
    if is_skipped(path.name) or kind.is_lookalike(path.name):
        return False
    if not kind.needs_content_marker(path):
        return True
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return kind.content_marker in file.read(512)
    return False
