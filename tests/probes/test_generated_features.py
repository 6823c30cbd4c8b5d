"""benchmarks/probes.py on two tiny networks: each feature, right and wrong, through a real converter."""

import numpy as np
import onnx
import pytest

import paritop
from faults import features
from faults.converters import CONVERTERS
from tiny import write

RANDOM = np.random.default_rng(0)
PICTURES = "(float[1,3,8,8] image) => (float[1,4,6,6] out) { conv = Conv(image, w) out = Tanh(conv) }"
TEXT = """(int64[1,12] input_ids, int64[1,12] attention_mask) => (float[1,1,8] out) {
    rows = Gather(table, input_ids)
    real = Cast<to=1>(attention_mask)
    row = Unsqueeze(real, axis)
    out = MatMul(row, rows)
}"""
WORDS = {
    "silence": "all zeros",
    "at a threshold": "values of exactly 0.75",
    "rounding of halves": "ordinary values (sample 5)",  # Its outputs differ already, so no probe is needed.
    "lost clip": "values up to ±10000",
    "branch on the mean": "values around -80",
    "branch on the energy": "values around 1000",
    "branch on a rate": "rate = 8000",
    "loop of no trips": "count = 0",
    "large integers": "integers beyond 2^31 in key",
    "traced length": "a length of 101",
    "traced batch": "items of shape 2x2x3",
    "odd length": "a length of 15",
    "full length": "length = 12",
    "padding id": "id 0 at the end in input_ids",
    "named id": "id 102 at the end in input_ids",
    "padding on the left": "padding on the left",
    "all padding": "a row that is all padding",
}


@pytest.fixture(scope="module")
def networks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("networks")
    table = RANDOM.normal(0, 1, (30000, 8)).astype("f")
    paths = [
        write(folder / "pictures.onnx", PICTURES, w=RANDOM.normal(0, 0.1, (4, 3, 3, 3)).astype("f")),
        write(folder / "text.onnx", TEXT, table=table, axis=np.int64([1])),
    ]
    for path in paths:
        model = onnx.load(path)
        del model.opset_import[1:]
        onnx.save(model, path)
    return paths


@pytest.mark.parametrize("feature", features.FEATURES, ids=lambda each: each.name)
def test_only_the_wrong_one_fails_and_its_input_is_named(networks, feature, tmp_path):
    (network,) = (each for each in networks if features.suits(feature, each))
    wrong, right = (
        paritop.compare(case.source, case.converted)
        for faulty in (True, False)
        if (case := features.build(network, feature, CONVERTERS[0], faulty, tmp_path / str(faulty)))
    )
    assert (right.verdict, right.untested) == ("pass", ()), right.message
    assert wrong.verdict == "fail" and wrong.failing_input.description == WORDS[feature.name], wrong.message
    assert (wrong.failing_input.sample == wrong.samples) == (WORDS[feature.name] in wrong.message)
