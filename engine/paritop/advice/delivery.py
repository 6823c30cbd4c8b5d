"""Handing the advised file over. Nothing is replaced, and a failure leaves nothing behind."""

import asyncio
import filecmp
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from paritop.errors import ParitopError, UsageError
from paritop.formats.description import Format
from paritop.formats.registry import FORMATS, list_formats
from paritop.workspace.kinship import mended_path

if TYPE_CHECKING:
    from paritop.advice.adviser import Advised

_CHUNK_BYTES = 1 << 24


def _files(path: Path, kind: Format) -> Iterator[Path]:
    """All the files that a model of this name may have."""
    yield path
    yield from map(path.with_suffix, kind.companion_suffixes)
    yield from (path.with_name(path.name + ending) for ending in kind.mixed_data_endings)


def free_name(conversion: Path, kind: Format) -> Path:
    """A free path beside the conversion, with a name that pairs it with the same source."""
    paths = (mended_path(conversion, kind, number) for number in count(1))
    return next(
        path
        for path in paths
        if not any(map(os.path.lexists, _files(path, kind) if path.parent == conversion.parent else [path.parent]))
    )


def place_for(asked: Path, conversion: Path, kind: Format) -> Path:
    """The path to write to. If `asked` is named like an exporter's folder, the model goes inside it."""
    return asked / conversion.name if kind.is_folder_name(asked.name) else asked


def require_writable(path: Path, conversion: Path, kind: Format) -> None:
    if not kind.mixed_activations:
        able = list_formats(lambda each: bool(each.mixed_activations))
        raise UsageError(f"paritop writes no {kind.title} files, only {able}. Change the converter's settings instead")
    if path.suffix.lower() not in kind.suffixes:
        raise UsageError(
            f"{path} would be {kind.title}, as the conversion is. Give it a name that ends in {kind.suffixes[0]}"
        )
    if taken := next(filter(os.path.lexists, _files(path, kind)), None):
        raise _taken(taken)
    folder = path.parent.parent if _needs_folder(path, kind) else path.parent
    if not os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises where it may not look)
        raise UsageError(f"{path} cannot be written, since {folder} is not a folder. Make it, or choose another")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise UsageError(f"{path} cannot be written. Check the folder's permissions, or choose another")
    if other := kind.model_of_folder(path.absolute().parent):
        raise UsageError(
            f"{path} would lie beside {other.name}, and Ultralytics loads whichever of them it finds first. "
            f"Give it a folder of its own, such as {free_name(other, kind).parent}"
        )
    for own, found in ((conversion.with_name(name), path.with_name(name)) for name in kind.metadata_files):
        with suppress(OSError):
            if not filecmp.cmp(own, found, shallow=False):
                raise UsageError(f"{found} differs from the conversion's, and would be read. Choose another folder")


def _needs_folder(path: Path, kind: Format) -> bool:
    return kind.is_folder_name(path.parent.name) and not os.path.lexists(path.parent)


def _taken(path: object) -> UsageError:
    return UsageError(f"{path} exists already, and paritop replaces nothing. Remove it, or choose another name")


async def deliver(advised: "Advised", conversion: Path, path: Path) -> None:
    """Copy the advised model to `path`. `conversion` is the user's file.

    The main file comes last, so that a watcher finds the model complete.
    """
    if not (model := advised.model):
        raise ParitopError(f"Nothing was written. {' '.join(advised.advice.notes)}")
    kind, made = FORMATS[model.format], list[Path]()
    require_writable(path, conversion, kind)
    copies = {path.parent / name: model.path.parent / name for name in model.info.companions}
    copies |= {path.with_suffix(suffix): model.path.with_suffix(suffix) for suffix in kind.companion_suffixes}
    beside = (name for name in kind.metadata_files if not os.path.lexists(path.with_name(name)))
    copies |= {path.with_name(name): conversion.with_name(name) for name in beside}
    try:
        if _needs_folder(path, kind):
            path.parent.mkdir()
            made.append(path.parent)
        for place, original in (*copies.items(), (path, model.path)):
            if place == path or original.is_file():
                with original.open("rb") as reader, place.open("xb") as writer:
                    made.append(place)
                    while chunk := reader.read(_CHUNK_BYTES):
                        writer.write(chunk)
                        await asyncio.sleep(0)
        made.clear()
    except FileExistsError as problem:
        raise _taken(problem.filename) from None
    except OSError as problem:
        raise ParitopError(f"{path} could not be written: {problem.strerror}. Choose another folder") from None
    finally:
        for place in reversed(made):
            with suppress(OSError):
                place.rmdir() if place == path.parent else place.unlink()
