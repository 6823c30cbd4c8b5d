"""The names of tensors, without the decorations that converters add."""

import re
from collections.abc import Sequence
from functools import lru_cache

from paritop.core.tensors import TensorSpec

_DECORATION = re.compile(r"^serving_default_|:0$|^tflite2onnx_quant_|_dequantized$")


@lru_cache(1 << 14)
def plain_name(name: str) -> str:
    return re.sub(r"[\W_]+", "_", _DECORATION.sub("", name.lower())).strip("_")


def plain_names(spec: TensorSpec) -> set[str]:
    return {plain_name(name) for name in (spec.name, spec.alias)} - {""}


def find_tensor(name: str, specs: Sequence[TensorSpec]) -> TensorSpec | None:
    """The tensor that a user means by a name: its own, its signature's, or either without decoration."""
    exact = [spec for spec in specs if spec.name == name] or [spec for spec in specs if spec.alias == name]
    found = exact or [spec for spec in specs if plain_name(name) in plain_names(spec)]
    return found[0] if len(found) == 1 else None
