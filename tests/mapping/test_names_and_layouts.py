"""Names that a person gave decide, and only what a converter does on purpose is bridged."""

import openvino
import pytest

import paritop
from tiny import DIGITS, GOOD, write


def test_names_decide_whatever_suffix_a_converter_added(tmp_path):
    graph = "(float[1,8] x) => (float[1,8] start{0}, float[1,8] end{0}) {{ start{0} = {1}(x) end{0} = {2}(x) }}"
    source = write(tmp_path / "qa.onnx", graph.format("", "Sin", "Cos"))
    assert paritop.compare(source, write(tmp_path / "b.onnx", graph.format("_logits", "Sin", "Cos"))).passed
    result = paritop.compare(source, write(tmp_path / "c.onnx", graph.format("_logits", "Cos", "Sin")))
    assert (result.verdict, result.headline, result.findings) == ("fail", "swapped", ())
    assert 'names = { start = "end_logits", end = "start_logits" }' in result.message


def test_swapped_inputs_fail(tmp_path):
    graph = "(float[1,8] left{0}, float[1,8] right{0}) => (float[1,8] y) {{ y = Sub({1}{0}, {2}{0}) }}"
    source = write(tmp_path / "a.onnx", graph.format("", "left", "right"))
    result = paritop.compare(source, write(tmp_path / "b.onnx", graph.format("_image", "right", "left")))
    assert (result.verdict, result.headline) == ("fail", "swapped")


@pytest.mark.parametrize("suffix", [".onnx", ".xml"])
def test_an_output_is_not_bridged_where_nothing_else_has_changed_its_layout(tmp_path, suffix):
    source = write(tmp_path / "net.onnx", "(float[1,4,6] x) => (float[1,6,4] y) { y = Transpose<perm=[0,2,1]>(x) }")
    lost = write(tmp_path / "lost.onnx", "(float[1,4,6] x) => (float[1,4,6] y) { y = Identity(x) }")
    openvino.save_model(openvino.convert_model(lost), lost.with_suffix(".xml"))
    result = paritop.compare(source, lost.with_suffix(suffix))
    assert (result.verdict, result.headline) == ("fail", "permuted")


def test_a_pass_says_which_bridges_it_rests_on():
    assert paritop.compare(DIGITS, GOOD).assumptions == ("image goes from NCHW to NHWC",)
