"""A folder's files of weights, read without loading the model."""

import zipfile
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open

from paritop.backends.shared import fingerprints
from paritop.core.folder_code import read_table, weight_files
from paritop.core.model import Fingerprint
from paritop.core.paths import natural_order

_LFS = b"version https://git-lfs"
_AGAIN = "Download or save the model again"

Stored = dict[str, tuple[tuple[int, ...], Callable[[], Any]]]
"""By its name, each tensor's shape and a way to read it."""


def stored_tensors(folder: Path) -> Stored:
    """Raises unless the files are whole, and are all that transformers would open."""
    files = weight_files(folder)
    if "-of-" in files[0].name:
        index = folder / f"{'pytorch_model' if files[0].suffix == '.bin' else 'model'}{files[0].suffix}.index.json"
        if not index.is_file():
            raise ValueError(f"{index.name}, which lists its shards, is missing. {_AGAIN}")
        listed = set(read_table(index).get("weight_map", {}).values())
        if lacking := listed - {each.name for each in files}:
            raise ValueError(f"its shard {min(lacking)} is missing. {_AGAIN}")
        files = [each for each in files if each.name in listed]
    return {name: each for path in files for name, each in _tensors_in(path).items()}


def _tensors_in(path: Path) -> Stored:
    with path.open("rb") as file:
        if file.read(len(_LFS)) == _LFS:
            raise ValueError(f"{path.name} is a Git LFS pointer, and not the weights. Run `git lfs pull`")
    try:
        if path.suffix == ".bin":
            state = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
            return {name: (tuple(each.shape), each.detach) for name, each in state.items()}
        opened: Any = safe_open(path, "pt")
        parts = {name: opened.get_slice(name) for name in opened.keys()}  # noqa: SIM118 (it is no mapping)
        return {name: (tuple(each.get_shape()), lambda each=each: each[...]) for name, each in parts.items()}
    except Exception as problem:  # Neither library has one class for it.
        raise ValueError(f"{path.name} is damaged, or holds more than weights ({problem!s:.80}). {_AGAIN}") from None


def fingerprints_of(stored: Stored) -> tuple[Fingerprint, ...]:
    """Of matrices both ways round, since exporters transpose them."""
    wanted = (
        stored[name][1]() for name in sorted(stored, key=natural_order) if fingerprints.is_wanted(stored[name][0])
    )

    def found() -> Iterator[Fingerprint]:
        for tensor in islice((each for each in wanted if each.is_floating_point()), fingerprints.MAX_KERNELS):
            kernel = tensor.float().numpy()
            yield from fingerprints.fingerprints([kernel, kernel.T] if kernel.ndim == 2 else [kernel])

    return tuple(dict.fromkeys(found()))
