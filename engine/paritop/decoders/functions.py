"""A user's function as a decoder. It has no cache: every run gives it all the tokens so far."""

import ast
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from paritop.core.decoder_layout import DecoderLayout, DecoderPart, Role
from paritop.core.signature import SizeThreshold
from paritop.core.tensors import Tensors, TensorSpec
from paritop.decoders.layout_reader import cache_shape

_WORDS = {"attention_mask": Role.MASK, "mask": Role.MASK, "position_ids": Role.POSITIONS, "positions": Role.POSITIONS}


class Parameters(NamedTuple):
    """The parameters of a user's function."""

    names: tuple[str, ...]
    optional: frozenset[str]
    takes_more: bool

    @classmethod
    def read(cls, file: Path, function: str) -> "Parameters | None":
        """Read a function's parameters from its `def`, without running anything."""
        try:
            nodes = ast.parse(file.read_bytes()).body
        except (OSError, SyntaxError, ValueError):  # Loading it says what is wrong.
            return None
        found = [node.args for node in nodes if isinstance(node, ast.FunctionDef) and node.name == function]
        if not found:
            return None
        own = found[-1]
        placed, named = ([each.arg for each in part] for part in ([*own.posonlyargs, *own.args], own.kwonlyargs))
        optional = placed[len(placed) - len(own.defaults) :]
        optional += (name for name, default in zip(named, own.kw_defaults, strict=True) if default)
        return cls((*placed, *named), frozenset(optional), own.vararg is not None)

    def fit(self, count: int) -> bool:
        return len(self.names) - len(self.optional) <= count and (count <= len(self.names) or self.takes_more)


def function_layout(parameters: Parameters | None, converted: DecoderLayout) -> DecoderLayout | None:
    """The layout with which a function is stepped against a conversion, or None if it is not stepped.

    It need not be if the conversion has no cache and both take the same inputs.
    """
    if not parameters or converted.encoder:
        return None
    part = converted.first
    takes_the_same = parameters.fit(len(part.signature.inputs))
    if takes_the_same and not converted.has_cache:
        return None
    on_tokens = None if takes_the_same and parameters.takes_more else _taking_tokens(parameters, part)
    if not on_tokens and not takes_the_same:
        return None
    own = replace(on_tokens or part, pasts={}, presents={}, is_stateful=False)
    return DecoderLayout(first=own, later=own)


def with_named_lengths(layout: DecoderLayout, settings: Mapping[str, Any]) -> DecoderLayout:
    """The layout with the context lengths from the conversion's settings, since a function declares none."""
    rope = next(
        (each for key in ("rope_parameters", "rope_scaling") if isinstance(each := settings.get(key), dict)), {}
    )
    longest = settings.get("max_position_embeddings") or settings.get("n_positions") or settings.get("context_length")
    trained = {**rope, **settings}.get("original_max_position_embeddings")
    kind = rope.get("rope_type") or rope.get("type")
    switches = kind in ("longrope", "su", "dynamic")
    named = (
        (settings.get("use_sliding_window", True) and settings.get("sliding_window"), SizeThreshold(0)),
        (trained, SizeThreshold(0, decides_branch=switches, of_positions=True)),
        (longest, SizeThreshold(0, is_table=True)),
    )
    lengths = [replace(each, value=value) for value, each in named if type(value) is int and value > 0]
    signature = replace(layout.first.signature, size_thresholds=(*layout.first.signature.size_thresholds, *lengths))
    first = replace(layout.first, signature=signature)
    return replace(layout, first=first, later=first if layout.later is layout.first else layout.later)


def function_inputs(part: DecoderPart, given: Tensors) -> Tensors:
    """A function's inputs in its order. Those with no role get an empty cache, or positions that count up."""
    batch, length = given[part.roles[Role.TOKENS].name].shape
    empty = [np.zeros(cache_shape(dims, batch, 0), np.float32) for dims in part.cache_dims.values()]
    rest = iter(empty or [np.tile(np.arange(length), (batch, 1))])
    return {
        spec.alias or spec.name: given[spec.name] if spec.name in given else next(rest)
        for spec in part.signature.inputs
    }


def _taking_tokens(parameters: Parameters, part: DecoderPart) -> DecoderPart | None:
    names = {_WORDS[name]: name for name in parameters.names if name in _WORDS}
    others = [name for name in parameters.names if name not in names.values()]
    if not others or not parameters.optional.issuperset(others[1:]):
        return None
    roles = {Role.TOKENS: replace(part.roles[Role.TOKENS], name=others[0], alias="", dtype="int64")}
    roles |= {role: TensorSpec(name=name, dtype="int64", shape=(None, None)) for role, name in names.items()}
    signature = replace(part.signature, inputs=tuple(roles.values()), counts_its_mask=False)
    if Role.MASK not in roles:  # transformers then takes positions that jump for several sequences in one row.
        roles.pop(Role.POSITIONS, None)
    logits = replace(part.logits, shape=None)
    return replace(part, signature=signature, roles=roles, logits=logits, cache_dims={})
