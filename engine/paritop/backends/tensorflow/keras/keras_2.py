"""Making the HDF5 files of Keras 2 readable. It always wrote some settings that Keras 3 refuses."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

import h5py

from paritop.backends.tensorflow.keras.safety import objects

_WRAPPED = ("layer", "backward_layer", "cell", "cells")
_MODELS = ("Sequential", "Functional", "Model")
_ANY = object()
_IDLE_SETTINGS: dict[str, dict[str, object]] = {
    r"\w*(RNN|LSTM|GRU)\w*": {"time_major": False},
    r"(Depthwise|Separable)Conv\dD|Conv\dDTranspose": {"groups": 1},
    r"(Depthwise|Separable)Conv\dD": dict.fromkeys(
        ("kernel_initializer", "kernel_regularizer", "kernel_constraint"), _ANY
    ),
}
"""By the class of a layer: each setting that Keras 3 has dropped, with the value at which it does nothing."""


def readable(path: Path, spare: Path) -> Path:
    """The file if Keras 3 takes it as it is, or else a copy at `spare`. Keras 2 also wrote HDF5 under any suffix."""
    with h5py.File(path) as file:
        written = file.attrs["model_config"]
    config = json.loads(written)
    for entry in objects(config):
        if isinstance(settings := entry.get("config"), dict):
            _drop_idle(str(entry["class_name"]), settings)
            for key in _WRAPPED:
                _adapt_wrapped(settings.get(key))
    if path.suffix == spare.suffix and config == json.loads(written):
        return path
    with h5py.File(shutil.copyfile(path, spare), "r+") as file:
        file.attrs["model_config"] = json.dumps(config)
    return spare


def _drop_idle(kind: str, settings: dict[str, Any]) -> None:
    for pattern, idle in _IDLE_SETTINGS.items():
        for key, value in idle.items() if re.fullmatch(pattern, kind) else ():
            if key in settings and value in (_ANY, settings[key]):
                del settings[key]


def _adapt_wrapped(wrapped: Any) -> None:
    """What Keras 3 does for a model's own layers, and not for those in a wrapper such as TimeDistributed."""
    for entry in wrapped if isinstance(wrapped, list) else [wrapped]:
        if isinstance(entry, dict) and "class_name" in entry:  # Before Keras 2.13 a class had no module.
            entry.setdefault("module", "keras.src.models" if entry["class_name"] in _MODELS else "keras.layers")
    for entry in objects(wrapped):
        if isinstance(settings := entry.get("config"), dict):
            if (shape := settings.pop("batch_input_shape", None)) and entry["class_name"] == "InputLayer":
                settings["batch_shape"] = shape
            if isinstance(axis := settings.get("axis"), list) and len(axis) == 1:
                settings["axis"] = axis[0]
