"""Matching tensors by name, through the decorations that converters add."""

import re
from collections.abc import Sequence

from paritop.core.tensors import TensorSpec

_DECORATION = re.compile(r"^serving_default_|:0$|^tflite2onnx_quant_|_dequantized$")
_NUMBERED = re.compile(r"((stateful)?partitionedcall|identity|outputs?|inputs?|args|keras_?tensor)(_\d+)*")
_LAYER_TYPE = re.compile(
    r"dense|conv(\dd)?|linear|activation|add|mul|matmul|concat(enate)?|reshape|softmax|sigmoid|relu|tanh|input_layer|"
)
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
    if len(sources) == len(converted) and all(spec.by_position for spec in converted):
        return {source.name: other for source, other in zip(sources, converted, strict=True)}
    exact = {spec.name: spec for spec in converted if not spec.by_position}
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
    return bound | _extended(
        [s for s in rest if s.name not in bound], [c for c in exact.values() if c not in bound.values()]
    )


def _extended(sources: list[TensorSpec], converted: list[TensorSpec]) -> dict[str, TensorSpec]:
    """Names that one side has only added to, such as start and start_logits, where that leaves no choice."""
    pairs = [(source, other) for source in sources for other in converted if _extends(source, other)]
    for source, other in pairs:
        if sum(a is source for a, _ in pairs) == 1 and (
            sum(b is other for _, b in pairs) == 1 or _is_nearest(source, other, pairs)
        ):
            rest = [each for each in sources if each is not source], [each for each in converted if each is not other]
            return {source.name: other} | _extended(*rest)
    return {}


def _is_nearest(source: TensorSpec, other: TensorSpec, pairs: list[tuple[TensorSpec, TensorSpec]]) -> bool:
    """aux_logits_0 extends both logits and aux_logits, and stands for the longer."""
    return all(len(_words(rival)) < len(_words(source)) for rival, b in pairs if b is other and rival is not source)


def _words(spec: TensorSpec) -> list[str]:
    return _plain(spec.alias or spec.name).split("_")


def _extends(source: TensorSpec, converted: TensorSpec) -> bool:
    """A layer's type with a number, as in dense_1, is no name that a person gave: converters number them anew."""
    short, long = sorted((_words(source), _words(converted)), key=len)
    is_made_up = _NUMBERED.fullmatch("_".join(short)) or short[-1].isdigit() or _LAYER_TYPE.fullmatch("_".join(short))
    return not is_made_up and any(long[at : at + len(short)] == short for at in range(len(long)))
