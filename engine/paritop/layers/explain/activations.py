"""An activation that is missing, clipped or another one; a softmax over another axis; an operator left out."""

import math
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from paritop.core.graph import Op, OpFamily
from paritop.core.tensors import Array
from paritop.layers.explain.faulty_operator import Explanation, FaultyOperator, found
from paritop.layers.models.graph_index import INERT
from paritop.results import FindingKind

Function = Callable[[Array], Array]
_NONE = "no activation"
_KNOTS = np.linspace(-6, 6, 48001)
_MAX_ELEMENTS = 1 << 16
_ENOUGH_TO_FIT = 4
_MAX_OMITTED = 6


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _gelu(x: Array) -> Array:
    return np.asarray(x * (1 + np.interp(x / math.sqrt(2), _KNOTS, _erf_table())) / 2)


@cache
def _erf_table() -> list[float]:
    return [math.erf(x) for x in _KNOTS]


_KNOWN: dict[str, Function] = {
    _NONE: lambda x: x,
    "ReLU": lambda x: np.maximum(x, 0),
    "ReLU6": lambda x: np.clip(x, 0, 6),
    "sigmoid": _sigmoid,
    "tanh": np.tanh,
    "SiLU": lambda x: x * _sigmoid(x),
    "GELU": _gelu,
    "GELU's tanh approximation": lambda x: x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3))) / 2,
    "hard swish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "hard sigmoid of slope 1/6": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    "hard sigmoid of slope 0.2": lambda x: np.clip(x * 0.2 + 0.5, 0, 1),
    "ELU": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "softplus": lambda x: np.logaddexp(x, 0),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
}


def _functions(x: Array, y: Array) -> Iterator[tuple[str, Function]]:
    """The known activations, and a leaky ReLU and a clip fitted to turn x into y."""
    yield from _KNOWN.items()
    if x.shape == y.shape:
        negative = x < 0
        slope = float((x[negative] * y[negative]).sum() / (np.square(x[negative]).sum() or 1))
        low, high = float(y.min()), float(y.max())
        if 0 < slope < 1 and min(negative.sum(), (~negative).sum()) >= _ENOUGH_TO_FIT:
            yield f"a leaky ReLU of slope {slope:.2g}", lambda x: np.where(x < 0, slope * x, x)
        if ((y > low) & (y < high)).sum() >= _ENOUGH_TO_FIT:
            yield f"a clip from {low:.3g} to {high:.3g}", lambda x: np.clip(x, low, high)


def _possible(fault: FaultyOperator, x: Array) -> Iterator[tuple[str, Array]]:
    """What each activation that the conversion's operators could apply would make of x."""
    able = (OpFamily.ACTIVATION, OpFamily.ARITHMETIC, OpFamily.OTHER)
    ops, grid = (
        fault.test.converted_segment.ops,
        fault.tester.alignment.converted.graph.grid_of(fault.test.match.converted),
    )
    # A quantizer drops a ReLU if the range starts at zero.
    applies_one = any(op.attributes.get("activation") for op in ops) or bool(grid and grid.span[0] >= 0)
    may_apply_one = applies_one or any(op.family in able for op in ops)
    has_lost_one = not applies_one or any(map(fault.lacks, fault.ops(OpFamily.ACTIVATION)))
    has_lost_one &= not fault.has_moved_activation()
    functions = _functions(x, fault.actual)
    return ((name, each(x)) for name, each in functions if (has_lost_one if name == _NONE else may_apply_one))


