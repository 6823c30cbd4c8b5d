"""The ways to call a model in one go: as a whole, and each part that is exported alone."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from paritop.backends.transformers.recording import Values
from paritop.backends.transformers.sentences import sentence_outputs

TOKENS, DECODER_TOKENS, MASK, HIDDEN = "input_ids", "decoder_input_ids", "attention_mask", "last_hidden_state"
CONTENTS = (TOKENS, "pixel_values", "input_values", "input_features")
_BESIDE = {TOKENS: (MASK, "token_type_ids", "position_ids", "bbox"), "pixel_values": ("pixel_mask",)}
"""The optional inputs that go with each of `CONTENTS`. Sound has only a mask."""
_TOWERS = {"text": "text_model", "image": "vision_model"}


@dataclass(frozen=True)
class ModelCall:
    model: Any
    inputs: tuple[str, ...]
    """All that it can be given, in the order in which exporters list them."""
    run: Callable[[Values], Values]
    """Runs the call, and gives all outputs, those of a head first."""


def calls_of(model: Any, folder: Path) -> dict[str, ModelCall]:
    """The ways to call a model, by the names of their signatures."""
    generates, is_two_part = model.can_generate(), model.config.is_encoder_decoder
    inputs = _inputs(model, [model.main_input_name] if generates else CONTENTS)
    inputs += (DECODER_TOKENS,) * (
        is_two_part and (generates or model.base_model is model) and takes(model, DECODER_TOKENS)
    )
    plain = {"use_cache": False} if takes(model, "use_cache") else {}

    def whole(given: Values) -> Values:
        if "position_ids" in given and MASK in inputs:  # With no mask, they would be taken to mark packed texts.
            given = {MASK: torch.ones_like(given[TOKENS])} | given
        outputs = _with_inner(model.base_model, lambda: _tensors(model(**given, **plain)))
        return _with_sentence(model, folder, given, outputs)

    found = {"model": ModelCall(model, inputs, whole)}
    if is_two_part and takes(model, DECODER_TOKENS):
        encoder = model.get_encoder()
        found["encoder_alone"] = ModelCall(
            model,
            _inputs(encoder, [model.main_input_name]),
            lambda given: _with_sentence(model, folder, given, _tensors(encoder(**given))),
        )
    return found | ({} if generates else dict(_towers(model)))


def _towers(model: Any) -> Iterator[tuple[str, ModelCall]]:
    """The halves of a model like CLIP, each with its projection."""
    for kind, attribute in _TOWERS.items():
        if (tower := getattr(model, attribute, None)) and (features := getattr(model, f"get_{kind}_features", None)):

            def run(given: Values, kind: str = kind, tower: Any = tower, features: Any = features) -> Values:
                return _with_inner(tower, lambda: {f"{kind}_embeds": features(**given).pooler_output})

            yield f"{kind}_alone", ModelCall(model, _inputs(model, [TOKENS if kind == "text" else "pixel_values"]), run)


def takes(model: Any, name: str) -> bool:
    return name in inspect.signature(model.forward).parameters


def _inputs(model: Any, contents: Any) -> tuple[str, ...]:
    main = [name for name in contents if takes(model, name)]
    beside = (name for each in main for name in _BESIDE.get(each, (MASK,)) if takes(model, name))
    return tuple(dict.fromkeys((*main, *beside)))


def _tensors(outputs: Any) -> Values:
    named = outputs if hasattr(outputs, "items") else {HIDDEN: outputs if torch.is_tensor(outputs) else outputs[0]}
    return {name: each for name, each in named.items() if torch.is_tensor(each) and each.ndim}


def _with_inner(module: Any, run: Callable[[], Values]) -> Values:
    """The outputs of a run, and then those of a module that it goes through."""
    inner: Values = {}
    with ExitStack() as stack:
        stack.enter_context(module.register_forward_hook(lambda _, __, outputs: inner.update(_tensors(outputs))))
        outputs = run()
    return outputs | {name: each for name, each in inner.items() if name not in outputs}


def _with_sentence(model: Any, folder: Path, given: Values, outputs: Values) -> Values:
    """The outputs, plus those that sentence-transformers would add for a model of text.

    The added ones come first if the folder is one of sentence-transformers' own.
    """
    if TOKENS not in given or HIDDEN not in outputs or given.keys() & {DECODER_TOKENS, "pixel_values"}:
        return outputs
    if outputs[HIDDEN].shape[:-1] != given[TOKENS].shape:
        return outputs
    added = sentence_outputs(folder, outputs[HIDDEN], given.get(MASK))
    return {HIDDEN: outputs[HIDDEN]} | added | outputs if (folder / "modules.json").exists() else outputs | added
