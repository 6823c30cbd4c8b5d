"""Telling a model's real activations from the fill values of its attention masks.

A mask holds a number such as -1e9 or -3.4e38 only so that a softmax gives zero there, and minus infinity does that too.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence

from paritop.core.graph import Op, OpFamily

_PASS_ON = (OpFamily.ARITHMETIC, OpFamily.MOVE, OpFamily.CAST, OpFamily.CONCAT, OpFamily.PAD)
_READ_WEIGHTS = (OpFamily.CONV, OpFamily.DENSE, OpFamily.LOOKUP, OpFamily.RECURRENT)
_IGNORE_LOW_VALUES = {"exp", "max", "amax", "reducemax", "maxpool", "equal", "notequal"}


def ending_in_softmax(ops: Sequence[Op], outputs: Collection[str]) -> set[str]:
    """The tensors that reach the outputs only through a softmax, or another operator that ignores very low values."""
    is_harmless: dict[str, bool] = defaultdict(lambda: True, dict.fromkeys(outputs, False))
    for op in reversed(ops):
        passes_on = op.family in _PASS_ON or op.kind == "clip"
        ends = op.family in (OpFamily.SOFTMAX, OpFamily.RANK) or op.kind in _IGNORE_LOW_VALUES or op.kind == "attention"
        for name in op.inputs:
            is_harmless[name] &= ends or (passes_on and all(is_harmless[each] for each in op.outputs))
    return {name for name, harmless in is_harmless.items() if harmless}


def measured(ops: Sequence[Op], inputs: Collection[str]) -> set[str]:
    """These inputs, and what is computed from them or with weights. The rest comes from masks and positions alone."""
    found = set(inputs)
    for op in ops:
        if op.family in _READ_WEIGHTS or not found.isdisjoint(op.inputs):
            found.update(op.outputs)
    return found
