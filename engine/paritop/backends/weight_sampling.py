"""Taking a `WeightSample` of a model, in a worker."""

import math
from itertools import accumulate
from pathlib import Path
from typing import Protocol, runtime_checkable

from paritop.core.backend import Backend
from paritop.core.graph import NumberType
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.weight_sample import SHORTEST, WeightSample, first_lines

_MOST_DECODED = 1 << 25
"""The most weights that are decoded for a sample. Each constant is decoded whole, and the first verdict waits."""


@runtime_checkable
class SamplingBackend(Protocol):
    """A backend that samples weights itself, for a format with no graph."""

    def sample_weights(self, path: Path) -> WeightSample: ...


def sample_weights(backend: Backend, path: Path, signature: str) -> WeightSample:
    """Sample a model's weights.

    The smallest constants come first, and of equals the last, which a fine-tune is likeliest to have changed.
    """
    if isinstance(backend, SamplingBackend):
        return backend.sample_weights(path)
    inspector = backend.inspect(path, signature, RuntimeOptions(optimise=False))
    constants = {name: each for name, each in inspector.graph().constants.items() if each.stored_as != NumberType.WHOLE}
    sizes = {name: math.prod(each.shape) for name, each in constants.items() if each.stored_as != NumberType.UNKNOWN}
    names = sorted((name for name in reversed(sizes) if sizes[name] >= SHORTEST), key=sizes.__getitem__)
    before = accumulate(map(sizes.__getitem__, names), initial=0)
    read = (inspector.constant(name).values for name, done in zip(names, before, strict=False) if done < _MOST_DECODED)
    lines = (line for each in read for line in first_lines(each))
    return WeightSample.of((each.shape for each in constants.values()), lines)
