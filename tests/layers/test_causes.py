"""A cause is given only if both graphs agree with it."""

import onnx
import pytest

from configured import HOST_ONLY, PAIR, only
from converting import KERNELS, ROWS, blamed, causes, checked, dynamic, fp16, fp32, int8, model, normal

BLOCK = (
    ROWS
    + """{
    [first] a = MatMul(x, u) [relu] r = Relu(a) [second] b = MatMul(r, v) [join] y = Add(b, x) }"""
)
HEADS = """(float[8,64] x) => (float[8,4,16] y) {{
    [scores] a = MatMul(x, u) {} [softmax] y = Softmax<axis=-1>(h) }}"""
CONVERTERS = [fp32, fp16, dynamic, int8]


@pytest.mark.parametrize("convert", CONVERTERS)
@pytest.mark.parametrize(("old", "new", "node"), [("Add(b, x)", "Identity(b)", "join"), ("Relu", "Identity", "relu")])
def test_an_operator_that_only_the_source_has_is_missing(tmp_path, old, new, node, convert):
    result = checked(tmp_path, model(BLOCK, **KERNELS), model(BLOCK.replace(old, new), **KERNELS), convert)
    assert blamed(result) == node and "missing" in causes(result), causes(result)


@pytest.mark.parametrize("convert", CONVERTERS)
def test_an_add_of_a_branch_that_has_faded_is_not_missing(tmp_path, convert):
    faded = model(BLOCK, **KERNELS | {"v": KERNELS["v"] / 1000})
    result = checked(tmp_path, model(BLOCK, **KERNELS), faded, convert)
    assert blamed(result) == "second" and "missing" not in causes(result), causes(result)


@pytest.mark.parametrize("convert", CONVERTERS)
def test_an_add_of_the_wrong_tensor_is_not_missing(tmp_path, convert):
    faint = KERNELS | {"u": KERNELS["u"] / 100, "v": KERNELS["v"] * 100}
    result = checked(tmp_path, model(BLOCK, **faint), model(BLOCK.replace("Add(b, x)", "Add(b, r)"), **faint), convert)
    assert blamed(result) == "join" and "missing" not in causes(result), causes(result)


@pytest.mark.parametrize("convert", CONVERTERS)
def test_a_relu_that_has_changed_places_with_a_product_is_not_missing(tmp_path, convert):
    graph = ROWS + "{{ [first] a = MatMul(x, u) {} [second] y = MatMul(b, v) }}"
    source, changed = (
        model(graph.format(body), **KERNELS, gain=normal(64))
        for body in ("[gain] m = Mul(a, gain) [relu] b = Relu(m)", "[relu] m = Relu(a) [gain] b = Mul(m, gain)")
    )
    result = checked(tmp_path, source, changed, convert)
    assert blamed(result) in ("gain", "relu") and "missing" not in causes(result), causes(result)


@pytest.mark.parametrize("convert", CONVERTERS)
def test_a_wrong_reshape_is_not_blamed_on_the_softmax_after_it(tmp_path, convert):
    source, changed = (
        model(HEADS.format(body), **KERNELS, by_head=[8, 4, 16], by_place=[8, 16, 4])
        for body in (
            "[split] h = Reshape(a, by_head)",
            "[split] s = Reshape(a, by_place) h = Transpose<perm=[0,2,1]>(s)",
        )
    )
    result = checked(tmp_path, source, changed, convert)
    assert blamed(result) == "split" and "softmax" not in causes(result).lower(), causes(result)


def test_a_softmax_whose_opset_was_only_renumbered(tmp_path):
    graph = "(float[1,4,6] x) => (float[1,4,6] y) { t = Tanh(x) y = Softmax<axis=1>(t) }"
    paths = tmp_path / "net.onnx", tmp_path / "out.onnx"
    for path, opset in zip(paths, (11, 13), strict=True):
        onnx.save(onnx.parser.parse_model(f'<ir_version: 7, opset_import: ["" : {opset}]> g {graph}'), path)
    (finding,) = only(tmp_path, PAIR, HOST_ONLY).findings
    assert finding.kind == "axis" and "axis 1 alone" in finding.message and "version_converter" in finding.fix
