"""Values that are scaled or shifted: by an epsilon, by another preprocessing, or by a constant."""

from collections.abc import Iterator

import numpy as np

from paritop.core.graph import Op, OpFamily
from paritop.core.tensors import Array
from paritop.layers.explain.faulty_operator import Explanation, FaultyOperator, found
from paritop.layers.models.graph_index import INERT
from paritop.results import FindingKind

_EPSILONS = (1e-3, 1e-5, 1e-2, 1e-4, 1e-1, 1e-6, 1e-12, 1.0)
_IMAGENET = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


async def missing_bias(fault: FaultyOperator) -> Explanation | None:
    for op in fault.ops(OpFamily.CONV, OpFamily.DENSE)[:2]:
        bias, y = (await fault.weights(op)).get("bias"), fault.values[op.outputs[0]]
        axis = y.ndim - 1 if fault.channels_last or op.family is OpFamily.DENSE else 1
        if bias is not None and bias.any() and y.ndim > 1 and bias.size == y.shape[axis]:
            without = await fault.outcome(op.outputs[0], y - bias.reshape(-1, *[1] * (y.ndim - 1 - axis)))
            fused = op.attributes.get("activation") in ("relu", "relu6")
            part = (fault.expected > 0) & (fault.actual != 0) if fused else ...
            if (not fused or fault.actual.min() >= 0) and (evidence := fault.evidence(without, part)):
                return found(
                    FindingKind.MISSING,
                    f"The bias of the {op.type} is missing",
                    f"without the source's bias, {evidence}",
                    "Restore it",
                    op,
                )
    return None


async def other_epsilon(fault: FaultyOperator) -> Explanation | None:
    for op in fault.ops(OpFamily.NORM):
        if not (source := op.attributes.get("epsilon")):
            continue
        constants, x, y = await fault.weights(op), fault.values[op.inputs[0]], fault.values[op.outputs[0]]
        other = fault.counterpart(OpFamily.NORM)
        declared = [other.attributes["epsilon"]] if other and "epsilon" in other.attributes else []
        for variance, offset in _statistics(fault, op, x, constants):
            options = []
            for epsilon in (*declared, *_EPSILONS):
                renormalised = (y - offset) * np.sqrt((variance + source) / (variance + epsilon)) + offset
                options.append((epsilon, await fault.outcome(op.outputs[0], renormalised)))
            if best := fault.best(options):
                message = f"{op.type} has an epsilon of {best[0]:.3g} where the source's is {source:.3g}"
                return found(
                    FindingKind.EPSILON,
                    message,
                    f"with that epsilon, {best[1]}",
                    f"Set it to {source:.3g}: the default differs between frameworks",
                    op,
                )
    return None


