"""What sentence-transformers makes of a model's tokens, in torch, so that it is part of the graph."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

from paritop.core.folder_code import read_json
from paritop.core.sentence_model import Dense, SentenceModel

_LEAST = 1e-9


def _weighted_mean(tokens: Any, weights: Any, power: float = 1) -> Any:
    total = weights.sum(1).clamp(min=_LEAST)
    return (tokens * weights).sum(1) / (total if power == 1 else total**power)


def _last(tokens: Any, mask: Any) -> Any:
    place = tokens.shape[1] - 1 - mask[:, :, :1].flip(1).argmax(1, keepdim=True)
    return (tokens * mask).gather(1, place.expand(-1, 1, tokens.shape[2])).squeeze(1)


_POOLINGS: Mapping[str, Callable[[Any, Any], Any]] = {
    "cls": lambda tokens, mask: tokens[:, 0],
    "max": lambda tokens, mask: tokens.masked_fill(mask == 0, -1e9).amax(1),
    "mean": _weighted_mean,
    "mean_sqrt_len_tokens": lambda tokens, mask: _weighted_mean(tokens, mask, 0.5),
    "weightedmean": lambda tokens, mask: _weighted_mean(tokens, mask * torch.arange(1, tokens.shape[1] + 1)[:, None]),
    "lasttoken": _last,
}


def sentence_outputs(folder: Path, tokens: Any, mask: Any) -> dict[str, Any]:
    """The token embeddings and the sentence embedding. The latter is left out if a module of the folder is unknown."""
    model, found = _modules(folder), {"token_embeddings": tokens}
    if not model or model.unknown:
        return found
    kept = torch.ones_like(tokens) if mask is None else mask.unsqueeze(-1).expand(tokens.shape).to(tokens.dtype)
    pooled = [_POOLINGS[name](tokens, kept) for name in model.poolings]
    vector = torch.cat(pooled, 1)
    for layer in model.layers:
        if isinstance(layer, Dense):
            vector = functional.linear(vector, torch.from_numpy(layer.matrix), torch.from_numpy(layer.bias))
            vector = getattr(torch.nn, layer.activation)()(vector)
        else:
            vector = functional.normalize(vector, dim=1)
    return found | {"sentence_embedding": vector}


@lru_cache(1)
def _modules(folder: Path) -> SentenceModel | None:
    """The folder's sentence-transformers modules. Where it lists none, that is mean pooling, as in the library."""
    listed = folder / "modules.json"
    return SentenceModel.read(listed, read_json) if listed.exists() else SentenceModel(["mean"])
