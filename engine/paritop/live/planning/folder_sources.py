"""Fitting a source that has no fixed interface, as a Hugging Face folder, to what one conversion takes and gives."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, product

from paritop.config.schema import PairRule
from paritop.core.layouts import ChannelMove, layouts, move_between, show_shape
from paritop.core.model import Model
from paritop.core.signature import Signature
from paritop.core.tensor_names import find_tensor
from paritop.core.tensors import TensorSpec
from paritop.errors import MismatchError, ModelError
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
"""The optional inputs, each with what follows for a conversion that lacks it."""
_BEFORE_THE_HEAD = re.compile(r".*hidden_state|pooler_output|token_embeddings|sentence_embedding|extract_features")
_AN_ANSWER = re.compile(r"logits|sentence_embedding")
_PAIRED_OUTPUTS = ({"start_logits", "end_logits"}, {"logits", "pred_boxes"})
"""Outputs that are only of use together, unless the model also gives masks."""
_MOST_GUESSES = 4


def fitted(source: Model, converted: Model, rule: PairRule) -> tuple[Model, tuple[str, ...]]:
    """The source, and notes on what the conversion leaves out. Where names leave a choice, it has several guesses."""
    if not source.info.is_open or converted.info.is_open:
        return source, ()
    other = converted.info.signatures[0]
    move = move_between(False, FORMATS[converted.format].channels_last)
    fits = [(own, _inputs(own, other, rule, move), _outputs(own, other, rule, move)) for own in source.info.signatures]
    own, inputs, guesses = max(fits, key=lambda each: _rank(*each))
    _require_counterparts(source.name, own, inputs, guesses[0], other, rule)
    given = tuple(spec for spec in own.inputs if spec.name in inputs or _is_needed(spec))
    cuts = tuple(replace(own, inputs=given, outputs=_taken(own, each, rule)) for each in guesses[:_MOST_GUESSES])
    is_causal = len(source.info.decoder_signatures) == 1
    notes = *_on_inputs(own, inputs, guesses[0], is_causal), *_on_outputs(source.info.signatures[0], own, cuts)
    return replace(source, info=replace(source.info, signatures=cuts)), notes


def _rank(own: Signature, inputs: Bound, guesses: Sequence[Bound]) -> tuple[int, ...]:
    """How well one way to call the source fits. Of equals, the one that needs least is best."""
    needed = {spec.name for spec in own.inputs if _is_needed(spec)}
    has_head = not all(map(_BEFORE_THE_HEAD.fullmatch, guesses[0]))
    return len(inputs), -len(needed - inputs.keys()), len(guesses[0]), has_head, -len(needed)


def _is_needed(spec: TensorSpec) -> bool:
    return spec.name not in _IF_LEFT_OUT


def _by_name(own: Sequence[TensorSpec], other: Sequence[TensorSpec], rule: PairRule, move: ChannelMove) -> Bound:
    """Match tensors by name.

    Names that are only alike, as `embeddings` and `token_embeddings`, also need fitting shapes.
    """
    declared = {key: found for key, name in rule.names.items() if (found := find_tensor(name, other))}
    free = [spec for spec in other if spec not in declared.values() and not spec.by_position]
    alike = names.bind([spec for spec in own if spec.name not in declared], free)
    return declared | {
        spec.name: found
        for spec in own
        if (found := alike.get(spec.name)) and (names.resemble(spec, found) or layouts(spec.shape, found.shape, move))
    }


def _inputs(own: Signature, other: Signature, rule: PairRule, move: ChannelMove) -> Bound:
    """Choose which of the source's inputs are fed. Which is which is left to the mapping."""
    bound = _by_name(own.inputs, other.inputs, rule, move)
    for spec in sorted((each for each in own.inputs if each.name not in bound), key=lambda each: not _is_needed(each)):
        free = [each for each in other.inputs if each not in bound.values()]
        fitting = [each for each in free if layouts(spec.shape, each.shape, move) or spec.name in rule.layouts]
        if fitting:
            bound[spec.name] = fitting[0]
    return bound


def _outputs(own: Signature, other: Signature, rule: PairRule, move: ChannelMove) -> list[Bound]:
    """The possible matches of outputs: the one by name, or else all that the shapes allow.

    If any name matches, the conversion's other outputs are taken for extras.
    """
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
    """Raise ModelError if the source lacks an input or a main output of the conversion.

    Nothing can then be said of the conversion, so it is no `fail`.
    """
    step = "Use the folder that it was exported from, or say which is which with `names` in paritop.toml"
    if strange := [spec for spec in other.inputs if spec not in inputs.values()]:
        raise ModelError(f"it takes {_listed(strange)}, but {name} takes only {_listed(own.inputs)}. {step}")
    lonely = [spec.alias or spec.name for spec in other.outputs if spec not in outputs.values()]
    if not rule.outputs and (answer := next((each for each in lonely if _AN_ANSWER.search(each) or not outputs), "")):
        raise ModelError(f"it gives {answer}, but {name} has no such head: it gives {_listed(own.outputs)}. {step}")


def _listed(specs: Sequence[TensorSpec]) -> str:
    return ", ".join(f"{spec.alias or spec.name} ({show_shape(spec.shape)})" for spec in specs)


def _taken(own: Signature, outputs: Bound, rule: PairRule) -> tuple[TensorSpec, ...]:
    """The source's outputs to compare. They include any that the conversion should have and lacks, so that it fails."""
    taken, offered = {*outputs, *rule.outputs}, {spec.name for spec in own.outputs}
    if "pred_masks" not in taken and not rule.outputs:
        taken.update(*(group for group in _PAIRED_OUTPUTS if group & taken and group <= offered))
    return tuple(spec for spec in own.outputs if spec.name in taken)


def _on_inputs(own: Signature, inputs: Bound, outputs: Bound, is_causal: bool) -> Iterator[str]:
    """Notes on the source's inputs that the conversion lacks. Raises MismatchError if its usual use needs one."""
    shape = inputs["input_ids"].shape if "input_ids" in inputs else None
    is_padded = bool(shape and (shape[0] != 1 or isinstance(shape[-1], int))) and not is_causal
    essential = {_MASK: is_padded, _TYPES: "start_logits" in outputs}
    for spec in (each for each in own.inputs if each.name not in inputs and each.connected and each.id_limit != 1):
        if essential.get(spec.name):
            raise MismatchError(f"it takes no {spec.name}, so {_IF_LEFT_OUT[spec.name]}. Export it with that input")
        if cost := _IF_LEFT_OUT.get(spec.name):
            yield f"It takes no {spec.name}, so {cost}."


def _on_outputs(whole: Signature, own: Signature, cuts: Sequence[Signature]) -> Iterator[str]:
    head = [spec for spec in whole.outputs if not _BEFORE_THE_HEAD.fullmatch(spec.name)]
    compared = dict.fromkeys(spec.name for cut in cuts for spec in cut.outputs)
    if own is not whole:
        yield f"It is only the source's {own.name.removesuffix('_alone')} part, and was compared with that."
    elif head and not any(spec.name in compared for spec in head):
        yield f"It lacks the source's head, and gives no {head[0].name}."
    if cuts[1:]:
        yield f"Its outputs' names do not say what they are, so it may give any of {', '.join(compared)}."
