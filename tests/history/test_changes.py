import math

import pytest

import paritop
from paritop.history.changes import SnrChange, compare_results
from tiny import BAD, DIGITS, GOOD, write


@pytest.mark.parametrize(
    ("before", "after", "direction"),
    [
        (20, 21, "better"),
        (21, 20, "worse"),
        (20, 20.3, "same"),
        (32.3, 31.8, "worse"),
        (125, 118, "same"),
        (math.inf, 118, "same"),
        (math.inf, 95, "worse"),
        (-math.inf, -math.inf, "same"),
        (3, -math.inf, "worse"),
        (None, 20, "same"),
    ],
)
def test_a_change_must_be_more_than_rounding(before, after, direction):
    assert SnrChange("y", before, after).direction == direction


def test_the_verdict_decides_and_layers_say_where():
    good, bad = paritop.compare(DIGITS, GOOD, layers=["none"]), paritop.compare(DIGITS, BAD)
    changes = compare_results(good, bad)
    assert (changes.direction, compare_results(bad, good).direction, compare_results(bad, bad).direction) == (
        "worse",
        "better",
        "same",
    )
    assert [each.name for each in changes.own_layers if each.direction == "worse"] == ["down_relu"]
    assert changes.same_inputs and not compare_results(good, paritop.compare(DIGITS, GOOD, seed=1)).same_inputs


def test_with_outputs_that_move_both_ways_the_worst_decides(tmp_path):
    def result(a, b):
        graph = "(float[1,64] x) => (float[1,64] p, float[1,64] q) { p = Mul(x, a) q = Mul(x, b) }"
        return paritop.compare(
            write(tmp_path / "a.onnx", graph, a=1.0, b=1.0), write(tmp_path / "b.onnx", graph, a=a, b=b)
        )

    first = result(1.1, 1.001)
    assert compare_results(first, result(1.01, 1.002)).direction == "better"
    assert compare_results(first, result(1.1, 1.002)).direction == "worse"
    assert compare_results(first, result(float("nan"), 1.0)).lowest.after == -math.inf
