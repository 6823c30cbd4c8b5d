"""Faults of geometry: padding, pooling at the edge, and the coordinates of a resize."""

import itertools

import numpy as np

from paritop.core.graph import Op, OpFamily
from paritop.core.tensors import Array
from paritop.layers.explain.faulty_operator import Explanation, FaultyOperator, found
from paritop.results import FindingKind

_PADDING_KEYS = ("kernel", "strides", "padding", "mode", "count_include_pad")
_ROUNDINGS = {
    "floor": np.floor,
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "ceil": np.ceil,
}


async def padding(fault: FaultyOperator) -> Explanation | None:
    ops, expected = fault.ops(OpFamily.PAD, OpFamily.CONV, OpFamily.POOL), fault.expected
    if not ops or expected.ndim < 3 or fault.values[ops[0].inputs[0]].ndim != expected.ndim:
        return None
    op, x = ops[0], fault.values[ops[0].inputs[0]]
    first = 1 if fault.channels_last else 2
    axes = [axis for axis in range(first, first + expected.ndim - 2) if expected.shape[axis] > 2]
    attributes = fault.side_by_side(op, _PADDING_KEYS, OpFamily.PAD, OpFamily.CONV, OpFamily.POOL)
    interiors = [
        tuple(slice(margin, -margin) if axis in axes else slice(None) for axis in range(expected.ndim))
        for margin in (1, 2, 3, 4, 8, 16)
        if axes and all(expected.shape[axis] > 2 * margin for axis in axes)
    ]

    def inside(predicted: Array) -> str:
        return next(filter(None, (fault.evidence(predicted, interior) for interior in interiors)), "")

    if evidence := inside(expected):
        if op.family is OpFamily.POOL and op.kind == "averagepool":
            message, fix = (
                "Only the border differs: the average counts the padding differently",
                "Match count_include_pad",
            )
        else:
            message, fix = "Only the border differs: it is padded with other values", "Pad in the source's way"
        return found(FindingKind.PADDING, message, f"without the border, {evidence}; {attributes}", fix, op)
    shifts = [dict.fromkeys(axes, step) for step in (-1, 1)]
    shifts += [{axis: step} for axis, step in itertools.product(axes, (-1, 1)) if len(axes) > 1]
    shifts += [dict.fromkeys(axes, step) for step in _wider_shifts(op)]
    for shift in shifts if interiors else ():
        if evidence := inside(await fault.outcome(op.inputs[0], np.roll(x, list(shift.values()), list(shift)))):
            step = next(iter(shift.values()))
            pixels = "one pixel" if abs(step) == 1 else f"{abs(step)} pixels"
            side = "less" if step < 0 else "more"
            message = f"The padding is on the wrong side: the conversion pads {pixels} {side} at the start"
            fix = "Pad explicitly before the operator: SAME padding puts the odd pixel at the end"
            return found(
                FindingKind.PADDING, message, f"with the input shifted by {pixels}, {evidence}; {attributes}", fix, op
            )
    return None


def _wider_shifts(op: Op) -> list[int]:
    """Shifts of more than a pixel to try, in both directions: 2, 3, and all or half of the operator's padding."""
    amounts = op.attributes.get("padding")
    steps = (
        {2, 3, *(step for amount in amounts for step in (amount, amount // 2))} if isinstance(amounts, list) else {2, 3}
    )
    return [signed for step in sorted(steps) if step > 1 for signed in (-step, step)]


async def other_pool(fault: FaultyOperator) -> Explanation | None:
    source, converted = fault.ops(OpFamily.POOL), fault.counterpart(OpFamily.POOL)
    if not source or not converted or {source[0].kind, converted.kind} != {"maxpool", "averagepool"}:
        return None
    takes_max, grid = converted.kind == "maxpool", fault.test.tolerance.grid
    excess = (fault.actual - fault.test.tolerance.within_range(fault.expected)) * (1 if takes_max else -1)
    share = (excess >= -(2 * grid.scale if grid else 0.01 * np.abs(fault.expected).max())).mean()
    if share < 0.9:  # At the border an average may count zeros that are above every value.
        return None
    message = "It takes the {} of each window where the source takes the {}".format(
        *("maximum", "average")[:: 1 if takes_max else -1]
    )
    evidence = f"{share:.0%} of its values are {'above' if takes_max else 'below'} the source's; "
    evidence += f"{fault.side_by_side(source[0], _PADDING_KEYS)}"
    return found(FindingKind.POOLING, message, evidence, "Use the source's kind of pooling", source[0])


async def other_resize(fault: FaultyOperator) -> Explanation | None:
    for op in fault.ops(OpFamily.RESIZE):
        x, shape = fault.values[op.inputs[0]], fault.values[op.outputs[0]].shape
        other = fault.counterpart(OpFamily.RESIZE)
        declared = other.attributes if other else {}
        candidates = [
            {"mode": mode, "coordinates": coordinates} | ({"rounding": rounding} if mode == "nearest" else {})
            for mode, coordinates in itertools.product(
                ("linear", "nearest"), ("half_pixel", "align_corners", "asymmetric")
            )
            for rounding in (_ROUNDINGS if mode == "nearest" else [""])
        ]
        # Several ways may give the same values. Name the one that the conversion declares.
        for candidate in sorted(
            candidates, key=lambda candidate: -sum(declared.get(key) == value for key, value in candidate.items())
        ):
            if x.ndim == len(shape) and (
                evidence := fault.evidence(await fault.outcome(op.outputs[0], _resized(x, shape, candidate)))
            ):
                changed = {key: value for key, value in candidate.items() if op.attributes.get(key) != value}
                if not changed:
                    return None
                message = "It resizes with " + ", ".join(f"{key} {value}" for key, value in changed.items())
                if changed.keys() == {"coordinates"} and "align_corners" in (
                    *changed.values(),
                    *op.attributes.values(),
                ):
                    message = f"The corners are aligned differently: i{message[1:]}"
                attributes = fault.side_by_side(op, ("mode", "coordinates", "rounding"))
                return found(
                    FindingKind.RESIZE,
                    message,
                    f"resized that way, {evidence}; {attributes}",
                    "Use the source's mode and coordinates",
                    op,
                )
    return None


def _resized(x: Array, shape: tuple[int, ...], candidate: dict[str, str]) -> Array:
    for axis, (old, new) in enumerate(zip(x.shape, shape, strict=True)):
        if old != new:
            index = np.arange(new)
            places = {
                "half_pixel": (index + 0.5) * old / new - 0.5,
                "align_corners": index * (old - 1) / max(new - 1, 1),
                "asymmetric": index * old / new,
            }[candidate["coordinates"]].clip(0, old - 1)
            if candidate["mode"] == "nearest":
                x = x.take(_ROUNDINGS[candidate["rounding"]](places).astype(int), axis)  # type: ignore[operator]
            else:
                share = (places % 1).reshape(-1, *[1] * (x.ndim - 1 - axis))
                x = (
                    x.take(np.floor(places).astype(int), axis) * (1 - share)
                    + x.take(np.ceil(places).astype(int), axis) * share
                )
    return x
