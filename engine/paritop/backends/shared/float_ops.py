"""Helpers for float32 operators that all backends share."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from paritop.core.graph import NumberType, Op
from paritop.core.tensors import Array


def without_rounding(ops: Iterable[Op]) -> tuple[Op, ...]:
    """These operators as a float copy has them. One whose rounding is unknown stays as it is."""
    return tuple(
        op if op.arithmetic is NumberType.UNKNOWN else replace(op, arithmetic=NumberType.FP32, quantizes_input=False)
        for op in ops
    )


def batch_norm(scale: Array, offset: Array, mean: Array, variance: Array, epsilon: float) -> dict[str, Array | None]:
    """What `ModelInspector.weights` gives for a batch norm in inference mode."""
    factor = scale / np.sqrt(variance.astype(np.float64) + epsilon)
    return {"offset": offset, "variance": variance, "factor": factor, "shift": offset - mean * factor}
