"""Faults of geometry: padding, pooling at the edge, and the coordinates of a resize."""

import itertools

import numpy as np

from paritop.core.graph import Op, OpFamily
from paritop.core.tensors import Array
from paritop.layers.explain.case import Explanation, FaultyOperator, found

_PADDING_KEYS = ("kernel", "strides", "padding", "mode", "count_include_pad")
_ROUNDINGS = {
    "floor": np.floor,
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "ceil": np.ceil,
}


async def padding(case: FaultyOperator) -> Explanation | None:
    ops, expected = case.ops(OpFamily.PAD, OpFamily.CONV, OpFamily.POOL), case.expected
    if not ops or expected.ndim < 3 or case.values[ops[0].inputs[0]].ndim != expected.ndim:
        return None
    op, x = ops[0], case.values[ops[0].inputs[0]]
    first = 1 if case.channels_last else 2
    axes = [axis for axis in range(first, first + expected.ndim - 2) if expected.shape[axis] > 2]
    attributes = case.side_by_side(op, _PADDING_KEYS, OpFamily.PAD, OpFamily.CONV, OpFamily.POOL)
    interiors = [
        tuple(slice(margin, -margin) if axis in axes else slice(None) for axis in range(expected.ndim))
        for margin in (1, 2, 3, 4, 8, 16)
        if axes and all(expected.shape[axis] > 2 * margin for axis in axes)
    ]

    def inside(predicted: Array) -> str:
        return next(filter(None, (case.test(predicted, interior) for interior in interiors)), "")

    if evidence := inside(expected):
        if op.family is OpFamily.POOL and "av" in op.type.lower():
            message, fix = (
                "Only the border differs: the average counts the padding differently",
                "Match count_include_pad",
            )
        else:
            message, fix = "Only the border differs: it is padded with other values", "Pad in the source's way"
        return found("padding", message, f"without the border {evidence}; {attributes}", fix, op)
    shifts = [dict.fromkeys(axes, step) for step in (-1, 1)]
    shifts += [{axis: step} for axis, step in itertools.product(axes, (-1, 1)) if len(axes) > 1]
    shifts += [dict.fromkeys(axes, step) for step in _wider_shifts(op)]
    for shift in shifts if interiors else ():
        if evidence := inside(await case.outcome(op.inputs[0], np.roll(x, list(shift.values()), list(shift)))):
            step = next(iter(shift.values()))
            pixels = "one pixel" if abs(step) == 1 else f"{abs(step)} pixels"
            side = "less" if step < 0 else "more"
            message = f"The padding is on the wrong side: the conversion pads {pixels} {side} at the start"
            fix = "Pad explicitly before the operator: SAME padding puts the odd pixel at the end"
            return found("padding", message, f"with the input shifted by {pixels} {evidence}; {attributes}", fix, op)
    return None


def _wider_shifts(op: Op) -> list[int]:
    """By all or half of what it pads."""
    amounts = op.attributes.get("padding")
    steps = (
        {2, 3, *(step for amount in amounts for step in (amount, amount // 2))} if isinstance(amounts, list) else {2, 3}
    )
    return [signed for step in sorted(steps) if step > 1 for signed in (-step, step)]


async def other_pool(case: FaultyOperator) -> Explanation | None:
    ours, theirs = case.ops(OpFamily.POOL), case.counterpart(OpFamily.POOL)
    if not ours or not theirs or ("max" in ours[0].type.lower()) == ("max" in theirs.type.lower()):
        return None
    takes_max, grid = "max" in theirs.type.lower(), case.reading.gauge.grid
    excess = (case.actual - case.reading.gauge.within_range(case.expected)) * (1 if takes_max else -1)
    share = (excess >= -(2 * grid.scale if grid else 0.01 * np.abs(case.expected).max())).mean()
    if share < 0.9:  # At the border an average may count zeros that are above every value.
        return None
    message = "It takes the {} of each window where the source takes the {}".format(
        *("maximum", "average")[:: 1 if takes_max else -1]
    )
    evidence = f"{share:.0%} of its values are {'above' if takes_max else 'below'} the source's; "
    evidence += f"{case.side_by_side(ours[0], _PADDING_KEYS)}"
    return found("pooling", message, evidence, "Use the source's kind of pooling", ours[0])


async def other_resize(case: FaultyOperator) -> Explanation | None:
    for op in case.ops(OpFamily.RESIZE):
        x, shape = case.values[op.inputs[0]], case.values[op.outputs[0]].shape
        other = case.counterpart(OpFamily.RESIZE)
        declared = other.attributes if other else {}
        ways = [
            {"mode": mode, "coordinates": coordinates} | ({"rounding": rounding} if mode == "nearest" else {})
            for mode, coordinates in itertools.product(
                ("linear", "nearest"), ("half_pixel", "align_corners", "asymmetric")
            )
            for rounding in (_ROUNDINGS if mode == "nearest" else [""])
        ]
        # Several ways may give the same values. Name the one that the conversion declares.
        for way in sorted(ways, key=lambda way: -sum(declared.get(key) == value for key, value in way.items())):
            if x.ndim == len(shape) and (
                evidence := case.test(await case.outcome(op.outputs[0], _resized(x, shape, way)))
            ):
                changed = {key: value for key, value in way.items() if op.attributes.get(key) != value}
                if not changed:
                    return None
                message = "It resizes with " + ", ".join(f"{key} {value}" for key, value in changed.items())
                attributes = case.side_by_side(op, ("mode", "coordinates", "rounding"))
                return found(
                    "resize",
                    message,
                    f"resized that way {evidence}; {attributes}",
                    "Use the source's mode and coordinates",
                    op,
                )
    return None


def _resized(x: Array, shape: tuple[int, ...], way: dict[str, str]) -> Array:
    for axis, (old, new) in enumerate(zip(x.shape, shape, strict=True)):
        if old != new:
            index = np.arange(new)
            places = {
                "half_pixel": (index + 0.5) * old / new - 0.5,
                "align_corners": index * (old - 1) / max(new - 1, 1),
                "asymmetric": index * old / new,
            }[way["coordinates"]].clip(0, old - 1)
            if way["mode"] == "nearest":
                x = x.take(_ROUNDINGS[way["rounding"]](places).astype(int), axis)  # type: ignore[operator]
            else:
                share = (places % 1).reshape(-1, *[1] * (x.ndim - 1 - axis))
                x = (
                    x.take(np.floor(places).astype(int), axis) * (1 - share)
                    + x.take(np.ceil(places).astype(int), axis) * share
                )
    return x
