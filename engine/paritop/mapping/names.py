"""Matching tensors by name, through the decorations that converters add."""

import re
from collections.abc import Sequence

from paritop.core.tensors import TensorSpec

_DECORATION = re.compile(r"^serving_default_|:0$|^tflite2onnx_quant_|_dequantized$")
_NUMBERED = re.compile(r"((stateful)?partitionedcall|identity|outputs?|inputs?|args|keras_?tensor)(_\d+)*")
_CHOSEN = re.compile(r"(in|out)put(_\d+)?")


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", _DECORATION.sub("", name.lower())).strip("_")


def _keys(spec: TensorSpec) -> set[str]:
    return {_plain(name) for name in (spec.name, spec.alias)} - {""}


def find(name: str, specs: Sequence[TensorSpec]) -> TensorSpec | None:
    """The tensor that a user means by a name: its own, its signature's, or either without decoration."""
    exact = [spec for spec in specs if spec.name == name] or [spec for spec in specs if spec.alias == name]
    found = exact or [spec for spec in specs if _plain(name) in _keys(spec)]
    return found[0] if len(found) == 1 else None


def resemble(source: TensorSpec, converted: TensorSpec) -> bool:
    """They share a name, even if only one that a converter made up."""
    return bool(_keys(source) & _keys(converted))


def _numbered_alike(sources: Sequence[TensorSpec], converted: Sequence[TensorSpec]) -> dict[str, TensorSpec]:
    """The counterparts, if both sides are called input_1, input_2 and so on: people choose such names too."""
    source, in_converted = ({_plain(spec.alias or spec.name): spec for spec in side} for side in (sources, converted))
    same = len(sources) == len(source) == len(converted) and source.keys() == in_converted.keys()
    return (
        {source[key].name: in_converted[key] for key in source} if same and all(map(_CHOSEN.fullmatch, source)) else {}
    )


def bind(sources: Sequence[TensorSpec], converted: Sequence[TensorSpec]) -> dict[str, TensorSpec]:
    """The counterparts that names settle, by source name.

    Values never overrule these: a program that reads a tensor by name gets that tensor. Names that converters
    number by position settle nothing, unless they are the very same tensor name, or both sides have the same set of
    them.
    """
    exact = {spec.name: spec for spec in converted}
    bound = {source.name: exact.pop(source.name) for source in sources if source.name in exact}
    rest = [source for source in sources if source.name not in bound]
    matches = [
        (source, other)
        for source in rest
        for other in exact.values()
        if any(not _NUMBERED.fullmatch(key) for key in _keys(source) & _keys(other))
    ]
    if (alike := _numbered_alike(rest, list(exact.values()))) and not matches:
        return bound | alike
    for source, other in matches:
        if sum(a is source or b is other for a, b in matches) == 1:
            bound[source.name] = other
    return bound
