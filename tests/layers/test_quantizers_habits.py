"""What NNCF and ai-edge-quantizer do to faithful networks, which must not be taken for a fault."""

import numpy as np
import onnx
import pytest

from converting import KERNELS, ROWS, blamed, checked, int8, model, normal
from paritop.backends.onnxruntime.backend import BACKEND
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.sketch import TensorSketch
from paritop.layers.align.alignment import LayerAlignment, SketchedGraph
from paritop.layers.align.by_value import align_by_value
from paritop.layers.clips import folded_clips
from paritop.layers.head import magnified
from paritop.layers.models.graph_index import GraphIndex

PADDED = "Conv<pads=[1,1,1,1]>"
BIAS = np.float32(np.sign(normal(16)) * np.linspace(0.3, 0.6, 16))


def convolutions(side):
    graph = f"""(float[1,16,{side},{side}] x) => (float[1,16,{side},{side}] y) {{
        [first] a = {PADDED}(x, u, b) t = Tanh(a) [second] y = {PADDED}(t, v, c) }}"""
    kernels = {"u": normal(16, 16, 3, 3, spread=0.05), "v": normal(16, 16, 3, 3, spread=0.05, seed=1)}
    return model(graph, **kernels, b=BIAS, c=normal(16, seed=2))


def shifting(original, path, side, first, second):
    int8(original, path, np.random.default_rng(0).uniform(-1, 1, (16, 1, 16, side, side)).astype("f"))
    made = onnx.load(path)
    stored = {each.name: each for each in made.graph.initializer}
    for name, shift in (("b", first), ("c", second)):
        codes, scale = (onnx.numpy_helper.to_array(stored[f"{name}_quantized{end}"]) for end in ("", "_scale"))
        moved = np.int32(codes + np.rint(shift / scale))
        stored[f"{name}_quantized"].CopyFrom(onnx.numpy_helper.from_array(moved, f"{name}_quantized"))
    onnx.save(made, path)


BY_BORDER, BY_ROUNDING = normal(16, spread=0.05, seed=3), normal(16, spread=0.002, seed=4)


@pytest.mark.parametrize("shift", [BY_BORDER, -0.2 * BIAS + BY_BORDER / 4], ids=["unrelated", "along the bias"])
def test_a_correction_that_was_measured_on_a_flat_picture_is_no_fault_on_a_small_map(tmp_path, shift):
    result = checked(tmp_path, convolutions(3), convert=shifting, side=3, first=shift, second=BY_ROUNDING)
    assert result.verdict != "fail" and result.first_divergence is None, result.message


@pytest.mark.parametrize(
    ("side", "first", "second"),
    [
        (64, BY_BORDER, BY_ROUNDING),
        (3, BY_BORDER, 0),
        (3, np.where(np.arange(16) == 5, 0.15, 0), BY_ROUNDING),
        (3, np.full(16, 0.1), BY_ROUNDING),
        (3, -0.25 * BIAS, BY_ROUNDING),
        (3, BIAS[::-1] - BIAS, BY_ROUNDING),
    ],
    ids=["a large map", "no other bias is corrected", "one channel", "all alike", "scaled", "reversed"],
)
def test_other_shifts_of_that_size_are_faults(tmp_path, side, first, second):
    result = checked(tmp_path, convolutions(side), convert=shifting, side=side, first=first, second=second)
    assert blamed(result) == "first"


def indexed(path, made, **options):
    int8(made, path, **options)
    graph = BACKEND.inspect(path, "", RuntimeOptions()).graph()
    return GraphIndex(graph, ["x"], ["y"])


def in_float(path, made):
    onnx.save(made, path)
    return GraphIndex(BACKEND.inspect(path, "", RuntimeOptions()).graph(), ["x"], ["y"])


@pytest.mark.parametrize(("step", "is_folded"), [("c = Max(e, least)", False), ("c = Neg(e)", True)])
def test_a_clip_that_became_a_maximum_is_not_looked_for_in_the_ranges(tmp_path, step, is_folded):
    graph, constants = ROWS + "{{ a = MatMul(x, u) e = Abs(a) m = MatMul(e, w) {} y = Add(c, m) }}", {**KERNELS}
    constants |= {"least": 1e-5, "w": np.abs(KERNELS["v"])}
    source = in_float(tmp_path / "a.onnx", model(graph.format("c = Clip(e, least)"), **constants))
    converted = indexed(tmp_path / "b.onnx", model(graph.format(step), **constants))
    assert bool(folded_clips(converted, source, ())) == is_folded


def test_a_product_is_not_aligned_before_a_bias_that_is_all_but_zero(tmp_path):
    """That of attention's keys gets no gradient."""
    constants = {**KERNELS, "bias": normal(64, spread=1e-5)}
    source = in_float(tmp_path / "a.onnx", model(ROWS + "{ y = Gemm(x, u, bias) }", **constants))
    options = {"op_types_to_quantize": ["MatMul"], "extra_options": {"OpTypesToExcludeOutputQuantization": ["MatMul"]}}
    converted = indexed(
        tmp_path / "b.onnx", model(ROWS + "{ m = MatMul(x, u) y = Add(m, bias) }", **constants), **options
    )
    sketch = TensorSketch.of(normal(8, 64))
    views = SketchedGraph(source, {"y": sketch}), SketchedGraph(converted, {"m": sketch, "y": sketch})
    (match,) = align_by_value(LayerAlignment(*views), views[0].sketches, views[1].sketches, 20)
    assert match.converted == "y"


def test_a_norms_factors_on_a_side_branch_are_candidates_for_its_result(tmp_path):
    graph = ROWS + "{ z = LayerNormalization(x, b) h = MatMul(z, u) m = Mul(z, b) n = Add(m, b) y = Add(h, n) }"
    converted = in_float(tmp_path / "a.onnx", model(graph, **KERNELS, b=normal(64)))
    assert converted.scaled_aside(converted.segment("h", {"x"})) == ["m", "n"]


def test_what_a_magnifier_feeds_into_further_weights_is_no_part_of_the_head(tmp_path):
    """An RT-DETR's boxes pass from one decoder layer to the output, and also into the next layer."""
    graph = ROWS + "{ a = MatMul(x, u) s = Sigmoid(a) h = MatMul(s, v) r = Relu(h) m = MatMul(r, u) y = Add(m, s) }"
    assert magnified(in_float(tmp_path / "a.onnx", model(graph, **KERNELS)), ["y"]) == {"s", "y"}