def _statistics(fault: FaultyOperator, op: Op, x: Array, constants: dict[str, Array]) -> Iterator[tuple[Array, Array]]:
    """Candidates for the variance that a norm divides by, each with the offset that it then adds."""
    offset = constants.get("offset", np.zeros(1, np.float32))
    axis = x.ndim - 1 if fault.channels_last else min(1, x.ndim - 1)

    def along(values: Array) -> Array:
        return values.reshape(-1, *[1] * (x.ndim - 1 - axis))

    if "variance" in constants:
        if constants["variance"].size == x.shape[axis]:
            yield along(constants["variance"]), along(offset)
        return
    if offset.size in (1, x.shape[-1]):
        yield x.var(-1, keepdims=True), offset.ravel()
    if x.ndim > 2 and offset.size in (1, x.shape[axis]):
        groups = int(op.attributes.get("groups") or 0)
        groups = groups if groups > 0 and x.shape[axis] % groups == 0 else x.shape[axis]
        variance = np.moveaxis(x, axis, 1).reshape(len(x), groups, -1).var(-1).repeat(x.shape[axis] // groups, 1)
        yield np.moveaxis(variance.reshape(*variance.shape, *[1] * (x.ndim - 2)), 1, axis), along(offset)


async def other_input(fault: FaultyOperator) -> Explanation | None:
    view = fault.tester.alignment.source
    for name in fault.test.source_segment.frontier:
        x = fault.values[name]
        if view.origin[name] not in view.graph.inputs or x.dtype.kind != "f":
            continue
        changes = {
            "divides its input by 255": x / 255,
            "multiplies its input by 255": x * 255,
            "maps its input from 0..1 to -1..1": x * 2 - 1,
            "maps its input from -1..1 to 0..1": (x + 1) / 2,
            "maps its input from 0..255 to -1..1": x / 127.5 - 1,
            "maps its input from -1..1 to 0..255": (x + 1) * 127.5,
        }
        for axis in [axis for axis in (1, x.ndim - 1) if x.ndim >= 3 and x.shape[axis] == 3][:1]:
            mean, std = (each.reshape(-1, *[1] * (x.ndim - 1 - axis)) for each in _IMAGENET)
            changes |= {
                "reverses its input's channels (RGB to BGR, or back)": np.flip(x, axis),
                "normalises its input with ImageNet's mean and deviation": (x - mean) / std,
                "takes its input as already normalised with ImageNet's mean and deviation": x * std + mean,
            }
        if best := fault.best([(text, await fault.outcome(name, value)) for text, value in changes.items()]):
            fix = "If that is meant, declare it in paritop.toml under the input's `converted`"
            return found(
                FindingKind.INPUT,
                f"Compared with the source, the conversion {best[0]}",
                f"with the source fed likewise, {best[1]}",
                fix,
            )
    return None


async def _has_other_bias(fault: FaultyOperator) -> bool:
    """Whether the biases really differ. Weights that are all off in one direction shift each channel too."""
    counterpart = fault.counterpart(OpFamily.CONV, OpFamily.DENSE)
    other = (await fault.weights(counterpart, converted=True)).get("bias") if counterpart else None
    biases = [(await fault.weights(op)).get("bias") for op in fault.ops(OpFamily.CONV, OpFamily.DENSE)[:2]]
    own = [each for each in biases if each is not None and each.any()]
    return bool(own) and not any(other is not None and np.array_equal(each.ravel(), other.ravel()) for each in own)


async def scale_or_offset(fault: FaultyOperator) -> Explanation | None:
    expected, actual = (np.atleast_1d(array).astype(np.float64) for array in (fault.expected, fault.actual))
    grid = fault.test.tolerance.grid
    # Fit only the elements that no activation or range has clipped.
    free = (expected != 0) & (actual != 0) & (actual > actual.min()) & (actual < actual.max())
    if free.sum() < max(8, free.size / 10):
        return None
    scale, offset = _line(expected, actual, free, None)
    if evidence := fault.evidence(expected * scale + offset, free):
        spread = float(expected[free].std())
        parts = [f"times {scale.item():.4g}"] if abs(scale.item() - 1) > 1e-4 else []
        if abs(offset.item()) > 0.01 * abs(scale.item() - 1) * spread + (grid.scale if grid else 0):
            parts.append(f"plus {offset.item():.4g}")
        message, fix = f"It is the source's value {' '.join(parts)}", ""
        ops, grids = fault.test.converted_segment.ops, fault.tester.alignment.converted.graph.grids
        copier = next((op for op in ops if op.family in (OpFamily.RESIZE, OpFamily.POOL, OpFamily.PAD, *INERT)), None)
        before = grids.get(copier.inputs[0]) if copier else None
        if copier and grid and before and abs(scale.item() * before.scale / grid.scale - 1) < 0.03:
            message += f": {copier.type} copies bytes, but its output has another scale or zero point than its input"
            evidence += f"; scale {before.scale:.4g} and zero point {before.zero_point} "
            evidence += f"become {grid.scale:.4g} and {grid.zero_point}"
            fix = "Give its output the quantization of its input"
        return found(FindingKind.SCALE, message, f"with that scale and offset, {evidence}", fix)
    axis = fault.channel_axis
    if expected.ndim < 2 or free.sum() < 8 * expected.shape[axis]:
        return None
    others = tuple(each for each in range(expected.ndim) if each != axis)
    shift = ((actual - expected) * free).sum(others, keepdims=True) / np.maximum(free.sum(others, keepdims=True), 1)
    if evidence := fault.evidence(expected + shift, free):
        message = f"Each channel is off by a constant, up to {np.abs(shift).max():.3g}"
        message += ": its bias differs from the source's" if await _has_other_bias(fault) else ""
        return found(FindingKind.OFFSET, message, f"with those constants, {evidence}")
    scale, offset = _line(expected, actual, free, others)
    if evidence := fault.evidence(expected * scale + offset, free):
        return found(
            FindingKind.SCALE,
            "Each channel is the source's with a scale and an offset of its own"
            + (", which suggests a wrongly folded normalisation" if fault.ops(OpFamily.NORM) else ""),
            f"with those, {evidence}",
        )
    return None


def _line(x: Array, y: Array, where: Array, axes: tuple[int, ...] | None) -> tuple[Array, Array]:
    """The scale and offset that turn x into y, by least squares over these axes."""

    def mean(values: Array) -> Array:
        return np.asarray((values * where).sum(axes, keepdims=True) / np.maximum(where.sum(axes, keepdims=True), 1))

    centred = x - mean(x)
    scale = np.nan_to_num(mean(centred * y) / mean(centred * centred), nan=1, posinf=1, neginf=1)
    return scale, mean(y) - scale * mean(x)
