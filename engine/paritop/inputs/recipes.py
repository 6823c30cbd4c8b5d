"""Seeded inputs that are valid for both models and likely to expose a fault."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

import numpy as np

from paritop.core.layouts import Shape
from paritop.core.model import Precision
from paritop.core.tensors import Array, TensorSpec

DistributionKind = Literal["uniform", "normal", "gaussian", "smooth", "patches", "integers", "mask", "positions"]


class InputRole(Enum):
    """What an input is taken for."""

    UNKNOWN_RANGE = auto()
    """Floats, and nothing in the models says what range they expect."""
    KNOWN_RANGE = auto()
    IDS = auto()
    MASK = auto()
    POSITIONS = auto()
    LENGTH = auto()
    FLAG = auto()
    SELECTOR = auto()
    """One number that picks a branch, such as a sample rate."""
    ONE_VALUE = auto()
    """A selector, where the conversion is made for one of its values."""
    INTEGERS = auto()
    USERS_OWN = auto()


@dataclass(frozen=True)
class Distribution:
    """How one input is drawn for one sample. `low` and `high` are both possible. A mask begins with `high`."""

    kind: DistributionKind
    low: float
    high: float
    stress: bool = False
    """Far outside what the model may be meant for, so only a gross difference counts."""


@dataclass(frozen=True)
class InputRecipe:
    """How one input is drawn: sample after sample takes the next of `distributions`."""

    distributions: tuple[Distribution, ...]
    description: str
    role: InputRole = InputRole.USERS_OWN

    @property
    def guessed(self) -> bool:
        return self.role is InputRole.UNKNOWN_RANGE

    @property
    def span(self) -> tuple[float, float]:
        return min(each.low for each in self.distributions), max(each.high for each in self.distributions)

    def distribution(self, sample: int) -> Distribution:
        return self.distributions[sample % len(self.distributions)]


Redraw = Callable[[InputRecipe], InputRecipe]
"""Turns an input's usual recipe into another."""

_TEXTURES: tuple[DistributionKind, ...] = ("uniform", "smooth", "normal", "smooth")
# No one range shows every fault: a wrong epsilon needs small values, a lost clip large ones.
_FIRST = (Distribution("uniform", -1, 1), Distribution("smooth", 0, 1), Distribution("normal", -3, 3))
_LATER = (Distribution("uniform", 0, 1), Distribution("smooth", -2.5, 2.5), Distribution("uniform", -0.1, 0.1))
_NARROW = InputRecipe(
    (*_FIRST, *_LATER, Distribution("uniform", -2, 2), Distribution("smooth", -1, 1)),
    "ranges from ±0.1 to ±3",
    InputRole.UNKNOWN_RANGE,
)
_WIDE = {
    Precision.FP32: InputRecipe(
        (*_FIRST, Distribution("normal", -12, 12), *_LATER, Distribution("smooth", 0, 255, True)),
        "ranges from ±0.1 to 0..255",
        InputRole.UNKNOWN_RANGE,
    ),
    # Pixel values would overflow a faithful float16 model that is not meant for them.
    Precision.FP16: InputRecipe(
        (*_FIRST, Distribution("normal", -24, 24, True), *_LATER, Distribution("uniform", -2, 2)),
        "ranges from ±0.1 to ±24",
        InputRole.UNKNOWN_RANGE,
    ),
}
_STANDARDISED_LIMIT = 2.9
"""A range beyond this on both sides is taken for that of standardised features, which rarely come near its ends."""


def _spread(low: float, high: float, description: str) -> InputRecipe:
    return InputRecipe(tuple(Distribution(kind, low, high) for kind in _TEXTURES), description, InputRole.KNOWN_RANGE)


PIXELS = _spread(0, 255, "pixels from 0 to 255")
_PACE = InputRecipe((Distribution("uniform", 0.6, 1.2),), "0.6 to 1.2, since it sets a length", InputRole.KNOWN_RANGE)
"""The recipe for a speech model's speed, and for how much noise it draws."""


