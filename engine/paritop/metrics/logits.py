"""Two decoders' logits as the probabilities that they stand for. docs/data.md defines the figures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paritop.core.tensors import Array
from paritop.metrics.decibels import dot

_FLOOR = -80.0
"""Logits are clipped this far below the best. That keeps -inf out of the sums, and float32 holds its exponential."""
_SMALL_KL = 1e-5
"""Below this, float32's rounding distorts the KL divergence, so it is estimated from the variance of the error."""
_SHIFT_TOKENS = 1024


@dataclass(frozen=True)
class TokenFigures:
    """One value for each row of logits. Where the source gives no probabilities, they are NaN."""

    kl: Array
    same_top: Array
    source_loss: Array
    converted_loss: Array
    """Each side's cross-entropy: the negative log probability of the token that follows."""


def compare_logits(expected: Array, actual: Array, following: Sequence[int]) -> TokenFigures:
    """Compare two arrays of logits one row at a time, so that a long text needs no more memory."""
    with np.errstate(all="ignore"):
        rows = [_compare_row(*each) for each in zip(expected, actual, following, strict=True)]
    return TokenFigures(*np.array(rows, np.float64).reshape(-1, 4).T)


def _compare_row(expected: Array, actual: Array, following: int) -> tuple[float, float, float, float]:
    top, own_top = int(expected.argmax()), int(actual.argmax())
    if not math.isfinite(expected[top]):
        return math.nan, math.nan, math.nan, math.nan
    logs, weights, total = _softmax(expected, top)
    loss = math.log(total) - _at(logs, following)
    if not math.isfinite(actual[own_top]):  # argmax picks a NaN if there is one.
        return -_FLOOR, 0, loss, -_FLOOR
    own_logs, _, own_total = _softmax(actual, own_top)
    gaps = logs - own_logs
    mean_gap = dot(weights, gaps) / total
    if (kl := mean_gap + math.log(own_total / total)) < _SMALL_KL:
        gaps -= mean_gap
        kl = min(dot(weights * gaps, gaps) / total / 2, _SMALL_KL)
    return kl, top == own_top, loss, math.log(own_total) - _at(own_logs, following)


def _softmax(logits: Array, top: int) -> tuple[Array, Array, float]:
    """The logits less the best one, their exponentials, and the sum of those."""
    logs = np.subtract(logits, logits[top], dtype=np.float32)
    weights = np.exp(np.maximum(logs, _FLOOR, out=logs))
    return logs, weights, float(weights.sum())


def _at(logs: Array, token: int) -> float:
    return float(logs[token]) if token < len(logs) else _FLOOR


def row_shifts(expected: Array, actual: Array) -> Array:
    """The constant by which each row of logits is shifted, as a median. Such a shift changes no probability."""
    some = slice(None, None, expected.shape[-1] // _SHIFT_TOKENS + 1)
    with np.errstate(all="ignore"):
        gaps = np.subtract(actual[..., some], expected[..., some], dtype=np.float32)
    return np.asarray(np.median(np.where(np.isfinite(gaps), gaps, 0), axis=-1, keepdims=True))
