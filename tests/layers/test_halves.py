"""Random inputs never land on a half, so an operator that rounds is given some."""

import pytest

from converting import ROWS, assert_cleared, blamed, checked, model

GRAPH = ROWS + "{{ s = Mul(x, levels) {} y = Div(r, levels) }}"
CONSTANTS = {"levels": 8.0, "half": 0.5}
SOURCE = model(GRAPH.format("[round] r = Round(s)"), **CONSTANTS)


@pytest.mark.parametrize(
    "rounding",
    [
        "h = Add(s, half) r = Floor(h)",
        "size = Abs(s) h = Add(size, half) f = Floor(h) sign = Sign(s) r = Mul(f, sign)",
    ],
    ids=["up", "away from zero"],
)
def test_halves_that_are_not_rounded_to_even_fail(tmp_path, rounding):
    assert blamed(checked(tmp_path, SOURCE, model(GRAPH.format(rounding), **CONSTANTS))) == "round"


def test_halves_that_are_rounded_to_even_in_another_way_pass(tmp_path):
    mirrored = model(GRAPH.format("n = Neg(s) m = Round(n) r = Neg(m)"), **CONSTANTS)
    assert_cleared(checked(tmp_path, SOURCE, mirrored))
