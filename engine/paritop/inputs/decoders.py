"""Decoders: models that write a token at a time, and may take the keys and values of the earlier ones as a cache."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from paritop.core.model import Signature
from paritop.core.tensors import Array, Dim, Tensors, TensorSpec

USUAL_VOCABULARY = 100
"""For ids whose table cannot be found."""
_PAST = re.compile(r"past(_key_values?)?(?![a-z])", re.IGNORECASE)
_PRESENT = re.compile(r"(present|past)(_key_values?)?(?![a-z])", re.IGNORECASE)
_ROLES = ("input_ids", "attention_mask", "position_ids", "cache_position", "use_cache_branch")


@dataclass(frozen=True)
class DecoderStep:
    """One step on random tokens, with a random cache."""

    seen: int = 0
    """How many tokens the cache holds."""
    new: int = 1
    batch: int = 1
    padded: int = 0
    """How many of the first tokens are padding, in the last row of the batch."""
    repeats_positions: bool = False
    last_id: int | None = None

    def plain(self) -> "DecoderStep":
        return DecoderStep(self.seen, self.new, self.batch)


@dataclass(frozen=True)
class Decoder:
    """All names are the source's."""

    roles: Mapping[str, TensorSpec]
    """Its inputs besides the cache, by Hugging Face's names for them."""
    logits: str
    cache: Mapping[str, str]
    """The output that each of the cache's inputs is fed from."""
    cache_dims: Mapping[str, Sequence[Dim]]

    @classmethod
    def of(cls, signature: Signature, dims: Mapping[str, Sequence[Dim]], needs_cache: bool) -> "Decoder | None":
        """`dims` are those that both models take. It is None unless every input is understood."""
        past = [spec for spec in signature.inputs if _PAST.match(spec.alias or spec.name)]
        present = [spec for spec in signature.outputs if _PRESENT.match(spec.alias or spec.name)]
        roles = {role: spec for spec in signature.inputs for role in _ROLES if role in f"{spec.name} {spec.alias}"}
        others = [spec for spec in signature.outputs if spec not in present]
        if len(roles) + len(past) != len(signature.inputs) or "input_ids" not in roles or not others:
            return None
        cache_dims = {spec.name: dims[spec.name] for spec in past}
        ids = dims[roles["input_ids"].name]
        grows = len(ids) == 2 and not isinstance(ids[1], int) and (ids[0] == 1 or not isinstance(ids[0], int))
        if (
            not grows
            or (needs_cache and not past)
            or any(math.prod(_shape(each, 1, 0)) for each in cache_dims.values())
        ):
            return None
        by_suffix = {_PRESENT.sub("", spec.alias or spec.name, 1): spec for spec in present}
        fed_from = [by_suffix.get(_PAST.sub("", spec.alias or spec.name, 1)) for spec in past]
        if past and len(past) != len(present):
            return None
        in_order = [spec for spec in fed_from if spec] if all(fed_from) else present
        logits = next((spec for spec in others if "logits" in f"{spec.name} {spec.alias}"), others[0])
        return cls(
            roles, logits.name, {spec.name: own.name for spec, own in zip(past, in_order, strict=False)}, cache_dims
        )

    @property
    def bytes_for_each_token(self) -> int:
        """In the cache."""
        return max(4 * sum(math.prod(_shape(dims, 1, 1)) for dims in self.cache_dims.values()), 1)

    def inputs(self, tokens: Sequence[int], seen: int, outputs: Tensors | None) -> Tensors:
        """For the step that comes after `seen` of these tokens, whose last step gave `outputs`."""
        cache = {
            name: outputs[present] if outputs else np.zeros(_shape(self.cache_dims[name], 1, 0), np.float32)
            for name, present in self.cache.items()
        }
        start = seen if self.cache else 0
        return self._inputs(np.array([tokens[start:]], np.int64), DecoderStep(start, len(tokens) - start)) | cache

    def inputs_of(self, step: DecoderStep, seed: int) -> Tensors:
        random = np.random.default_rng([seed, step.seen, step.new])
        ids = random.integers(0, self.roles["input_ids"].id_limit or USUAL_VOCABULARY, (step.batch, step.new))
        if step.last_id is not None:
            ids[:, -1] = step.last_id
        shapes = {name: _shape(dims, step.batch, step.seen) for name, dims in self.cache_dims.items()}
        return self._inputs(ids, step) | {
            name: random.standard_normal(each, np.float32) for name, each in shapes.items()
        }

    def _inputs(self, ids: Array, step: DecoderStep) -> Tensors:
        """The positions count the tokens that are not padding, as Hugging Face's do."""
        every = np.arange(step.seen + step.new)
        places = every[step.seen :] // (1 + step.repeats_positions)
        padded = step.padded * (np.arange(step.batch) == step.batch - 1)[:, None]
        values: dict[str, Array] = {
            "input_ids": ids,
            "attention_mask": (every >= padded).astype(np.int64),
            "position_ids": np.maximum(places - padded, 0),
            "cache_position": every[step.seen :] if "position_ids" in self.roles else places,
            "use_cache_branch": np.array([step.seen > 0]),
        }
        return {spec.name: values[role] for role, spec in self.roles.items()}


def _shape(dims: Sequence[Dim], batch: int, tokens: int) -> list[int]:
    """The last open axis counts the earlier tokens, and any other is the batch."""
    last = max((axis for axis, dim in enumerate(dims) if not isinstance(dim, int) and axis), default=-1)
    return [dim if isinstance(dim, int) else tokens if axis == last else batch for axis, dim in enumerate(dims)]