def recipe(
    specs: Sequence[TensorSpec],
    shape: Shape,
    stress: Precision | None,
    id_shapes: Sequence[Shape],
    only_zero_and_one: bool,
) -> InputRecipe:
    """How to draw the input that is `specs` in the two models.

    `stress` is the precision, if very large values are allowed. `id_shapes` are the shapes of the pair's token inputs.
    With `only_zero_and_one`, integers of unknown meaning are only 0 or 1.
    """
    if grids := [spec.grid for spec in specs if spec.grid]:
        low, high = max(grid.span[0] for grid in grids), min(grid.span[1] for grid in grids)
        low, high = (low, high) if low < high else grids[0].span
        return _calibrated(low, high, is_image=len(shape) >= 4)
    words = " ".join(f"{spec.name} {spec.alias}" for spec in specs).lower()
    whole = [np.dtype(spec.dtype) for spec in specs if np.dtype(spec.dtype).kind in "iub"]
    limit = min((spec.id_limit for spec in specs if spec.id_limit), default=None)
    if limit:
        top = min([limit - 1, *(np.iinfo(dtype).max for dtype in whole if dtype.kind != "b")])
        top = min(top, 2048) if any(spec.dtype == "float16" for spec in specs) else top
        return InputRecipe((Distribution("integers", 0, top),), f"ids from 0 to {top}", InputRole.IDS)
    if "mask" in words and (whole or "attention" in words or shape in id_shapes):
        return mask(kept=1)
    named = selector_values(specs)
    if named and whole and math.prod(shape) == 1 and named[0] > 1 and not only_zero_and_one:
        value = named[0]
        return InputRecipe(
            (Distribution("integers", value, value),), f"{value}, a value that the graph tests for", InputRole.SELECTOR
        )
    if whole:
        is_length = any(spec.is_length for spec in specs) and math.prod(shape[1:]) == 1
        return _integers(whole, words + (" length" if is_length else ""), shape, id_shapes, only_zero_and_one)
    if id_shapes and len(shape) < 2 and any(spec.sets_sizes for spec in specs):
        return _PACE
    if span := next((spec.calibrated_span for spec in specs if spec.calibrated_span), None):
        return _calibrated(*span, is_image=len(shape) >= 4)
    if any(spec.pixels or 1 / 300 < spec.scaling < 1 / 50 for spec in specs):
        return PIXELS
    return _WIDE.get(stress, _NARROW) if stress else _NARROW


def mask(kept: int) -> InputRecipe:
    """The recipe for a mask that holds `kept` at each position that counts."""
    padded, whole = Distribution("mask", 1 - kept, kept), Distribution("mask", kept, kept)
    words = "ones, then zeros" if kept else "zeros, then ones"
    return InputRecipe((padded, padded, whole), f"a mask: {words}", InputRole.MASK)


