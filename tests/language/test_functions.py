"""A user's function as the source of a decoder."""

import re
import shutil
from pathlib import Path

import onnx
import pytest

from configured import check, expect
from language import building

DOCUMENTED = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/references.md").read_text(), re.S)[1]
OWN_CACHE = """
import numpy
import onnxruntime

session = onnxruntime.InferenceSession("optimum/model.onnx")


def cached(*values):
    assert values[0].shape[1] <= 512
    return session.run(None, {each.name: value for each, value in zip(session.get_inputs(), values)})


def tokens(ids, temperature=1):
    empty = [numpy.zeros((len(ids), 2, 0, 16), "f")] * 4
    return cached(ids, numpy.ones_like(ids), numpy.ones_like(ids).cumsum(1) - 1, *empty)[0]


def windowed(ids):
    ends = range(481, ids.shape[1] + 1)
    return numpy.concatenate([tokens(ids[:, :480]), *(tokens(ids[:, end - 480 : end])[:, -1:] for end in ends)], 1)


def last(input_ids):
    return tokens(input_ids)[:, -1]


def rounded(input_ids):
    return (tokens(input_ids).view("u4") & 0xFFFF0000).view("f")
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("functions")
    original = building.source(folder / "original")
    right = building.optimum(original, folder / "optimum")
    building.genai(original, folder / "genai")
    building.openvino(original, folder / "openvino")
    for name in ("swapped", "unmasked"):
        shutil.copytree(right.parent, folder / name)
    # The first changes nothing but the cached steps, and the second nothing but padding.
    model = onnx.load(right)
    swap = {"present.0.key": "present.1.key", "present.1.key": "present.0.key"}
    for node in model.graph.node:
        node.input[:], node.output[:] = ([swap.get(each, each) for each in ends] for ends in (node.input, node.output))
    onnx.save(model, folder / "swapped/model.onnx")
    model = onnx.load(right)
    for node in model.graph.node:
        node.input[:] = ["ones" if each == "attention_mask" else each for each in node.input]
    ones = onnx.parser.parse_node("ones = GreaterOrEqual(attention_mask, attention_mask)")
    model.graph.node.insert(0, ones)
    onnx.save(model, folder / "unmasked/model.onnx")
    (folder / "language.py").write_text(DOCUMENTED)
    (folder / "plain.py").write_text(OWN_CACHE)
    return folder


def pairs(folder, *named, more=""):
    text = "".join(f'[[pair]]\nsource = "{source}"\nconverted = "{converted}"\n{more}\n' for source, converted in named)
    found = {(each.source, each.converted): each for each in check(folder, 'ignore = ["original"]\n' + text).results}
    return [found[each] for each in named]


def test_one_function_is_the_source_of_every_kind_of_decoder(folder):
    files = ["openvino/openvino_model.xml", *(f"{n}/model.onnx" for n in ("optimum", "genai", "swapped", "unmasked"))]
    *right, swapped, unmasked = pairs(folder, *(("language.py:forward", each) for each in files))
    for result in right:
        expect(result, "pass")
        assert result.task.kind == "generation" and result.task.figures["kl"] < 1e-3
    expect(swapped, "fail")
    expect(unmasked, "fail", "padding on the left")


def test_the_window_that_the_export_names_is_tested(folder):
    shutil.copytree(folder / "optimum", folder / "windowed")
    (folder / "windowed/config.json").write_text('{"sliding_window": 480, "max_position_embeddings": 512}')
    (result,) = pairs(folder, ("plain.py:windowed", "windowed/model.onnx"))
    expect(result, "fail", "steps across a context of 480 tokens")


@pytest.mark.parametrize("function", ["tokens", "cached"])
def test_it_may_take_only_the_tokens_or_the_conversions_own_cache(folder, function):
    right, swapped = pairs(folder, *((f"plain.py:{function}", f"{name}/model.onnx") for name in ("optimum", "swapped")))
    assert (right.verdict, right.task.figures["same_top"], swapped.verdict) == ("pass", 1, "fail")


def test_where_the_pair_names_its_tensors_it_is_compared_call_by_call(folder):
    named = 'names = { output_0 = "logits" }\nprobes = false'
    (result,) = pairs(folder, ("plain.py:cached", "optimum/model.onnx"), more=named)
    assert (result.verdict, len(result.outputs)) == ("pass", 5), result.message


@pytest.mark.parametrize(("function", "words"), [("last", "Return the logits of all tokens"), ("rounded", "bfloat16")])
def test_logits_that_could_only_condemn_a_right_conversion_are_an_error(folder, function, words):
    expect(*pairs(folder, (f"plain.py:{function}", "optimum/model.onnx")), "error", words)
