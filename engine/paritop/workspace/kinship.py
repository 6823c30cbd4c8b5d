"""What two models' names, producers and weights say about whether one was converted from the other."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from paritop.core.layouts import layouts, move_between
from paritop.core.model import ModelInfo, Precision
from paritop.core.weight_sample import WeightSample
from paritop.formats.description import Format
from paritop.formats.registry import FORMATS
from paritop.mapping.inputs import inputs_fit
from paritop.mapping.rules import MappingRules

SEPARATOR = re.compile(r"[-_. ]")
_FULL_PRECISION = re.compile(r"[-_. ](fp32|f32|float32|float)$")
_LOW_PRECISION = re.compile(r"int[48]|quant|fp16|float16")
MADE_BY_A_CONVERTER = re.compile(
    r"(b?f|fp|float)16|(u?int|q)\d+|w\d+a\d+|quant(i[sz]ed)?|opt(imi[sz]ed)?|sim(plified)?|conv(erted)?|qdq|ptq|slim|fused"
    r"|mended\d*"
)
_CONVERTERS_WORD = re.compile(
    rf"{MADE_BY_A_CONVERTER.pattern}|(f|fp|float)32|op(set)?\d+|export(ed)?|preprocessed|infer|half|float|integer|full"
    r"|dynamic|static|range|per|channel|qat|folded|nhwc|nchw|ort|onnx|tflite|openvino|ov|ir|"
    r"ncnn|executorch|et|xnnpack|portable|with|runtime|basic|extended|layout|disable|"
)
_FOLDER_ENDINGS = "|".join(re.escape(kind.folder_ending) for kind in FORMATS.values() if kind.folder_ending)
_MENDED = re.compile(rf"_mended\d*(?=\.[^./]+$|(?:{_FOLDER_ENDINGS})/[^/]+$)")
_SAME_PEAKS = 2e-3
"""The relative tolerance for comparing fingerprints: twice fp16's rounding."""


@dataclass(frozen=True, eq=False)
class PairingCandidate:
    name: str
    format: str
    info: ModelInfo | None
    """None if it cannot be read. It is then paired by name alone."""
    weights: WeightSample | None = None
    config: Mapping[str, Any] = field(default_factory=dict)
    """What the config.json in its folder says. Both are read only where a Hugging Face folder may be a source."""

    @cached_property
    def folder(self) -> tuple[str, ...]:
        path = PurePosixPath(self.name)
        return (path if FORMATS[self.format].folder_weights else path.parent).parts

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

    @property
    def is_conversion(self) -> bool:
        """Whether its format, its producer, its rounding or its name says that it was made from another model."""
        named_so = any(map(MADE_BY_A_CONVERTER.fullmatch, SEPARATOR.split(self.stem)[1:]))
        kind = FORMATS[self.format]
        is_rounded = self.coarseness > Precision.FP32.coarseness and not kind.only_converted_from
        return kind.only_converted_to or bool(self.made_from) or is_rounded or named_so


def mended_path(path: Path, kind: Format, number: int) -> Path:
    """The path for a mixed-precision file made from this conversion. It gets a folder of its own if that has one."""
    mark = f"_mended{number if number > 1 else ''}"
    if kind.model_of_folder(folder := path.parent):
        return folder.with_name(folder.name.removesuffix(kind.folder_ending) + mark + kind.folder_ending) / path.name
    return path.with_stem(path.stem + mark)


def mended_from(name: str) -> str:
    """The inverse of `mended_path`. Any other name is returned as it is."""
    return _MENDED.sub("", name)


def origins_of(name: str) -> list[str]:
    """The conversion that a mended file was made from, then the one that that was made from, and so on."""
    return [] if (origin := mended_from(name)) == name else [origin, *origins_of(origin)]


def share_weights(first: PairingCandidate, second: PairingCandidate) -> bool | None:
    """Whether any kernel is in both. None if either has none that can be recognised."""
    if not (first.info and second.info and first.info.fingerprints and second.info.fingerprints):
        return None
    return any(
        own.size == other.size and np.allclose(own.peaks, other.peaks, rtol=_SAME_PEAKS, atol=0)
        for own in first.info.fingerprints
        for other in second.info.fingerprints
    )


def is_another_network(source: PairingCandidate, model: PairingCandidate) -> bool:
    """Whether `model` is a different network despite its similar name, as net_large and net_v2 may be beside net."""
    added = set(SEPARATOR.split(model.base)) - set(SEPARATOR.split(source.base))
    if all(map(_CONVERTERS_WORD.fullmatch, added)):
        return False
    alike = (source.format, source.coarseness) == (model.format, model.coarseness)
    if (shared := share_weights(source, model)) is None:
        return alike and fits(source, model, outputs=False) is False
    # Another format may fold and reorder every kernel beyond recognition.
    return not shared and (alike or fits(source, model) is False)


def is_sibling(source: PairingCandidate, model: PairingCandidate) -> bool:
    """Whether both were converted from a third model, as net_fp16 and net_int8 are."""
    extends = model.stem.startswith(source.stem)
    if _LOW_PRECISION.search(source.stem) and not extends:
        return True
    has_other_origin = bool(source.made_from and model.made_from) and source.format not in model.made_from
    return has_other_origin and not (extends and source.format == model.format)


def is_exported_from(origin: PairingCandidate, model: PairingCandidate) -> bool:
    """Whether it came straight from a model of that format, and not by way of another."""
    by_producer = origin.info is not None and origin.format in model.made_from
    return by_producer or FORMATS[model.format].usually_made_from == origin.format


def is_upstream(source: PairingCandidate, model: PairingCandidate) -> bool:
    """Whether a converter would go in this direction."""
    if source.format == model.format:
        return source.coarseness < model.coarseness and source.stem != model.stem
    forward, backward = source.format in model.made_from, model.format in source.made_from
    if forward != backward:
        return forward
    return FORMATS[source.format].conversion_order < FORMATS[model.format].conversion_order


def fits(source: PairingCandidate, model: PairingCandidate, outputs: bool = True) -> bool | None:
    """Whether the two take and give tensors of the same shapes. None if either cannot be read."""
    if not source.info or not model.info:
        return None
    move = move_between(FORMATS[source.format].channels_last, FORMATS[model.format].channels_last)
    first, second = source.info.signatures[0], model.info.signatures[0]
    if not inputs_fit(first, second, MappingRules(move)):
        return False
    if any(spec.item_ranks for spec in second.inputs):  # With no shapes, only its weights can tell.
        return share_weights(source, model) or None
    return not outputs or all(any(layouts(a.shape, b.shape, move) for b in second.outputs) for a in first.outputs)