def selector_values(specs: Sequence[TensorSpec]) -> list[int]:
    """The values to try for a selector: those that the graph tests for, and two that it does not.

    One of the two is half the first value, which is the usual other sample rate.
    """
    named = [int(each.value) for spec in specs if spec.is_selector for each in spec.thresholds]
    return list(dict.fromkeys([*named, named[0] // 2, named[0] + 1])) if named else []


def only_value(value: int) -> InputRecipe:
    """The recipe for a selector that the conversion ignores on purpose, and so supports at one value only."""
    return InputRecipe((Distribution("integers", value, value),), f"only {value}", InputRole.ONE_VALUE)


def _calibrated(low: float, high: float, is_image: bool) -> InputRecipe:
    description = f"the calibrated range, {low:.3g} to {high:.3g}"
    if is_image or not low < 0 < high:
        return _spread(low, high, description)
    normal = Distribution("normal", 0.7 * low, 0.7 * high)
    middle = InputRecipe((normal,), f"the middle of {description}", InputRole.KNOWN_RANGE)
    return middle if min(-low, high) > _STANDARDISED_LIMIT else _spread(low, high, description)


def _integers(
    dtypes: list[np.dtype], words: str, shape: Shape, id_shapes: Sequence[Shape], only_zero_and_one: bool
) -> InputRecipe:
    if "position" in words and shape:
        return InputRecipe((Distribution("positions", 0, shape[-1] - 1),), "positions from 0", InputRole.POSITIONS)
    if only_zero_and_one or shape in id_shapes or any(dtype.kind == "b" for dtype in dtypes):
        low, high, role = int(only_zero_and_one and len(shape) < 2), 1, InputRole.FLAG
    elif re.search(r"len(gth)?s?\b", words):
        low, high, role = 1, min((ids[-1] for ids in id_shapes if ids), default=8), InputRole.LENGTH
    else:
        low = -128 if all(dtype == np.int8 for dtype in dtypes) else 0
        high, role = min(255, *(np.iinfo(dtype).max for dtype in dtypes)), InputRole.INTEGERS
    return InputRecipe((Distribution("integers", low, high),), f"integers from {low} to {high}", role)


def generate(distribution: Distribution, shape: Shape, seed: Sequence[int], is_complex: bool = False) -> Array:
    random = np.random.default_rng(list(seed))
    if distribution.kind == "integers":
        return np.asarray(random.integers(int(distribution.low), int(distribution.high), shape, endpoint=True))
    if distribution.kind == "gaussian":
        return np.asarray(random.standard_normal(shape, np.float32))
    if distribution.kind == "positions":
        return np.broadcast_to(np.arange(shape[-1]), shape)
    if distribution.kind == "mask":
        if distribution.low == distribution.high or not shape:
            return np.full(shape, distribution.high, np.int64)
        kept = random.integers(-(-shape[-1] // 2), shape[-1], (*shape[:-1], 1), endpoint=True)
        return np.where(np.arange(shape[-1]) < kept, distribution.high, distribution.low).astype(np.int64)

    def values() -> Array:
        return np.asarray(
            _UNIT[distribution.kind](random, shape) * (distribution.high - distribution.low) + distribution.low,
            np.float32,
        )

    return np.asarray(values() + 1j * values()) if is_complex else values()


def _uniform(random: np.random.Generator, shape: Shape) -> Array:
    return random.random(shape, np.float32)


def _normal(random: np.random.Generator, shape: Shape) -> Array:
    return np.asarray(np.clip(random.standard_normal(shape, np.float32) / 6 + 0.5, 0, 1))


def _smooth(random: np.random.Generator, shape: Shape) -> Array:
    """Patches of several sizes under noise. A network averages white noise away, and answers the same to all of it."""
    field = _uniform(random, shape)
    if field.size < 64:
        return field
    for cells in (2, 5, 13):
        patches = _uniform(random, tuple(size if size <= 4 else min(size, cells) for size in shape))
        for axis, size in enumerate(shape):
            patches = patches.take(np.arange(size) * patches.shape[axis] // size, axis)
        field += patches * random.uniform(0.3, 1.2)
    field -= field.min()
    return np.asarray(field / field.max())


def _patches(random: np.random.Generator, shape: Shape) -> Array:
    """Small patches under noise, so that no large part of the input is much brighter or darker than the rest."""
    patches = _uniform(random, tuple(size if size <= 4 else -(-size // 4) for size in shape))
    for axis, size in enumerate(shape):
        patches = patches.take(np.arange(size) * patches.shape[axis] // size, axis)
    return np.asarray(0.75 * patches + 0.25 * _uniform(random, shape))


_UNIT: dict[str, Callable[[np.random.Generator, Shape], Array]] = {
    "uniform": _uniform,
    "normal": _normal,
    "smooth": _smooth,
    "patches": _patches,
}
