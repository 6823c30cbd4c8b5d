"""Placing a fault where earlier rounding has left little likeness between the two models' tensors."""

from types import SimpleNamespace

import numpy as np
import pytest
from onnxruntime.quantization import QuantType, quantize_dynamic

import paritop
from configured import noise
from paritop.core.graph import Graph, Op, OpFamily
from paritop.core.sketch import sketches_of
from paritop.layers import locate
from paritop.layers.align.alignment import AlignedBy, LayerAlignment, SketchedGraph, TensorMatch, align_by_value
from paritop.layers.align.structure import align_by_structure
from paritop.layers.blame import _proves_nothing
from paritop.layers.models.graph_index import GraphIndex
from paritop.layers.omissions import _candidates
from paritop.metrics.tensor_error import TensorError
from paritop.verdict.allowance import Excess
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


def sketched(values, *operators):
    """Each operator is its result's name, its family and its inputs."""
    ops = [
        Op(name=name, type=family.value, family=family, inputs=tuple(inputs), outputs=(name,))
        for name, family, *inputs in operators
    ]
    return SketchedGraph(GraphIndex(Graph(ops=tuple(ops)), ["x"], []), sketches_of({"x": W} | values, ()))


def aligned(source, converted, *names):
    alignment = LayerAlignment(source, converted)
    for name in names:
        alignment.add(TensorMatch(name, name, (0, 1), AlignedBy.VALUE))
    return alignment


def test_like_branches_are_told_apart_by_their_copies_that_are_aligned():
    def attention(prefix, keys, values):
        k, v = f"{prefix}keys", f"{prefix}values"
        products = (k, OpFamily.DENSE, "x"), (v, OpFamily.DENSE, "x")
        views = ("keys_view", OpFamily.MOVE, k), ("values_view", OpFamily.MOVE, v)
        return sketched({k: keys, "keys_view": keys, v: values, "values_view": values}, *products, *views)

    keys, values = noise(64, 64, seed=1), noise(64, 64, seed=2)
    misleading = attention("other_", noise(64, 64, seed=3) + values, noise(64, 64, seed=4) + keys)
    alignment = aligned(attention("", keys, values), misleading, "x", "keys_view", "values_view")
    assert align_by_structure(alignment, ["keys", "values"], ["other_keys", "other_values"], None)
    assert [alignment.matches[name].converted for name in ("keys", "values")] == ["other_keys", "other_values"]


@pytest.mark.parametrize(("last", "candidates"), [(("gate", "x"), []), (("gate",), [("silu", "gate")])])
def test_the_product_of_a_silu_is_not_missing_while_the_conversion_has_it(last, candidates):
    gate, values = ("gate", OpFamily.ACTIVATION, "x"), {"gate": W, "silu": W}
    source = sketched(values, gate, ("silu", OpFamily.ARITHMETIC, "gate", "x"))
    alignment = aligned(source, sketched(values, gate, ("silu", OpFamily.ARITHMETIC, *last)), "gate")
    suspect = SimpleNamespace(source_segment=source.graph.segment("silu", alignment.matches))
    assert [(op.name, name) for op, name in _candidates(alignment, [suspect])] == candidates


@pytest.mark.parametrize(("snr_db", "overall", "is_blamed"), [(5, 0.5, False), (5, 5.0, True), (25, 0.5, True)])
def test_one_slice_of_a_long_stretch_counts_unless_rounding_has_ruined_all_of_it(snr_db, overall, is_blamed):
    test = SimpleNamespace(is_rough=True, whole=TensorError(snr_db, 1, 1), excess=Excess(5.0, overall, 1, 1))
    assert _proves_nothing(test) != is_blamed


def test_a_norm_that_is_aligned_before_its_gain_is_faithful_with_what_follows(tmp_path, monkeypatch):
    graph = "(float[16,64] x) => (float[64,64] y) {{ {} turned = Transpose(normed) y = MatMul(turned, w) }}"
    constants = {"gain": noise(64) + 2, "w": noise(16, 64)}
    source = write(tmp_path / "net.onnx", graph.format("normed = LayerNormalization(x, gain)"), **constants)
    apart = """plain = LayerNormalization(x, ones) scaled = Mul(plain, gain)
        codes = QuantizeLinear(scaled, step, zero) normed = DequantizeLinear(codes, step, zero)"""
    constants |= {"ones": np.ones(64, "f"), "step": 0.05, "zero": np.int8(0)}
    converted = write(tmp_path / "net_int8.onnx", graph.format(apart), **constants)

    def misled(*graphs):
        alignment = align_by_value(*graphs)
        if "normed" in alignment.matches:
            alignment.remove("normed")
            alignment.add(TensorMatch("normed", "plain", (0, 1), AlignedBy.STRUCTURE))
        return alignment

    monkeypatch.setattr(locate, "align_by_value", misled)
    # With no noise before it, the mistake would show and be corrected.
    monkeypatch.setattr(locate, "corrected", lambda tester, known, outputs: tester.read(known))
    result = paritop.compare(source, converted)
    assert (result.verdict, result.first_divergence) == ("pass", None), result.message
