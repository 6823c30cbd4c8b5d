"""Which model was converted from which, judged by names, folders, producers and interfaces."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

from paritop.core.layouts import layouts, move_between
from paritop.core.model import ModelInfo
from paritop.formats.registry import FORMATS
from paritop.mapping.inputs import inputs_fit
from paritop.mapping.rules import MappingRules
from paritop.results import Pair, Unpaired

LONELY = "no other model shares its name or fits its inputs and outputs"
_FULL_PRECISION = re.compile(r"[-_. ](fp32|f32|float32|float)$")
_LOW_PRECISION = re.compile(r"int8|quant|fp16|float16")
_SEPARATOR = re.compile(r"[-_. ]")


@dataclass(frozen=True, eq=False)
class PairingCandidate:
    name: str
    format: str
    info: ModelInfo | None
    """None if it cannot be read. It is then paired by name alone."""

    @cached_property
    def folder(self) -> tuple[str, ...]:
        return PurePosixPath(self.name).parent.parts

    @cached_property
    def stem(self) -> str:
        path = PurePosixPath(self.name)
        return (path.stem if FORMATS[self.format].suffixes else path.name).casefold()

    @cached_property
    def base(self) -> str:
        return _FULL_PRECISION.sub("", self.stem)

    @property
    def coarseness(self) -> int:
        return self.info.precision.coarseness if self.info else int(bool(_LOW_PRECISION.search(self.stem)))

    @property
    def made_from(self) -> tuple[str, ...]:
        return self.info.made_from if self.info else ()


Namesakes = dict[tuple[str, ...], list[PairingCandidate]]
"""Models that only their folders and their interfaces tell apart, by folder. There may be thousands of model.onnx."""


def find_pairs(models: Sequence[PairingCandidate], settled: Iterable[Pair] = ()) -> tuple[list[Pair], list[Unpaired]]:
    """Pair every model that is not already the converted side of a `settled` pair."""
    pairs = list(settled)
    taken, given_sources = {pair.converted for pair in pairs}, {pair.source for pair in pairs}
    by_base = _index(models)
    open_models = [model for model in models if model.name not in taken | given_sources]
    options = {model: _by_name(model, by_base) for model in open_models}
    by_path = {model.name: model for model in models}
    options |= {by_path[pair.converted]: [by_path[pair.source]] for pair in pairs if pair.converted in by_path}
    named = {source for sources in options.values() for source in sources}
    for model in open_models:
        if not options[model] and model not in named:
            options[model] = [
                other
                for other in models
                if other.name not in taken and _is_upstream(other, model) and _fits(other, model)
            ]
    unpaired = {}
    for model in open_models:
        sources = _least(_originals(model, options), lambda source: _distance(source, model))  # noqa: B023
        if len(sources) == 1:
            pairs.append(Pair(sources[0].name, model.name))
        elif sources:
            listed = " and ".join(source.name for source in sources[:3])
            line = f'pair = [{{ source = "{sources[0].name}", converted = "{model.name}" }}]'
            unpaired[model.name] = f"{listed} fit it equally well. Name its source in paritop.toml: {line}"
    paired = {name for pair in pairs for name in pair}
    return sorted(set(pairs)), [
        Unpaired(path=model.name, reason=unpaired.get(model.name, LONELY))
        for model in models
        if model.name not in paired or model.name in unpaired
    ]


def _index(models: Sequence[PairingCandidate]) -> dict[str, list[Namesakes]]:
    by_base: dict[str, dict[object, Namesakes]] = {}
    for model in models:
        kind = model.format, model.stem, model.coarseness, model.made_from
        by_base.setdefault(model.base, {}).setdefault(kind, {}).setdefault(model.folder, []).append(model)
    return {base: list(kinds.values()) for base, kinds in by_base.items()}


def _by_name(model: PairingCandidate, by_base: dict[str, list[Namesakes]]) -> list[PairingCandidate]:
    """The nearest models whose name this one extends."""
    prefixes = {model.stem[: cut.start()] for cut in _SEPARATOR.finditer(model.stem)} | {model.stem}
    groups = [
        group
        for prefix in sorted(prefixes)
        for group in by_base.get(prefix, ())
        if _may_precede(next(iter(group.values()))[0], model)
    ]
    folders = [model.folder[:depth] for depth in range(len(model.folder) + 1)]
    above = [other for group in groups for folder in folders for other in group.get(folder, ())]
    aside = (other for group in groups for others in group.values() for other in others)
    # In a folder off to the side, a name as common as "model" means little by itself.
    found = [other for other in above if not _is_another_network(other, model)] or [
        other for other in aside if not _is_another_network(other, model) and _fits(other, model) is not False
    ]
    found = _least(found, lambda other: (_distance(other, model), -len(other.base)))
    return [other for other in found if _fits(other, model)] or found if len(found) > 1 else found


def _may_precede(source: PairingCandidate, model: PairingCandidate) -> bool:
    if source.format == model.format and source.stem == model.stem:
        return False
    if source.base == model.base:
        return _is_upstream(source, model) if source.format != model.format else source.stem == source.base
    return True


def _is_another_network(source: PairingCandidate, model: PairingCandidate) -> bool:
    """As net_large may be, beside net."""
    alike = source.base != model.base and (source.format, source.coarseness) == (model.format, model.coarseness)
    return alike and _fits(source, model, outputs=False) is False


def _is_upstream(source: PairingCandidate, model: PairingCandidate) -> bool:
    """Whether a converter would go in this direction."""
    if source.format == model.format:
        return source.coarseness < model.coarseness and source.stem != model.stem
    forward, backward = source.format in model.made_from, model.format in source.made_from
    if forward != backward:
        return forward
    return FORMATS[source.format].conversion_order < FORMATS[model.format].conversion_order


def _originals(
    model: PairingCandidate,
    options: dict[PairingCandidate, list[PairingCandidate]],
    seen: tuple[PairingCandidate, ...] = (),
) -> list[PairingCandidate]:
    """A conversion's siblings are not its source: go back to what they were converted from."""
    found = []
    for source in options.get(model, ()):
        if source not in seen:
            earlier = _originals(source, options, (*seen, model))
            found += [original for original in earlier if not _is_variant(source, original)] or [source]
    return list(dict.fromkeys(found))


def _is_variant(model: PairingCandidate, earlier: PairingCandidate) -> bool:
    """Like net_v2.onnx beside net.onnx: a source in its own right."""
    return model.format == earlier.format and model.coarseness <= earlier.coarseness


def _distance(source: PairingCandidate, model: PairingCandidate) -> tuple[int, int]:
    """Folders down to the source and folders up from the model, by way of their common folder."""
    shared = 0
    while shared < min(len(source.folder), len(model.folder)) and source.folder[shared] == model.folder[shared]:
        shared += 1
    return len(source.folder) - shared, len(model.folder) - shared


def _least(
    models: list[PairingCandidate], key: Callable[[PairingCandidate], tuple[object, ...]]
) -> list[PairingCandidate]:
    best = min(map(key, models), default=None)
    return [model for model in models if key(model) == best]


def _fits(source: PairingCandidate, model: PairingCandidate, outputs: bool = True) -> bool | None:
    """Whether the two take and give tensors of the same shapes. None if either cannot be read."""
    if not source.info or not model.info:
        return None
    move = move_between(FORMATS[source.format].channels_last, FORMATS[model.format].channels_last)
    first, second = source.info.signatures[0], model.info.signatures[0]
    if not inputs_fit(first, second, MappingRules(move)):
        return False
    return not outputs or all(any(layouts(a.shape, b.shape, move) for b in second.outputs) for a in first.outputs)
