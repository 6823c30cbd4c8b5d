"""Matching tensors by name, through the decorations that converters add."""

import re
from collections import Counter
from collections.abc import Sequence

from paritop.core.tensor_names import plain_name, plain_names
from paritop.core.tensors import TensorSpec

_NUMBERED = re.compile(r"((stateful)?partitionedcall|identity|outputs?|inputs?|args|keras_?tensor)(_\d+)*")
_LAYER_TYPE = re.compile(
    r"dense|conv(\dd)?|linear|activation|add|mul|matmul|concat(enate)?|reshape|softmax|sigmoid|relu|tanh|input_layer|"
)
_CHOSEN = re.compile(r"(in|out)put(_\d+)?")


def resemble(source: TensorSpec, converted: TensorSpec) -> bool:
    """Whether two tensors share a name, even if only one that a converter made up."""
    return bool(plain_names(source) & plain_names(converted))


def namesakes(sources: Sequence[TensorSpec], converted: Sequence[TensorSpec]) -> list[tuple[TensorSpec, TensorSpec]]:
    """The pairs that `resemble` each other."""
    by_key: dict[str, list[int]] = {}
    for at, spec in enumerate(converted):
        for key in plain_names(spec):
            by_key.setdefault(key, []).append(at)
    places = ({at for key in plain_names(source) for at in by_key.get(key, ())} for source in sources)
    return [(source, converted[at]) for source, found in zip(sources, places, strict=True) for at in sorted(found)]


def _numbered_alike(sources: Sequence[TensorSpec], converted: Sequence[TensorSpec]) -> dict[str, TensorSpec]:
    """The counterparts, if both sides are called input_1, input_2 and so on: people choose such names too."""
    source, in_converted = (
        {plain_name(spec.alias or spec.name): spec for spec in side} for side in (sources, converted)
    )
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
        for source, other in namesakes(rest, list(exact.values()))
        if any(not _NUMBERED.fullmatch(key) for key in plain_names(source) & plain_names(other))
    ]
    if (alike := _numbered_alike(rest, list(exact.values()))) and not matches:
        return bound | alike
    uses = Counter(key for source, other in matches for key in ((0, source.name), (1, other.name)))
    bound |= {source.name: other for source, other in matches if uses[0, source.name] == uses[1, other.name] == 1}
    taken = {spec.name for spec in bound.values()}
    return bound | _extended(
        [spec for spec in rest if spec.name not in bound], [spec for spec in exact.values() if spec.name not in taken]
    )


def _extended(sources: list[TensorSpec], converted: list[TensorSpec]) -> dict[str, TensorSpec]:
    """Match names of which one extends the other, such as start and start_logits, where that is unambiguous."""
    # The shorter name must be one that a person chose, and converters make up most names.
    named = [each for each in converted if not _is_made_up(_words(each))]
    rivals = {source.name: named if _is_made_up(_words(source)) else converted for source in sources}
    pairs = [(source, other) for source in sources for other in rivals[source.name] if _extends(source, other)]
    for source, other in pairs:
        if sum(a is source for a, _ in pairs) == 1 and (
            sum(b is other for _, b in pairs) == 1 or _is_nearest(source, other, pairs)
        ):
            rest = [each for each in sources if each is not source], [each for each in converted if each is not other]
            return {source.name: other} | _extended(*rest)
    return {}


def _is_nearest(source: TensorSpec, other: TensorSpec, pairs: list[tuple[TensorSpec, TensorSpec]]) -> bool:
    """Whether `source` is the longest name that `other` extends: aux_logits_0 is aux_logits, and not logits."""
    return all(len(_words(rival)) < len(_words(source)) for rival, b in pairs if b is other and rival is not source)


def _words(spec: TensorSpec) -> list[str]:
    return plain_name(spec.alias or spec.name).split("_")


def _is_made_up(words: list[str]) -> bool:
    """Whether a converter generated this name, as with dense_1. Converters renumber those, so they prove nothing."""
    name = "_".join(words)
    return bool(words[-1].isdigit() or _NUMBERED.fullmatch(name) or _LAYER_TYPE.fullmatch(name))


def _extends(source: TensorSpec, converted: TensorSpec) -> bool:
    short, long = sorted((_words(source), _words(converted)), key=len)
    return any(long[at : at + len(short)] == short for at in range(len(long))) and not _is_made_up(short)
