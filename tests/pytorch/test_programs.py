"""Exported programs with awkward interfaces, and what PyTorch users have in place of one."""

import re
import shutil

import pytest

from configured import check, expect, only
from pytorch.support import export


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    return export("awkward", tmp_path_factory.mktemp("awkward"))


@pytest.fixture
def pair(exports, tmp_path):
    def result(source, converted):
        for name in (source, converted):
            shutil.copy(exports / name, tmp_path)
        return only(tmp_path, f'pair = [{{ source = "{source}", converted = "{converted}" }}]')

    return result


def test_nested_inputs_and_outputs_and_keyword_arguments(pair):
    result = pair("nested.pt2", "nested.onnx")
    expect(result, "pass")
    assert [each.source for each in result.inputs] == ["pair_left", "pair_right", "gain"]
    assert [each.shape for each in result.outputs] == [(1, 4), (1, 5, 4)]


def test_the_range_constraints_give_the_sizes(pair):
    """The fault needs more than 20 steps. The example has 5, and the program refuses more than 24."""
    result = pair("nested.pt2", "nested_opt.onnx")
    expect(result, "fail")
    assert re.search(r"length of 2[1-4]|1x2[1-4]x4", result.failing_input.description)


def test_a_buffer_that_changes_is_reset_and_carried_over(pair):
    expect(pair("counter.pt2", "counter_copy.pt2"), "pass")


def test_a_fault_in_the_state_shows_on_the_second_step(pair):
    expect(pair("counter.pt2", "counter_slow.pt2"), "fail", "step 2")


def test_bfloat16(pair):
    result = pair("brain.pt2", "brain.onnx")
    expect(result, "pass")
    assert result.outputs[0].metrics.max_abs > 1e-4


def test_a_custom_operator_is_named(pair):
    expect(pair("custom.pt2", "brain.onnx"), "error", "acme_ops::twice", "Set `python`")


def test_real_weights_under_the_wrong_suffix_say_how_to_export(exports, tmp_path):
    shutil.copy(exports / "weights.pth", tmp_path / "brain.pt2")
    shutil.copy(exports / "brain.onnx", tmp_path)
    (result,) = check(tmp_path).results
    expect(result, "error", "is a checkpoint", "torch.export.save")
