"""Finding the samples in what `data` names. None of them is opened yet."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from paritop.config.schema import Columns
from paritop.core.tensors import Array
from paritop.data import data_yaml, tables
from paritop.data.data_set import LABEL_NAMES, DataFiles, DataItem, DataKind, DataSet, kind_of_file
from paritop.errors import ModelError
from paritop.inputs.tensor_files import StoredRows, open_rows, read_archive, read_tensor

_WHAT_DATA_IS = (
    "Name a folder of pictures or of sound, a data.yaml, a .csv, .tsv, .jsonl or .txt file, or an .npy or .npz file"
)
_NO_SAMPLES = (".txt", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".md", ".db", ".ini", ".cache")


@lru_cache(4)
def load_data(data: DataFiles, columns: Columns, inputs: frozenset[str]) -> DataSet:
    """List the samples of a data set. An array that is named like one of the `inputs` is never taken for the labels."""
    paths = [path for path, _ in data.files]
    if paths == [data.path] and data.path.suffix.lower() in tables.SUFFIXES:
        found = tables.read_table(data.path, columns)
    elif paths == [data.path] and data.path.suffix.lower() in data_yaml.SUFFIXES:
        found = data_yaml.DataYaml.read(data.path).data_set()
    elif paths == [data.path] and kind_of_file(data.path.name) is DataKind.ARRAYS:
        found = _stacked_arrays(data.path, inputs)
    else:
        found = _with_transcripts(_files(data.path, paths), data.path, paths, columns)
    if not found.items:
        raise ModelError(
            f"{found.name} holds no samples{''.join(f' ({why})' for why in found.unreadable[:1])}. Correct it"
        )
    return found


def _files(named: Path, paths: list[Path]) -> DataSet:
    """A data set of separate files, of the kind that most of them are."""
    kinds = Counter(filter(None, (kind_of_file(path.name) for path in paths)))
    if not kinds:
        if table := next((path for path in paths if path.suffix.lower() in tables.SUFFIXES), None):
            raise ModelError(
                f"{named.name} holds no pictures, sound or arrays. For a table, name its file: {table.name}"
            )
        problem = "holds nothing that paritop reads" if named.exists() else "does not exist"
        raise ModelError(f"the data {named.name} {problem}. {_WHAT_DATA_IS}")
    kind = kinds.most_common(1)[0][0]
    chosen = [path for path in paths if kind_of_file(path.name) is kind]
    root = named if named.is_dir() else Path(os.path.commonpath([path.parent for path in chosen]))
    others = [path for path in paths if kind_of_file(path.name) is not kind and path.suffix.lower() not in _NO_SAMPLES]
    note = f"Files that are no {kind} that paritop reads were left out: {len(others)}, such as {{}}."
    items = [
        DataItem(path.relative_to(root.parent).as_posix(), path, folders=path.relative_to(root).parts[:-1])
        for path in chosen
    ]
    return DataSet(name=root.name, kind=kind, items=items, notes=[note.format(each.name) for each in others[:1]])


def _with_transcripts(found: DataSet, folder: Path, paths: list[Path], columns: Columns) -> DataSet:
    """Add the transcripts from a metadata.csv or metadata.jsonl, where Hugging Face's folders of sound keep them."""
    table = next((path for path in (folder / "metadata.csv", folder / "metadata.jsonl") if path in paths), None)
    if not table or found.kind is not DataKind.SOUNDS:
        return found
    try:
        said = {item.content: item.transcript for item in tables.read_table(table, columns).items}
    except ModelError as problem:
        return replace(found, notes=[*found.notes, f"No transcripts were read, since {problem.message}."])
    return replace(found, items=[replace(item, transcript=said.get(item.content, "")) for item in found.items])


def _stacked_arrays(path: Path, inputs: frozenset[str]) -> DataSet:
    """A data set of one array file, whose first axis counts the samples.

    The labels are an array of the archive, or labels.npy beside the file.
    """
    is_archive = path.suffix.lower() == ".npz"
    archive = read_archive(path) if is_archive else {}
    others = [name for name in archive if name not in inputs and len(archive) > 1]
    named = [name for name in others if name.lower() in LABEL_NAMES and archive[name].ndim <= 2]
    if len(named) > 1:
        raise ModelError(f"{path.name} has both {' and '.join(named)}, and either may be the labels. Keep one")
    labels = archive.pop(named[0]) if named else None
    arrays: Mapping[str, Array | StoredRows] = archive if is_archive else {"": open_rows(path)}
    if labels is None and (beside := labels_beside(path)).is_file() and beside != path:
        labels = read_tensor(beside, "")
    counts = {name or path.name: array.shape[0] if array.shape else 0 for name, array in arrays.items()}
    counts |= {} if labels is None else {"the labels": len(np.atleast_1d(labels))}
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{count} of {name}" for name, count in counts.items())
        raise ModelError(f"{path.name} has {listed}. Give each array one row for each sample")
    labels = None if labels is None else _classes(labels)
    rows = range(min(counts.values(), default=0))
    items = [DataItem(f"{path.name}[{row}]", row, "" if labels is None else f"{labels[row]:g}") for row in rows]
    return DataSet(name=path.name, kind=DataKind.ARRAYS, items=items, arrays=arrays)


def _classes(labels: Array) -> Array | None:
    """Class numbers from integer or one-hot labels. None for anything else, such as the targets of a regression."""
    rows = labels.reshape(len(np.atleast_1d(labels)), -1).astype(np.float64)
    if rows.shape[1] == 1:
        return rows[:, 0] if np.array_equal(rows, np.rint(rows)) else None
    return np.asarray(rows.argmax(axis=1)) if np.allclose(rows.sum(axis=1), 1) and rows.min() >= 0 else None


def labels_beside(path: Path) -> Path:
    return path.with_name("labels.npy")
