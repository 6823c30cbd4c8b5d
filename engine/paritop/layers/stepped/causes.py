"""Candidate causes of a fault in a module. Each is a change to the source, and holds if the two then agree."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from paritop.core.mapped_arrays import ArrayInFile, ArrayReader, store
from paritop.core.tensors import Tensors
from paritop.core.watching import Change, Modules
from paritop.layers.constants.comparison import new_file
from paritop.results import FindingKind

_EPSILONS, _BASES = (1e-5, 1e-6, 1e-12), (1e4, 1e5, 5e5, 1e6)
_ACTIVATIONS = {"gelu": "GELU", "gelu_pytorch_tanh": "GELU's tanh approximation", "silu": "SiLU", "relu": "ReLU"}
_NO_WINDOW = 1 << 30
_FACTORS = ("_multiplier", "_scaling", "_scale", "scaling_factor")
_IRRELEVANT_FLAGS = ("output_", "return_", "is_", "use_cache", "tie_")
"""Flags of the configuration with these prefixes do not affect the logits."""


class Cause(NamedTuple):
    kind: FindingKind
    message: str
    change: Change


def possible_causes(source: Modules, module: str, stated: Mapping[str, Any], folder: Path) -> Iterator[Cause]:
    """The causes to try for a fault in `module`. `stated` has the settings that the conversion's files declare."""
    config, kind = source.text_config, source.types.get(module, "")
    inside = [name for name in source.parameters if name.startswith(f"{module}.")]
    yield from _epsilons(source, module, _values(stated, "epsilon"))
    if "Attention" in kind or "Rotary" in kind:
        yield from _ropes(config, stated)
        yield from _turned_shares(config, _values(stated, "turned_share"))
        yield from _windows(config, _values(stated, "sliding_window"))
        yield from _pairings(source, module, folder)
        yield from _scalings(source, module)
    elif "Norm" not in kind:
        for key in {"hidden_act", "hidden_activation", "activation_function", "dense_act_fn"} & config.keys():
            for name, words in (each for each in _ACTIVATIONS.items() if each[0] != config[key]):
                yield Cause(
                    FindingKind.ACTIVATION,
                    f"It applies {words}, where the source has {config[key]}",
                    Change({key: name}),
                )
    for key in (each for each, value in config.items() if each.endswith("softcapping") and value):
        yield Cause(FindingKind.ACTIVATION, f"The source's {key} of {config[key]:g} is lost", Change({key: None}))
    for name in (each for each in inside if each.endswith(".bias")):
        zeros = _stored({name: np.zeros(source.parameters[name].shape, np.float32)}, folder)
        yield Cause(FindingKind.MISSING, f"{name} is lost", Change(parameters=zeros))
    if own := source.parameters.get(weight := f"{module}.weight"):
        for name, place in source.parameters.items():
            if (
                "Embedding" in source.types.get(name.rpartition(".")[0], "")
                and place.shape == own.shape
                and place != own
            ):
                message = f"It has {name} as {weight}, though the source does not tie its embeddings"
                yield Cause(FindingKind.WEIGHTS, message, Change(parameters={weight: place}))
    yield from _lost_settings(config)


def _lost_settings(config: Mapping[str, Any]) -> Iterator[Cause]:
    """Causes in which a factor or a flag is lost, as when a converter takes a model for a plainer one of its family."""
    for key, own in config.items():
        if key.endswith(_FACTORS) and type(own) in (int, float) and own != 1:
            yield Cause(FindingKind.SCALE, f"The source's {key} of {own:g} is lost", Change({key: 1.0}))
        elif isinstance(own, bool) and not key.startswith(_IRRELEVANT_FLAGS) and "bias" not in key:
            message = f"It computes as with {key} set to {str(not own).lower()}, and the source has {str(own).lower()}"
            yield Cause(FindingKind.SETTING, message, Change({key: not own}))


def _values(stated: Mapping[str, Any], key: str) -> list[Any]:
    found = stated.get(key)
    return found if isinstance(found, list) else [found] * (found is not None)


def _stored(arrays: Tensors, folder: Path) -> dict[str, ArrayInFile]:
    with new_file(folder).open("wb") as file:
        return {name: store(each, file) for name, each in arrays.items()}


