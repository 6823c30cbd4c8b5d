"""A quantized kernel block by block, where a block is a few neighbours that share a scale and a zero point."""

from collections.abc import Callable

import numpy as np

from paritop.core.tensors import Array
from paritop.verdict import limits

_LENGTH = 16
"""The shortest block that quantizers use. A longer one is taken as several of these."""
_STANDARD_ERRORS = 7
"""How many standard errors a block's mean error may have. Chance does not reach this in a billion blocks."""
_NARROWEST = 0.5
"""AWQ and NNCF's scale estimation try ranges down to this share of a block's own."""


def narrowed(values: Array, exact: Array, half_steps: Array) -> Array:
    """A mask of the weights that a quantizer clipped when it narrowed their block's range for a finer step."""
    return _by_block(_at_the_ends, values, exact, half_steps)


def wrong_blocks(values: Array, exact: Array, half_steps: Array) -> Array:
    """A mask of the weights in blocks whose error no tuning by a quantizer explains.

    Tuning is spread over a kernel, and has either sign. A wrong zero point or scale moves just one block.
    """
    return _by_block(_is_outlier_block, values, exact, half_steps)


def _by_block(test: Callable[[Array, Array, Array], Array], values: Array, exact: Array, half_steps: Array) -> Array:
    """Apply `test` to the blocks along every axis. It takes arrays of [line, block, element], and half steps."""
    found = np.zeros(exact.shape, bool)
    for axis, size in enumerate(exact.shape):
        if size >= _LENGTH and exact.size >= limits.LEAST_SLICE * _LENGTH:
            lines = np.moveaxis(found, axis, -1)[..., : size - size % _LENGTH]
            own, source, steps = (
                np.moveaxis(each, axis, -1)[..., : lines.shape[-1]].reshape(-1, size // _LENGTH, _LENGTH)
                for each in (values, exact, half_steps)
            )
            step = steps.min(-1, keepdims=True)  # A weight with the highest or the lowest code may be further off.
            if (is_block := (steps <= limits.ROUNDING_SLACK * step).mean(-1, keepdims=True) > 1 / 2).any():
                lines |= np.broadcast_to(is_block & test(own, source, step), own.shape).reshape(lines.shape)
    return found


def _at_the_ends(values: Array, exact: Array, half_step: Array) -> Array:
    above = (values >= values.max(-1, keepdims=True) - half_step) & (exact > values)
    below = (values <= values.min(-1, keepdims=True) + half_step) & (exact < values)
    return np.asarray((above | below) & (np.abs(values - exact) <= (1 - _NARROWEST) * np.abs(exact)))


def _is_outlier_block(values: Array, exact: Array, half_step: Array) -> Array:
    errors, rounding = values - exact, np.square(half_step) / 3
    variance = np.where(_at_the_ends(values, exact, half_step), 0, errors).var(-1, keepdims=True)
    # Tuning moves some columns more than others, and passes a block's error on to the others of its row.
    in_columns = np.median(np.nan_to_num(variance / rounding), axis=0).clip(1)
    excess = variance - rounding
    in_row = ((excess.sum(1, keepdims=True) - excess) / max(excess.shape[1] - 1, 1)).clip(0)
    usual = np.maximum(rounding * in_columns, rounding + in_row)
    chance = _STANDARD_ERRORS * np.sqrt(usual / _LENGTH)
    # The median, since a quantizer may cut off a block's largest weights.
    is_shifted = np.abs(np.median(errors, -1, keepdims=True)) > limits.ROUNDING_SLACK * half_step
    is_shifted &= np.abs(errors.mean(-1, keepdims=True)) > chance
    is_far = np.median(np.abs(errors), -1, keepdims=True) > limits.REWRITE_FACTOR * np.sqrt(usual)
    return np.asarray(is_shifted | is_far)
