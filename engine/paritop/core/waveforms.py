"""Telling a waveform from other outputs, and setting two of different lengths side by side."""

import numpy as np

from paritop.core.tensors import Array

_FEWEST_SAMPLES, _LOUDEST = 256, 1.5
_MIN_CORRELATION = 0.25
"""The least correlation between neighbouring samples of a waveform. Audio has far more, and logits have less."""


def is_waveform(values: Array) -> bool:
    """Whether an output looks like audio: one or two channels along the last axis, within about -1 to 1, and smooth."""
    if values.dtype.kind != "f" or not values.ndim or values.shape[-1] < _FEWEST_SAMPLES or not values.size:
        return False
    rows = values.reshape(-1, values.shape[-1]).astype(np.float32)
    if len(rows) > 2 * len(values) or not np.abs(rows).max() <= _LOUDEST or rows.min() >= 0:
        return False
    rows = rows - rows.mean(axis=1, keepdims=True)
    return bool((rows[:, 1:] * rows[:, :-1]).sum() > _MIN_CORRELATION * np.square(rows).sum())


def stretched_like(reference: Array, values: Array) -> Array:
    """Resample a waveform to the reference's length, and return any other values as they are.

    Truncating it would make a wrong length look exact.
    """
    if reference.shape == values.shape or reference.shape[:-1] != values.shape[:-1] or not is_waveform(reference):
        return values
    length, own = reference.shape[-1], values.shape[-1]
    return values[..., np.arange(length) * own // length] if own else values
