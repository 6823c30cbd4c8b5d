"""The same values in another order."""

import itertools
from collections.abc import Iterator

import numpy as np

from paritop.core.graph import OpFamily
from paritop.core.sketch import ratios
from paritop.core.tensors import Array
from paritop.layers.explain.faulty_operator import Explanation, FaultyOperator, found
from paritop.metrics.tensor_error import TensorError
from paritop.results import FindingKind

_FLATTEN_FIX = "Transpose back to the source's layout before flattening"
_MAX_RANK = 5
_MAX_SLICES = 2048
_SAME_SET_DB = 110.0


def _sorted_error(fault: FaultyOperator) -> TensorError:
    return TensorError.between(np.sort(fault.expected, axis=None), np.sort(fault.actual, axis=None))


async def rearranged(fault: FaultyOperator) -> Explanation | None:
    if fault.test.tolerance.accepts(_sorted_error(fault)):
        for hypothesis in (_flatten, _operands, _axes, _slices):
            if explanation := hypothesis(fault):
                return explanation
    return await _inner_order(fault) or await _input_order(fault)


async def same_set(fault: FaultyOperator) -> Explanation | None:
    if fault.expected.dtype.kind == "f" and _sorted_error(fault).snr_db >= _SAME_SET_DB:
        return found(
            FindingKind.ORDER, "It holds the same values in another order", "once both are sorted they are equal"
        )
    return None


def _transposes(array: Array) -> Iterator[tuple[tuple[int, ...], Array]]:
    for axes in itertools.permutations(range(array.ndim if array.ndim <= _MAX_RANK else 0)):
        if axes and all(array.shape[axis] != 1 or axis == place for place, axis in enumerate(axes)):
            yield axes, array.transpose(axes)


def _flatten(fault: FaultyOperator) -> Explanation | None:
    for op in fault.ops(OpFamily.MOVE):
        x, shape = fault.values[op.inputs[0]], fault.expected.shape
        flattens = x.size == fault.expected.size and x.ndim > len(shape) and len(shape) <= 3
        if flattens and (best := fault.best((axes, moved.reshape(shape)) for axes, moved in _transposes(x))):
            message = f"It flattens in another order: its input's axes go as {best[0]}"
            return found(FindingKind.FLATTEN_ORDER, message, f"in that order, {best[1]}", _FLATTEN_FIX, op)
    return None


def _operands(fault: FaultyOperator) -> Explanation | None:
    for op in fault.ops(OpFamily.CONCAT):
        parts, shape = [fault.values.get(name) for name in op.inputs], fault.values[op.outputs[0]].shape
        if any(part is None for part in parts) or shape != fault.expected.shape or len(parts) > 5:
            continue
        arrays = [part for part in parts if part is not None]
        axis = next((axis for axis, size in enumerate(shape) if arrays[0].shape[axis] != size), 0)
        if sum(part.shape[axis] for part in arrays) != shape[axis]:
            continue
        orders = itertools.permutations(range(len(arrays)))
        if best := fault.best((order, np.concatenate([arrays[i] for i in order], axis)) for order in orders):
            listed = ", ".join(op.inputs[i] for i in best[0])
            return found(
                FindingKind.OPERAND_ORDER,
                f"The operands are swapped: it joins {listed}",
                f"in that order, {best[1]}",
                "Join them in the source's order",
                op,
            )
        options = (
            ((index, axes), np.concatenate([*arrays[:index], moved, *arrays[index + 1 :]], axis))
            for index, part in enumerate(arrays)
            for axes, moved in _transposes(part)
            if moved.shape == part.shape
        )
        if best := fault.best(options):
            message = f"The operand {op.inputs[best[0][0]]} is transposed by {best[0][1]}"
            fix = "Equal sizes hid its layout from the converter. Declare the layout there, or change a size"
            return found(FindingKind.LAYOUT, message, f"with that, {best[1]}", fix, op)
    return None