def _epsilons(source: Modules, module: str, stated: list[float]) -> Iterator[Cause]:
    every = {name: each for name, each in source.attributes.items() if name.endswith((".eps", "epsilon"))}
    for name in (each for each in every if each.startswith(f"{module}.")):
        for value in dict.fromkeys(float(f"{each:.6g}") for each in (*stated, *_EPSILONS)):
            if value != every[name]:
                numbers = f"{value:g}, where the source has {every[name]:g}"
                yield Cause(
                    FindingKind.EPSILON,
                    f"Its norms have an epsilon of {numbers}",
                    Change({}, dict.fromkeys(every, value)),
                )
                own = f"{name.rpartition('.')[0]} has an epsilon of {numbers}"
                yield Cause(FindingKind.EPSILON, own, Change({}, {name: value}))


def _ropes(config: Mapping[str, Any], stated: Mapping[str, Any]) -> Iterator[Cause]:
    every = config.get("rope_parameters") or {}
    for key, rope in [each for each in every.items() if isinstance(each[1], dict)] or [("", every)] * bool(every):

        def having(other: Mapping[str, Any], key: str = key) -> Change:
            return Change({"rope_parameters": every | {key: other} if key else other})

        own = rope.get("rope_theta")
        if rope.get("rope_type", "default") != "default":
            plain = {name: each for name, each in rope.items() if name in ("rope_theta", "partial_rotary_factor")}
            yield Cause(
                FindingKind.ROPE,
                f"RoPE's scaling ({rope['rope_type']}) is lost",
                having(plain | {"rope_type": "default"}),
            )
        for base in (each for each in dict.fromkeys([*_values(stated, "rope_theta"), *_BASES]) if own and each != own):
            message = f"RoPE's base is {base:,.0f}, where the source has {own:,.0f}"
            yield Cause(FindingKind.ROPE, message, having(rope | {"rope_theta": base}))
        for other in (each for each in _values(stated, "rope_parameters") if rope | each != rope):
            changed = ", ".join(f"{name} {each}" for name, each in other.items() if rope.get(name) != each)
            yield Cause(FindingKind.ROPE, f"RoPE is scaled in another way: it has {changed}", having(rope | other))


def _turned_shares(config: Mapping[str, Any], stated: list[float]) -> Iterator[Cause]:
    rope = config.get("rope_parameters") or {}
    own = rope.get("partial_rotary_factor") or 1.0
    for share in (each for each in dict.fromkeys([*stated, 1.0]) if "rope_theta" in rope and each != own):
        message = f"RoPE turns {share:.0%} of each head, where the source turns {own:.0%}"
        yield Cause(FindingKind.ROPE, message, Change({"rope_parameters": rope | {"partial_rotary_factor": share}}))


def _windows(config: Mapping[str, Any], stated: list[int]) -> Iterator[Cause]:
    if own := config.get("sliding_window"):
        yield Cause(
            FindingKind.WINDOW, f"The sliding window of {own} tokens is lost", Change({"sliding_window": _NO_WINDOW})
        )
    for size in (
        each for each in dict.fromkeys([*stated, *([own - 1, own + 1] if own else [])]) if each and each != own
    ):
        message = f"Its sliding window has {size} tokens, where the source has {own or 'none'}"
        yield Cause(FindingKind.WINDOW, message, Change({"sliding_window": size}))


def _pairings(source: Modules, module: str, folder: Path) -> Iterator[Cause]:
    """Causes in which RoPE rotates neighbouring features in place of the two halves of a head.

    They are tried by reordering the rows of the source's query and key weights, which has the same effect.
    """
    if not (size := source.attributes.get(f"{module}.head_dim")) or not source.text_config.get("rope_parameters"):
        return
    read = ArrayReader()
    for prefix, where in ((f"{module}.", f" in {module}"), ("", "")):
        turned = (
            name
            for name in source.parameters
            if name.startswith(prefix) and name.split(".")[-2:][0][:2] in ("q_", "k_")
        )
        found = {name: read(source.parameters[name]) for name in turned}
        halves = {
            name: each.reshape(-1, size // 2, 2, *each.shape[1:]).swapaxes(1, 2).reshape(each.shape)
            for name, each in found.items()
        }
        message = f"RoPE turns neighbouring features{where}, where the source pairs the two halves of a head"
        yield Cause(FindingKind.ROPE, message, Change(parameters=_stored(halves, folder)))


def _scalings(source: Modules, module: str) -> Iterator[Cause]:
    if not (own := source.attributes.get(name := f"{module}.scaling")):
        return
    size = source.attributes.get(f"{module}.head_dim", 1)
    every = [each for each in source.attributes if each.endswith(".scaling")]
    for value in (each for each in dict.fromkeys((size**-0.5, 1.0)) if each != own):
        message = f"The scores of attention are scaled by {value:.4g}, where the source has {own:.4g}"
        yield from (
            Cause(FindingKind.SCALE, message, Change({}, dict.fromkeys(names, value))) for names in (every, [name])
        )