def _name(x: Array, y: Array) -> str:
    """The name of the activation that turns x into y exactly, or ""."""
    x, y = (array.ravel()[:: 1 + array.size // _MAX_ELEMENTS] for array in (x, y))
    return next((name for name, function in _functions(x, y) if np.allclose(function(x), y, 1e-4, 1e-5)), "")


def _explanation(source: str, converted: str, evidence: str, op: Op) -> Explanation:
    if converted == _NONE:
        return found(
            FindingKind.ACTIVATION,
            f"The activation is missing: the source applies {source}",
            f"allowing for that, {evidence}",
            "Restore the activation",
            op,
        )
    fix = "Remove it" if source == _NONE else f"Use {source}"
    return found(
        FindingKind.ACTIVATION,
        f"The conversion applies {converted} where the source applies {source}",
        f"allowing for that, {evidence}",
        fix,
        op,
    )


async def other_activation(fault: FaultyOperator) -> Explanation | None:
    expected, ops = fault.expected, fault.test.source_segment.ops
    if expected.dtype.kind != "f":
        return None
    # An activation may be several operators, so try every tensor of the same shape that it could start from.
    starts = [name for name, array in fault.values.items() if array.shape == expected.shape and array.dtype.kind == "f"]
    for start in [name for name in starts if name != fault.name]:
        x = fault.values[start]
        source = _name(x, expected)
        if source and source != _NONE and (best := fault.best(_possible(fault, x))):
            return _explanation(
                source, *best, fault.ops(OpFamily.ACTIVATION)[-1] if fault.ops(OpFamily.ACTIVATION) else ops[-1]
            )
    for op in fault.ops(OpFamily.ACTIVATION):
        x = fault.values[op.inputs[0]]
        if op.outputs[0] != fault.name and x.shape == fault.values[op.outputs[0]].shape:
            names = list(_KNOWN)[not fault.lacks(op) or fault.has_moved_activation() : 3]
            if best := fault.best([(name, await fault.outcome(op.outputs[0], _KNOWN[name](x))) for name in names]):
                return _explanation(_name(x, fault.values[op.outputs[0]]) or op.type, *best, op)
    return await _fused_activation(fault)


async def _fused_activation(fault: FaultyOperator) -> Explanation | None:
    """Explain a wrong activation where the source's is fused into its operator, so that its input cannot be read."""
    expected, actual, op = fault.expected, fault.actual, fault.test.source_segment.ops[-1]
    source = str(op.attributes.get("activation") or "linear").replace("_", " ")
    source = _NONE if source in ("linear", "none") else source
    if op.family is OpFamily.ACTIVATION:
        return None
    best = fault.best(_possible(fault, expected))
    if best and (source == _NONE or "clip" in best[0] or best[0] == "ReLU6"):
        return _explanation(source, *best, op)
    if source == _NONE:
        return None
    last = next((each for each in reversed(fault.test.converted_segment.ops) if each.family not in INERT), None)
    x = actual
    if last and last.family is OpFamily.ACTIVATION and last.inputs[0] in fault.tester.alignment.converted.sketches:
        before = (await fault.tester.converted.values(last.inputs[:1]))[last.inputs[0]]
        if before.size == actual.size and before.squeeze().ndim == len(fault.test.match.axes):
            x = fault.test.match.to_source(before, actual.shape)
    for name, function in _functions(x, expected):
        if evidence := fault.evidence(function(x), against=expected):
            best = fault.best((other, each(x)) for other, each in _functions(x, actual))
            return _explanation(name, best[0], evidence, op) if best and best[0] != name else None
    # With nothing between two linear layers, a converter may move the first one's bias into the second.
    bias = (await fault.weights(op)).get("bias") if op.family is OpFamily.DENSE else None
    if bias is not None and bias.shape == actual.shape[-1:]:
        for name, function in list(_KNOWN.items())[1:]:
            if evidence := fault.evidence(function(actual + bias), against=expected):
                return _explanation(name, _NONE, evidence, op)
    return None


async def other_softmax_axis(fault: FaultyOperator) -> Explanation | None:
    for op in fault.ops(OpFamily.SOFTMAX):
        x = fault.values[op.inputs[0]]
        options = []
        for axis in range(x.ndim):
            weights = np.exp(x - x.max(axis, keepdims=True))
            shares = weights / weights.sum(axis, keepdims=True)
            options.append(
                (axis, await fault.outcome(op.outputs[0], np.log(shares) if op.kind == "logsoftmax" else shares))
            )
        if best := fault.best(options):
            source = int(op.attributes.get("axis", -1)) % x.ndim
            message = f"{op.type} runs over axis {best[0]} where the source's runs over axis {source}"
            fix = "Move the axis along with the layout"
            if best[0] == source:  # Before opset 13, ONNX's softmax takes the later axes in too.
                message = f"{op.type} runs over axis {source} alone, where the source's runs over all axes from there"
                fix = "Change the opset with onnx.version_converter, which flattens those axes first"
            return found(FindingKind.AXIS, message, f"with that axis, {best[1]}", fix, op)
    return None


async def missing_operator(fault: FaultyOperator) -> Explanation | None:
    ops = list(filter(fault.lacks, fault.ops(OpFamily.ARITHMETIC, OpFamily.NORM, OpFamily.SOFTMAX)))
    for op in (*ops[:_MAX_OMITTED], *ops[_MAX_OMITTED:][-1:]):  # The last may be the sum that a lost branch fed.
        result = fault.values[op.outputs[0]]
        for name in op.inputs:
            value = fault.values.get(name)
            fits = value is not None and value.dtype.kind == "f" and value.shape == result.shape
            if fits and (evidence := fault.evidence(await fault.outcome(op.outputs[0], fault.values[name]))):
                evidence = f"with {name} passed straight through it, {evidence}"
                return found(FindingKind.MISSING, f"The {op.type} is missing", evidence, "Restore it", op)
    return None