def _axes(fault: FaultyOperator) -> Explanation | None:
    if best := fault.best(_transposes(fault.expected)):
        return found(
            FindingKind.LAYOUT,
            f"It holds the same values with the axes in the order {best[0]}",
            f"transposed so, {best[1]}",
            "Correct the layout here",
        )
    return None


def _slices(fault: FaultyOperator) -> Explanation | None:
    expected, actual = fault.expected, fault.actual
    for axis in sorted(range(expected.ndim), key=lambda axis: axis != fault.channel_axis):
        size = expected.shape[axis]
        if 1 < size <= _MAX_SLICES and expected.size >= 4 * size:
            source, converted = (np.moveaxis(array, axis, 0).reshape(size, -1) for array in (expected, actual))
            step = 1 + source.shape[1] // 2048
            nearest = ratios(converted[:, ::step], source[:, ::step]).argmax(axis=1)
            if len(set(nearest)) > 0.7 * size and (evidence := fault.evidence(expected.take(nearest, axis))):
                what = "channels" if axis == fault.channel_axis else f"entries of axis {axis}"
                listed = ", ".join(map(str, nearest[:12])) + (", …" if size > 12 else "")
                message = (
                    "The channels are reversed, as when RGB and BGR are mixed up"
                    if list(nearest) == [2, 1, 0]
                    else f"The {what} are in another order: {listed}"
                )
                return found(FindingKind.CHANNEL_ORDER, message, f"in that order, {evidence}")
    return None


async def _inner_order(fault: FaultyOperator) -> Explanation | None:
    """Try swapped operands, or a flatten in another order, before an operator that mixes the values."""
    for op in fault.ops(OpFamily.ARITHMETIC):
        if len(op.inputs) == 2 and op.kind in ("sub", "div") and op.inputs[1] in fault.values:
            first, second = (fault.values[name] for name in op.inputs)
            swapped = second - first if op.kind == "sub" else second / first
            if evidence := fault.evidence(await fault.outcome(op.outputs[0], swapped)):
                return found(
                    FindingKind.OPERAND_ORDER,
                    f"The operands of {op.type} are swapped",
                    f"the other way round, {evidence}",
                    "Swap them back",
                    op,
                )
    for op in fault.ops(OpFamily.MOVE)[:2]:
        x, shape = fault.values[op.inputs[0]], fault.values[op.outputs[0]].shape
        if (
            op.outputs[0] != fault.name
            and x.dtype.kind == "f"
            and x.ndim >= 3
            and len(shape) == 2
            and x.size == np.prod(shape)
        ):
            for moved in (np.moveaxis(x, 1, -1), np.moveaxis(x, -1, 1)):
                if evidence := fault.evidence(await fault.outcome(op.outputs[0], moved.reshape(shape))):
                    return found(
                        FindingKind.FLATTEN_ORDER,
                        "It flattens channels-last where the source flattens channels-first, or the reverse",
                        f"in that order, {evidence}",
                        _FLATTEN_FIX,
                        op,
                    )
    return None


async def _input_order(fault: FaultyOperator) -> Explanation | None:
    """The conversion has the right values for an input, but its operator reads a rearranged copy of them."""
    alignment = fault.tester.alignment
    for name, other in itertools.product(fault.test.source_segment.frontier, fault.test.converted_segment.frontier):
        x, writer = fault.values[name], alignment.source.graph.writer.get(name)
        if (
            x.dtype.kind == "f"
            and other != alignment.matches[name].converted
            and alignment.converted.sketches[other].size == x.size
        ):
            read = (await fault.tester.converted.values([other]))[other]
            if evidence := fault.evidence(await fault.outcome(name, read.reshape(x.shape))):
                evidence = f"with the source reading the conversion's {other}, {evidence}"
                if writer and writer.family is OpFamily.MOVE and x.ndim == 2:
                    return found(
                        FindingKind.FLATTEN_ORDER, "It flattens in another order", evidence, _FLATTEN_FIX, writer
                    )
                return found(
                    FindingKind.LAYOUT, f"It reads {name} in another order, or another tensor in its place", evidence
                )
    return None
