"""A small seeded part of benchmarks/verdicts.py: one fault in a network, and then a real converter."""

import numpy as np
import onnx
import pytest

from faults import cases, scoring
from faults.converters import CONVERTERS
from faults.mutations import MUTATIONS
from tiny import write

NETWORK = """(float[1,3,32,32] image) => (float[1,16] logits) {
    stem = Conv<pads=[1,1,1,1], strides=[2,2]>(image, w1, b1)
    act = Relu(stem)
    inner = Conv<pads=[1,1,1,1]>(act, w2, b2)
    swish = HardSwish(inner)
    outer = Conv<pads=[1,1,1,1]>(swish, w3, b3)
    sum = Add(outer, act)
    mixed = Conv(sum, w4, b4)
    pooled = MaxPool<kernel_shape=[8,8], strides=[8,8]>(mixed)
    flat = Flatten(pooled)
    logits = Gemm<transB=1>(flat, w5, b5)
}"""
SHAPES = [(16, 3, 3, 3), (16, 16, 3, 3), (16, 16, 3, 3), (16, 16, 1, 1), (16, 64)]
CHOSEN = [each for each in CONVERTERS if each.name in ("openvino-fp16", "ort-dynamic", "ort-static", "ort-qoperator")]
FEEDS = [{"image": each} for each in np.random.default_rng(1).uniform(-1, 1, (16, 1, 3, 32, 32)).astype("f")]
FAULTS = [
    "transposed kernel",
    "scaled kernel",
    "lost channels",
    "lost activation",
    "other activation",
    "padding side",
    "lost bias",
    "lost residual",
]


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    random, constants = np.random.default_rng(0), {}
    for at, shape in enumerate(SHAPES, 1):
        constants[f"w{at}"] = random.normal(0, (2 / np.prod(shape[1:])) ** 0.5, shape).astype("f")
        constants[f"b{at}"] = random.normal(0, 0.3, shape[0]).astype("f")
    model = onnx.load(path := write(tmp_path_factory.mktemp("network") / "net.onnx", NETWORK, **constants))
    del model.opset_import[1:]
    for node in model.graph.node:
        node.name = f"{node.output[0]}_node"
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("converter", CHOSEN, ids=lambda each: each.name)
def test_a_faithful_conversion_passes(network, converter, tmp_path):
    outcome = scoring.check(cases.build(network, FEEDS, converter, None, 0, tmp_path / "case"))
    assert (outcome.verdict, outcome.blamed, outcome.causes) == ("pass", [], []), outcome.message


@pytest.mark.parametrize("turn", range(len(FAULTS)), ids=FAULTS)
def test_a_fault_is_caught_and_placed(network, turn, tmp_path):
    converter, (mutation,) = CHOSEN[turn % len(CHOSEN)], (each for each in MUTATIONS if each.name == FAULTS[turn])
    outcome = scoring.check(cases.build(network, FEEDS, converter, mutation, turn, tmp_path / "case"))
    assert outcome.caught and outcome.placed, outcome
