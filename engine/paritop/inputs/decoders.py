"""Decoders: models that write a token at a time, and may take the keys and values of the earlier ones as a cache."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from paritop.core.model import Signature
from paritop.core.tensors import Array, Dim, Tensors, TensorSpec

_PAST = re.compile(r"past(_key_values?)?(?![a-z])", re.IGNORECASE)
_PRESENT = re.compile(r"(present|past)(_key_values?)?(?![a-z])", re.IGNORECASE)
_ROLES = ("input_ids", "attention_mask", "position_ids", "cache_position", "use_cache_branch")


@dataclass(frozen=True)
class Decoder:
    """All names are the source's."""

    roles: Mapping[str, TensorSpec]
    """Its inputs besides the cache, by Hugging Face's names for them."""
    logits: str
    cache: Mapping[str, str]
    """The output that each of the cache's inputs is fed from."""
    empty_cache: Tensors

    @classmethod
    def of(cls, signature: Signature, dims: Mapping[str, Sequence[Dim]], needs_cache: bool) -> "Decoder | None":
        """`dims` are those that both models take. It is None unless every input is understood."""
        past = [spec for spec in signature.inputs if _PAST.match(spec.alias or spec.name)]
        present = [spec for spec in signature.outputs if _PRESENT.match(spec.alias or spec.name)]
        roles = {role: spec for spec in signature.inputs for role in _ROLES if role in f"{spec.name} {spec.alias}"}
        others = [spec for spec in signature.outputs if spec not in present]
        if len(roles) + len(past) != len(signature.inputs) or "input_ids" not in roles or not others:
            return None
        empty = {spec.name: _empty(dims[spec.name]) for spec in past}
        ids = dims[roles["input_ids"].name]
        grows = len(ids) == 2 and not isinstance(ids[1], int) and (ids[0] == 1 or not isinstance(ids[0], int))
        if not grows or (needs_cache and not past) or any(each.size for each in empty.values()):
            return None
        by_suffix = {_PRESENT.sub("", spec.alias or spec.name, 1): spec for spec in present}
        fed_from = [by_suffix.get(_PAST.sub("", spec.alias or spec.name, 1)) for spec in past]
        if past and len(past) != len(present):
            return None
        in_order = [spec for spec in fed_from if spec] if all(fed_from) else present
        logits = next((spec for spec in others if "logits" in f"{spec.name} {spec.alias}"), others[0])
        return cls(roles, logits.name, {spec.name: own.name for spec, own in zip(past, in_order, strict=False)}, empty)

    def inputs(self, tokens: Sequence[int], seen: int, outputs: Tensors | None) -> Tensors:
        """For the step that comes after `seen` of these tokens, whose last step gave `outputs`."""
        start = seen if self.cache else 0
        positions = np.arange(start, len(tokens))
        values: dict[str, Array] = {
            "input_ids": np.array([tokens[start:]], np.int64),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": positions[None],
            "cache_position": positions,
            "use_cache_branch": np.array([start > 0]),
        }
        cache = {name: outputs[present] for name, present in self.cache.items()} if outputs else self.empty_cache
        return {spec.name: values[role] for role, spec in self.roles.items()} | cache


def _empty(dims: Sequence[Dim]) -> Array:
    """The last open axis counts the earlier tokens, and any other is the batch."""
    last = max((axis for axis, dim in enumerate(dims) if not isinstance(dim, int) and axis), default=-1)
    return np.zeros([dim if isinstance(dim, int) else int(axis != last) for axis, dim in enumerate(dims)], np.float32)
