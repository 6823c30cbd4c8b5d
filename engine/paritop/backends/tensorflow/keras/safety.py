"""Inspecting a Keras file before Keras does. What safe mode covers varies by release, most of all for HDF5."""

import builtins
import json
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py

EXPORT = "Export it as a SavedModel with `model.export`, and use that"

_RUNS_CODE = {"Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}
_KERAS_2_OPS = {"TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer"}
# Keras also has functions that download, write files and turn safe mode off. Only these parts build a network.
_MODELLING = re.compile(
    r"builtins|keras|keras_(hub|cv|nlp)\.(src\.)?(layers|models)[\w.]*|keras\.(src\.)?(legacy\.)?"
    r"(activations|applications\.\w+|constraints|dtype_policies|engine|initializers|layers|losses|metrics"
    r"|mixed_precision|models|ops|optimizers|quantizers|regularizers)(\.\w+)*"
)


def inspect(path: Path) -> str:
    """Raise unless loading the file only builds layers. Returns the suffix under which Keras reads such content."""
    try:
        if h5py.is_hdf5(path):
            suffix, config = ".h5", _hdf5_config(path)
        else:
            suffix, config = ".keras", _archive_config(path)
    except (OSError, KeyError, zipfile.BadZipFile, json.JSONDecodeError, UnicodeDecodeError):
        raise ValueError("it is cut short, or is not a Keras model") from None
    if not isinstance(config, dict):
        raise ValueError("it is not a Keras model")
    config.pop("compile_config", None)
    for entry in objects(config):
        _check(entry)
    return suffix


def _hdf5_config(path: Path) -> Any:
    with h5py.File(path) as file:
        if "model_config" not in file.attrs:
            raise ValueError("it holds weights but no architecture. Save the whole model with `model.save`")
        _check_contained(file)
        return json.loads(file.attrs["model_config"])


def _archive_config(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        if "model.weights.npz" in archive.namelist():
            raise ValueError("its weights are in NumPy's format, which can hold pickles. Save it with h5py installed")
        with archive.open("model.weights.h5") as member, h5py.File(member) as file:
            _check_contained(file)
        return json.loads(archive.read("config.json"))


def _check_contained(file: Any) -> None:
    def outside(name: str, link: Any) -> str | None:
        if not isinstance(link, h5py.HardLink):
            return name if isinstance(link, h5py.ExternalLink) else None
        item = file[name]
        return name if isinstance(item, h5py.Dataset) and (item.external or item.is_virtual) else None

    if name := file.visititems_links(outside):
        raise ValueError(f"it takes {name} from another file, which paritop will not read. Save it with `model.save`")


def objects(value: Any) -> Iterator[dict[str, Any]]:
    """Every layer, function and the like in a model's configuration, at any depth."""
    if isinstance(value, dict) and "class_name" in value:
        yield value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from objects(item)


def _check(entry: dict[str, Any]) -> None:
    kind, module, config = str(entry["class_name"]), str(entry.get("module") or "keras"), entry.get("config")
    settings = config if isinstance(config, dict) else {}
    what = f"{kind} {settings.get('name', config if isinstance(config, str) else '')}".strip()
    if kind in _RUNS_CODE:
        raise ValueError(f"loading its layer {what} would run code from the file, which paritop never does. {EXPORT}")
    if kind in _KERAS_2_OPS:
        raise ValueError(f"its layer {what} exists only in Keras 2. Save it as a SavedModel there, and use that")
    symbol = str(config) if kind == "function" else kind
    if not _MODELLING.fullmatch(module) or "." in symbol or (module == "builtins" and hasattr(builtins, symbol)):
        raise ValueError(f"it needs {what} from the Python module {module}, which paritop will not import. {EXPORT}")
    if any(isinstance(settings.get(key), str) for key in ("vocabulary", "idf_weights")):
        raise ValueError(f"its layer {what} reads a file by name, which paritop will not do. Embed the vocabulary")
