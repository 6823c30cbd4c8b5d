"""Faults inside the body of an If, and in the float branch of a quantized model."""

import pytest

from converting import KERNELS, ROWS, assert_cleared, blamed, checked, dynamic, fp16, fp32, int8, model

CHOICE = """(float[8,64] x, bool[1] cached) => (float[8,64] y) {{
    [choice] y = If(cached) <
        then_branch = a () => (float[8,64] p) {{
            [then_first] m = MatMul(x, u) [then_bend] t = {}(m) [then_second] p = MatMul(t, v) }},
        else_branch = b () => (float[8,64] q) {{
            [else_first] n = MatMul(x, v) [else_bend] s = {}(n) [else_second] q = MatMul(s, u) }}> }}"""
SIDE_BY_SIDE = (
    ROWS
    + """{
    [rounded] a = MatMul(x, u) [exact] b = MatMul(x, v) [leak] c = LeakyRelu<alpha=0.2>(b) [join] y = Add(a, c) }"""
)


def dynamic_in_bodies(original, path):
    dynamic(original, path, extra_options={"EnableSubgraph": True})


@pytest.mark.parametrize("convert", [fp16, dynamic_in_bodies])
def test_rounding_inside_an_if_passes(tmp_path, convert):
    assert_cleared(checked(tmp_path, model(CHOICE.format("Tanh", "Tanh"), **KERNELS), convert=convert))


@pytest.mark.parametrize("convert", [fp32, fp16, dynamic_in_bodies])
@pytest.mark.parametrize(("functions", "node"), [(("Erf", "Tanh"), "then_bend"), (("Tanh", "Erf"), "else_bend")])
def test_a_fault_inside_an_if_is_placed(tmp_path, functions, node, convert):
    source, changed = (model(CHOICE.format(*each), **KERNELS) for each in (("Tanh", "Tanh"), functions))
    result = checked(tmp_path, source, changed, convert)
    assert (blamed(result), result.first_divergence.op, result.first_divergence.confirmed) == (node, "Tanh", True)


@pytest.mark.parametrize("convert", [int8, dynamic])
@pytest.mark.parametrize(
    ("changed", "node"),
    [
        (model(SIDE_BY_SIDE, **KERNELS), None),
        (model(SIDE_BY_SIDE, **KERNELS | {"v": KERNELS["v"] * 1.01}), "exact"),
        (model(SIDE_BY_SIDE.replace("0.2", "0.202"), **KERNELS), "leak"),
    ],
    ids=["right", "kernel", "slope"],
)
def test_a_float_branch_beside_an_int8_one_may_not_be_off_by_a_hundredth(tmp_path, convert, changed, node):
    result = checked(tmp_path, model(SIDE_BY_SIDE, **KERNELS), changed, convert, nodes_to_quantize=["rounded"])
    assert result.precision.startswith("int8") and result.outputs[0].metrics.snr_db > 30
    if node:
        assert blamed(result) == node
    else:
        assert_cleared(result)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_an_empty_output_as_a_cached_branch_gives_one_draws_no_warning(tmp_path):
    graph = """(float[8,64] x) => (float[8,64] y, float[0,64] keys) {
        y = MatMul(x, u) keys = Slice(y, nought, nought) }"""
    result = checked(tmp_path, model(graph, **KERNELS, nought=[0]), convert=dynamic)
    assert result.verdict in ("pass", "inconclusive") and result.first_divergence is None
    assert not any("paritop itself failed" in note for note in result.notes)
