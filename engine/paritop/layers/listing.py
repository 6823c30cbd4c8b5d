"""The layers of a result: each aligned tensor with its figures, each pinned one, and where rounding costs most."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence

from paritop.config.load import suggest
from paritop.core.graph import NumberType, Op
from paritop.core.layouts import are_in_order
from paritop.layers.graph_check import GraphCheck
from paritop.layers.models.graph_index import GraphSegment, main_op
from paritop.layers.operator_test import OperatorTest
from paritop.metrics.decibels import decibels
from paritop.metrics.shown import show_db
from paritop.results import Finding, FindingKind, Layer, Operator
from paritop.verdict import limits

_MAX_LISTED_OPS, _LISTED_COSTS = 12, 5
_COSTLY_DB = 20.0
"""A faithful operator whose own rounding leaves less than this is worth naming."""
Costs = Mapping[str, OperatorTest]
"""See `KernelCheck.costs`."""


def list_layers(
    checked: GraphCheck, costs: Costs, culprit: str | None, pins: Collection[str]
) -> tuple[tuple[Layer, ...], tuple[str, ...]]:
    """The layers with the float copy's errors plus `costs`, and a note for each pin that names no layer."""
    view = checked.alignment.source
    by_op = {op.name: op.outputs[0] for op in view.graph.ops}
    pinned = {name if name in view.graph.position else by_op.get(name, "") for name in pins}
    layers = []
    for name, op in view.graph.writer.items():
        shape = view.sketches[name].shape if name in view.sketches else ()
        if test := checked.tests.get(name):
            totals = [test.accumulated, *(each.accumulated for each in _costs_in(test, costs)[-1:])]
            layers.append(
                Layer(
                    source=name,
                    converted=test.match.converted,
                    op=main_op(test.source_segment.ops).type,
                    shape=shape,
                    match=test.match.by.value
                    + (", transposed" if not are_in_order(test.match.axes) else "")
                    + (", in the source's unit" if test.match.box_scale else ""),
                    snr_db=_combined_db(each.snr_db for each in totals),
                    own_snr_db=_own_db(test, costs),
                    max_abs=max(each.max_abs for each in totals),
                    at_fault=name == culprit,
                    pinned=name in pinned,
                    source_ops=_operators(test.source_segment),
                    module=_module(main_op(test.source_segment.ops)),
                    converted_ops=_operators(test.converted_segment),
                )
            )
        elif name in pinned:
            match = "fused away in the conversion"
            layers.append(
                Layer(
                    source=name, converted=None, op=op.type, shape=shape, match=match, pinned=True, module=_module(op)
                )
            )
    unknown = [name for name in pins if name not in view.graph.position and name not in by_op]
    return tuple(layers), tuple(
        f"The source has no layer {name}. {suggest(name, view.graph.writer)}" for name in unknown
    )


def cost_finding(checked: GraphCheck, costs: Costs) -> Finding | None:
    """The finding that says which layers lose most to rounding."""
    figures = {name: _own_db(test, costs) for name, test in checked.tests.items()}
    # Leave out a mask whose fill value was lost.
    measurable = [name for name, snr in figures.items() if snr > -math.inf] or figures
    if not (ranked := sorted(measurable, key=figures.__getitem__)[:_LISTED_COSTS]):
        return None
    lossy = [name for name in ranked if figures[name] < limits.EXACT_DB] or ranked[:1]
    ops = {name: main_op(checked.tests[name].source_segment.ops) for name in lossy}
    listed = ", ".join(f"{op.name} ({show_db(figures[name])})" for name, op in ops.items())
    evidence = (
        f"With the rounding taken out, all {len(figures)} layers agree with the source. These lose most: {listed}"
    )
    fix = "`paritop advise` ranks the operators by what they cost at the outputs, and says which to keep in float"
    if figures[ranked[0]] >= _COSTLY_DB:
        message = f"No operator is wrong: this is the cost of {'many small roundings' if lossy[1:] else 'rounding'}"
        return Finding(kind=FindingKind.ACCUMULATES, message=message, evidence=evidence, fix=fix)
    worst, op = checked.tests[ranked[0]], ops[ranked[0]]
    stored_as = checked.alignment.converted.graph.stored_as(worst.converted_segment.ops)
    if any(each.local.rms < each.local_with_clipping.rms / 2 for each in _costs_in(worst, costs)):
        fix = "These inputs go beyond its calibrated range. If real ones do too, calibrate on more of them"
    elif stored_as is NumberType.INT8 and op.weights:
        fix = "If its weights share one scale, quantize them for each channel. Otherwise keep it in float"
    message = f"{op.name} ({op.type}) is faithful, but loses much to rounding: its own SNR is "
    return Finding(kind=FindingKind.COST, message=message + show_db(figures[ranked[0]]), evidence=evidence, fix=fix)


def _costs_in(test: OperatorTest, costs: Costs) -> Sequence[OperatorTest]:
    return [costs[name] for op in test.converted_segment.ops for name in op.outputs if name in costs]


def _own_db(test: OperatorTest, costs: Costs) -> float:
    return _combined_db([test.local.snr_db, *(each.local_with_clipping.snr_db for each in _costs_in(test, costs))])


def _combined_db(figures_db: Iterable[float]) -> float:
    """The signal-to-noise ratio of several independent errors added together."""
    return decibels(1, sum(10 ** (-each / 10) for each in figures_db))


def _operators(segment: GraphSegment) -> tuple[Operator, ...]:
    return tuple(
        Operator(name=op.name, type=op.type, attributes={key: str(value) for key, value in op.attributes.items()})
        for op in segment.ops[-_MAX_LISTED_OPS:]
    )


def _module(op: Op) -> str | None:
    return (op.origin and op.origin.module) or None
