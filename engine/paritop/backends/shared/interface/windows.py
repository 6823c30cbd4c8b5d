"""How a graph's convolutions and poolings shrink its input, which says at which sizes they behave differently."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from paritop.core.graph import Op, OpFamily
from paritop.core.signature import WindowSizes

_REMAINDERS = 3
"""How many remainders of a stride to try. Any one of them tells rounding up from rounding down."""
_USUAL_UPSAMPLING = 2


class _Axis(NamedTuple):
    """One spatial axis of a tensor, in elements of the model's input."""

    stride: int = 1
    least: int = 1
    """The input size that leaves one element here."""


@dataclass
class Windows:
    _steps: set[int] = field(default_factory=set)
    _least: int = 1
    _coarsest: _Axis = field(default_factory=_Axis)
    _axes: dict[str, tuple[_Axis, ...]] = field(default_factory=dict)

    @classmethod
    def of(cls, ops: Sequence[Op], varying: set[str]) -> "Windows":
        """Follow the spatial axes through the operators.

        `varying` are the tensors that depend on the inputs' values.
        """
        found = cls()
        for op in ops:
            read = [name for name in op.inputs if name in varying] or op.operands
            before = [found._axes[name] for name in read if name in found._axes] or [(_Axis(), _Axis())]
            axes = (_Axis(*map(max, zip(*each, strict=True))) for each in zip(*before, strict=True))
            after = tuple(found._through(op, axis, end) for axis, end in zip(axes, (0, -1), strict=True))
            found._axes.update(dict.fromkeys(op.outputs, after))
        return found

    def sizes(self) -> WindowSizes:
        return WindowSizes(self._coarsest.stride, self._coarsest.least, tuple(sorted(self._steps)), self._least)

    def stride_at(self, op: Op) -> int:
        """How many elements of the input one element stands for, in the tensors or the shapes that it reads."""
        return max((axis.stride for name in op.operands for axis in self._axes.get(name, ())), default=1)

    def _through(self, op: Op, axis: _Axis, end: int) -> _Axis:
        """An axis after this operator. `end` picks the first or the last of the spatial axes."""
        kernel, stride, dilation = (_whole(op, key, end) for key in ("kernel", "strides", "dilations"))
        padding = op.attributes.get("padding")
        sides = (
            [padding[at] + padding[at + len(padding) // 2] for at in range(len(padding) // 2)]
            if isinstance(padding, list)
            else []
        )
        if op.family is OpFamily.PAD:
            return axis._replace(least=axis.least - max(sides, default=0) * axis.stride)
        if op.family is OpFamily.RESIZE or op.kind == "convtranspose":
            return axis._replace(stride=math.ceil(axis.stride / (stride if stride > 1 else _USUAL_UPSAMPLING)))
        if steps := op.attributes.get("steps"):  # Of two axes that follow each other, one is even.
            stride = max(
                (step for step, at in zip(steps, op.attributes["axis"], strict=False) if at % 2 == -end), default=1
            )
        elif op.family not in (OpFamily.CONV, OpFamily.POOL):
            return axis
        self._steps.update(axis.stride * each for each in range(1, min(stride, _REMAINDERS + 1)))
        lost = 0 if str(padding).startswith("same") else (kernel - 1) * dilation - (sides[end] if sides else 0)
        after = _Axis(axis.stride * stride, axis.least + lost * axis.stride)
        if op.family is OpFamily.POOL:
            self._least = max(self._least, after.least)
        if stride > 1:
            self._coarsest = max(self._coarsest, after)
        return after


def _whole(op: Op, key: str, end: int) -> int:
    values = op.attributes.get(key)
    return max(values[end], 1) if isinstance(values, list) and values and isinstance(values[end], int) else 1
