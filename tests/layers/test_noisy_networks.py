"""Placing a fault where earlier rounding has left little likeness between the two models' tensors."""

import numpy as np
from onnxruntime.quantization import QuantType, quantize_dynamic

import paritop
from configured import noise
from paritop.core.graph import Graph, Op, OpFamily
from paritop.core.reductions.sketch import sketches_of
from paritop.layers.align.alignment import AlignedBy, LayerAlignment, SketchedGraph, TensorMatch
from paritop.layers.align.structure import align_by_structure
from paritop.layers.models.graph_index import GraphIndex
from tiny import write

W = noise(64, 64)


def test_a_faint_residual_that_is_lost_is_named_and_not_the_product_after_it(tmp_path):
    graph = "(float[16,64] x) => (float[16,64] y) {{ t = Sin(x) a = MatMul(t, u) [join] sum = {} y = MatMul(sum, v) }}"
    weights = {"u": W * np.float32(20), "v": W.T}
    source = write(tmp_path / "net.onnx", graph.format("Add(a, t)"), **weights)
    changed = write(tmp_path / "changed.onnx", graph.format("Identity(a)"), **weights)
    quantize_dynamic(changed, tmp_path / "net_int8.onnx", weight_type=QuantType.QUInt8)
    result = paritop.compare(source, tmp_path / "net_int8.onnx")
    assert (result.verdict, result.first_divergence.node) == ("fail", "join")


def test_a_result_that_a_later_loss_wipes_out_excuses_no_fault_before_it(tmp_path):
    graph = """(float[16,64] x) => (float[16,64] y) {{
        [keys] k = MatMul(x, w) faint = Sin(x) {} scores = Mul(k, gate) y = Add(scores, x)
    }}"""
    source = write(tmp_path / "net.onnx", graph.format("gate = Identity(faint)"), w=W)
    rounded = "codes = QuantizeLinear(faint, step, zero) gate = DequantizeLinear(codes, step, zero)"
    converted = write(tmp_path / "net_int8.onnx", graph.format(rounded), w=W.T, step=4.0, zero=np.int8(0))
    result = paritop.compare(source, converted)
    assert (result.verdict, result.first_divergence and result.first_divergence.node) == ("fail", "keys")


def test_like_branches_are_told_apart_by_their_copies_that_are_aligned():
    def sketched(prefix, first, second):
        ops = []
        for branch in ("keys", "values"):
            product, view = f"{prefix}{branch}", f"{prefix}{branch}_view"
            ops.append(Op(name=product, type="MatMul", family=OpFamily.DENSE, inputs=("x",), outputs=(product,)))
            ops.append(Op(name=view, type="Reshape", family=OpFamily.MOVE, inputs=(product,), outputs=(view,)))
        values = {"x": W} | {op.name: each for op, each in zip(ops, (first, first, second, second), strict=True)}
        return SketchedGraph(GraphIndex(Graph(ops=tuple(ops)), ["x"], []), sketches_of(values, ()))

    first, second = noise(64, 64, seed=1), noise(64, 64, seed=2)
    misleading = noise(64, 64, seed=3) + second, noise(64, 64, seed=4) + first
    alignment = LayerAlignment(sketched("", first, second), sketched("other_", *misleading))
    for names in (("x", "x"), ("keys_view", "other_keys_view"), ("values_view", "other_values_view")):
        alignment.add(TensorMatch(*names, (0, 1), AlignedBy.VALUE))
    assert align_by_structure(alignment, ["keys", "values"], ["other_keys", "other_values"], None)
    assert [alignment.matches[name].converted for name in ("keys", "values")] == ["other_keys", "other_values"]
