"""The layers of a result: each aligned tensor with its figures, and each pinned one."""

from collections.abc import Collection

from paritop.config.load import suggest
from paritop.core.graph import Op
from paritop.layers.blame import main_op
from paritop.layers.locate import OperatorTests
from paritop.layers.models.graph_index import GraphSegment
from paritop.layers.operator_test import OperatorTest
from paritop.results import Layer, Operator

_MAX_LISTED_OPS = 12


def _operators(segment: GraphSegment) -> tuple[Operator, ...]:
    return tuple(
        Operator(name=op.name, type=op.type, attributes={key: str(value) for key, value in op.attributes.items()})
        for op in segment.ops[-_MAX_LISTED_OPS:]
    )


def _module(op: Op) -> str | None:
    return (op.origin and op.origin.module) or None


def list_layers(
    tested: OperatorTests, culprit: OperatorTest | None, pins: Collection[str]
) -> tuple[tuple[Layer, ...], tuple[str, ...]]:
    """Also returns a note for each pin that names nothing."""
    view = tested.tester.alignment.source
    by_op = {op.name: op.outputs[0] for op in view.graph.ops}
    pinned = {name if name in view.graph.position else by_op.get(name, "") for name in pins}
    layers = []
    for name, op in view.graph.writer.items():
        shape = view.sketches[name].shape if name in view.sketches else ()
        if test := tested.tests.get(name):
            axes = test.match.axes
            layers.append(
                Layer(
                    source=name,
                    converted=test.match.converted,
                    op=main_op(test.source_segment.ops).type,
                    shape=shape,
                    match=test.match.by.value + (", transposed" if axes != tuple(sorted(axes)) else ""),
                    snr_db=test.total.snr_db,
                    own_snr_db=test.whole.snr_db,
                    max_abs=test.total.max_abs,
                    at_fault=culprit is not None and name == culprit.name,
                    pinned=name in pinned,
                    source_ops=_operators(test.source_segment),
                    module=_module(main_op(test.source_segment.ops)),
                    converted_ops=_operators(test.converted_segment),
                )
            )
        elif name in pinned:
            layers.append(
                Layer(
                    source=name,
                    converted=None,
                    op=op.type,
                    shape=shape,
                    match="fused away in the conversion",
                    pinned=True,
                    module=_module(op),
                )
            )
    unknown = [name for name in pins if name not in view.graph.position and name not in by_op]
    return tuple(layers), tuple(
        f"The source has no layer {name}. {suggest(name, view.graph.writer)}" for name in unknown
    )
