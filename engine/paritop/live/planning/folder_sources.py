"""Fitting a source that has no fixed interface, as a Hugging Face folder, to what one conversion takes and gives."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, product

from paritop.config.schema import PairRule
from paritop.core.layouts import ChannelMove, layouts, move_between
from paritop.core.model import Model
from paritop.core.signature import Signature
from paritop.core.tensor_names import find_tensor
from paritop.core.tensors import TensorSpec
from paritop.errors import ModelError
from paritop.formats.registry import FORMATS
from paritop.mapping import names

Bound = dict[str, TensorSpec]
"""The conversion's tensors, by the source's names."""

_MASK, _TYPES = "attention_mask", "token_type_ids"
_IF_LEFT_OUT = {
    _MASK: "it is right only for inputs with no padding",
    _TYPES: "it is right for single texts, and not for pairs",
    "pixel_mask": "it is right only for pictures with no padding",
    "position_ids": "",
}
"""The inputs that a model can do without."""
_BEFORE_THE_HEAD = re.compile(r".*hidden_state|pooler_output|token_embeddings|sentence_embedding|extract_features")
_AN_ANSWER = re.compile(r"logits|sentence_embedding")
_TOGETHER = ({"start_logits", "end_logits"}, {"logits", "pred_boxes"})
"""Neither is of use without the other, unless there are masks."""
_MOST_GUESSES = 4


def fitted(source: Model, converted: Model, rule: PairRule) -> tuple[Model, tuple[str, ...]]:
    """The source, and notes on what the conversion leaves out. Where names leave a choice, it has several guesses."""
    if not source.info.is_open or converted.info.is_open:
        return source, ()
    other = converted.info.signatures[0]
    move = move_between(False, FORMATS[converted.format].channels_last)
    options = [
        (own, inputs, outputs)
        for own in source.info.signatures
        for inputs in [_inputs(own, other, rule, move)]
        for outputs in _outputs(own, other, rule, move)
    ]

    def rank(own: Signature, inputs: Bound, outputs: Bound) -> tuple[int, int, int]:
        return len(inputs), -sum(_is_needed(spec) and spec.name not in inputs for spec in own.inputs), len(outputs)

    best = max(rank(*each) for each in options)
    options = [each for each in options if rank(*each) == best][:_MOST_GUESSES]
    _require_counterparts(source.name, *options[0], other, rule)
    is_causal = len(source.info.decoder_signatures) == 1
    guesses = tuple(_cut(*each, rule, is_causal) for each in options)
    notes = _notes(source.info.signatures[0], options[0][0], guesses[0])
    return replace(source, info=replace(source.info, signatures=guesses)), tuple(notes)


def _is_needed(spec: TensorSpec) -> bool:
    return spec.name not in _IF_LEFT_OUT


def _by_name(own: Sequence[TensorSpec], other: Sequence[TensorSpec], rule: PairRule, move: ChannelMove) -> Bound:
    """A name that is only alike, as `embeddings` and `token_embeddings`, needs a shape that fits too."""
    declared = {key: found for key, name in rule.names.items() if (found := find_tensor(name, other))}
    free = [spec for spec in other if spec not in declared.values() and not spec.by_position]
    alike = names.bind([spec for spec in own if spec.name not in declared], free)
    return declared | {
        spec.name: found
        for spec in own
        if (found := alike.get(spec.name)) and (names.resemble(spec, found) or layouts(spec.shape, found.shape, move))
    }


def _inputs(own: Signature, other: Signature, rule: PairRule, move: ChannelMove) -> Bound:
    """This only chooses which are given. Which is which is left to the mapping."""
    bound = _by_name(own.inputs, other.inputs, rule, move)
    for spec in sorted((each for each in own.inputs if each.name not in bound), key=lambda each: not _is_needed(each)):
        free = [each for each in other.inputs if each not in bound.values()]
        fitting = [each for each in free if layouts(spec.shape, each.shape, move) or spec.name in rule.layouts]
        if fitting := fitting or (free if len(other.inputs) == 1 and _is_needed(spec) else []):
            bound[spec.name] = fitting[0]
    return bound


def _outputs(own: Signature, other: Signature, rule: PairRule, move: ChannelMove) -> list[Bound]:
    """Shapes decide only if no name does. Otherwise what is left is an extra of the conversion's."""
    if bound := _by_name(own.outputs, other.outputs, rule, move):
        return [bound]
    distinct = [spec for spec in own.outputs if spec.name != "token_embeddings"]
    choices = {
        each: fitting
        for each in other.outputs[: len(distinct)]
        if (fitting := [spec.name for spec in distinct if layouts(spec.shape, each.shape, move)])
    }
    found = {frozenset(each): dict(zip(each, choices, strict=True)) for each in islice(product(*choices.values()), 256)}
    return list(found.values())


def _require_counterparts(
    name: str, own: Signature, inputs: Bound, outputs: Bound, other: Signature, rule: PairRule
) -> None:
    """Without them nothing can be said of the conversion, so it is no `fail`."""
    step = "Use the folder that it was exported from, or say which is which with `names` in paritop.toml"
    if strange := [spec.alias or spec.name for spec in other.inputs if spec not in inputs.values()]:
        raise ModelError(f"it takes {strange[0]}, but {name} takes only {_listed(own.inputs)}. {step}")
    lonely = [spec.alias or spec.name for spec in other.outputs if spec not in outputs.values()]
    if not rule.outputs and (strange := [each for each in lonely if _AN_ANSWER.search(each) or not outputs]):
        raise ModelError(f"it gives {strange[0]}, but {name} has no such head: it gives {_listed(own.outputs)}. {step}")


def _listed(specs: Sequence[TensorSpec]) -> str:
    return ", ".join(spec.name for spec in specs)


def _cut(own: Signature, inputs: Bound, outputs: Bound, rule: PairRule, is_causal: bool) -> Signature:
    """What the conversion should have and lacks stays in, so that the check fails on it."""
    given = {*inputs, *(spec.name for spec in own.inputs if _is_needed(spec))}
    taken = {*outputs, *rule.outputs}
    if "pred_masks" not in taken and not rule.outputs:
        offered = {spec.name for spec in own.outputs}
        taken.update(*(group for group in _TOGETHER if group & taken and group <= offered))
    if (tokens := inputs.get("input_ids")) and tokens.shape and not is_causal:
        is_never_padded = tokens.shape[0] == 1 and not isinstance(tokens.shape[-1], int)
        given |= set() if is_never_padded else {_MASK}
    given |= {_TYPES} if "start_logits" in taken else set()
    needed = (spec for spec in own.inputs if spec.name in inputs or (spec.name in given and spec.id_limit != 1))
    return replace(own, inputs=tuple(needed), outputs=tuple(spec for spec in own.outputs if spec.name in taken))


def _notes(whole: Signature, own: Signature, cut: Signature) -> Iterator[str]:
    for spec in own.inputs:
        if spec not in cut.inputs and spec.connected and spec.id_limit != 1 and (cost := _IF_LEFT_OUT.get(spec.name)):
            yield f"It takes no {spec.name}, so {cost}."
    head = [spec for spec in whole.outputs if not _BEFORE_THE_HEAD.fullmatch(spec.name)]
    if own is not whole:
        yield f"It is only the source's {own.name.removesuffix('_alone')} part, and was compared with that."
    elif head and not set(head) & set(cut.outputs):
        yield f"It lacks the source's head: it gives {_listed(cut.outputs)}, and no {head[0].name}."
