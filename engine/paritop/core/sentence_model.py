"""What sentence-transformers' files say follows a model: how its tokens are pooled, and the dense layers after that."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from paritop.core.dtypes import dtype_named
from paritop.core.tensors import Array

POOLINGS: Mapping[str, Callable[[Array], Array]] = {
    "cls": lambda tokens: tokens[0],
    "max": lambda tokens: tokens.max(axis=0),
    "mean": lambda tokens: tokens.mean(axis=0),
    "mean_sqrt_len_tokens": lambda tokens: tokens.sum(axis=0) / len(tokens) ** 0.5,
    "weightedmean": lambda tokens: np.average(tokens, axis=0, weights=np.arange(1, len(tokens) + 1)),
    "lasttoken": lambda tokens: tokens[-1],
}
"""By sentence-transformers' names, in the order in which it joins several."""
_OLD_KEYS = ("cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken")
_ACTIVATIONS: Mapping[str, Callable[[Array], Array]] = {
    "Tanh": np.tanh,
    "Identity": lambda values: values,
    "ReLU": lambda values: np.maximum(values, 0),
}
_WEIGHT_TYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}

ReadJson = Callable[[Path], Any]


@dataclass(frozen=True)
class Dense:
    matrix: Array
    bias: Array
    activation: str
    """The name of its class in torch."""

    def __call__(self, vector: Array) -> Array:
        return _ACTIVATIONS[self.activation](self.matrix @ vector + self.bias)


@dataclass(frozen=True)
class SentenceModel:
    poolings: Sequence[str]
    layers: Sequence[Callable[[Array], Array]] = ()
    unknown: str = ""
    """A module that paritop cannot compute. What follows it is left out too."""

    @classmethod
    def read(cls, modules_file: Path, read_json: ReadJson) -> Self | None:
        """Read the modules that `modules_file` lists. None if there is no pooling among them."""
        modules = [
            (each["type"].rpartition(".")[2], modules_file.parent / Path(each["path"]).name)
            for each in read_json(modules_file)
        ]
        if "Pooling" not in (kinds := [kind for kind, _ in modules]):
            return None
        at = kinds.index("Pooling")
        poolings, layers = _poolings(read_json(modules[at][1] / "config.json")), list[Callable[[Array], Array]]()
        for kind, folder in modules[at + 1 :]:
            if not (layer := _dense(folder, read_json) if kind == "Dense" else {"Normalize": unit}.get(kind)):
                return cls(poolings, layers, folder.name)
            layers.append(layer)
        return cls(poolings, layers)

    def embed(self, tokens: Array) -> Array:
        vector = np.concatenate([POOLINGS[name](tokens) for name in self.poolings])
        for layer in self.layers:
            vector = layer(vector)
        return vector


def unit(vector: Array) -> Array:
    return np.asarray(vector / (np.linalg.norm(vector) or 1))


def _poolings(config: Mapping[str, Any]) -> list[str]:
    old = [name for name, key in zip(POOLINGS, _OLD_KEYS, strict=True) if config.get(f"pooling_mode_{key}")]
    named = config.get("pooling_mode") or old or "mean"
    names = [named] if isinstance(named, str) else list(named)
    if unknown := set(names) - POOLINGS.keys():
        raise ValueError(f"the pooling {min(unknown)}")
    return names


def _dense(folder: Path, read_json: ReadJson) -> Dense | None:
    """Load a Dense module. None if it is of an unsupported kind or has no safetensors: a pickle is never opened."""
    if not (path := folder / "model.safetensors").is_file():
        return None
    config, weights = read_json(folder / "config.json"), _weights(path)
    activation = config.get("activation_function", "Tanh").rpartition(".")[2]
    if activation not in _ACTIVATIONS or config.get("use_residual"):
        return None
    matrix = weights["linear.weight"]
    return Dense(matrix, weights.get("linear.bias", np.zeros(len(matrix), np.float32)), activation)


def _weights(path: Path) -> dict[str, Array]:
    stored = path.read_bytes()
    start = 8 + int.from_bytes(stored[:8], "little")
    return {
        name: np.frombuffer(stored[start:][slice(*entry["data_offsets"])], dtype_named(_WEIGHT_TYPES[entry["dtype"]]))
        .reshape(entry["shape"])
        .astype(np.float32)
        for name, entry in json.loads(stored[8:start]).items()
        if name != "__metadata__"
    }
