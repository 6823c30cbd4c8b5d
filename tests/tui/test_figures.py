"""What the plots are drawn from, and that any tensor can be drawn at any size."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from paritop import ParitopError
from paritop.values import Compared, channel_axis
from paritop_tui.dashboard.pictures.canvas import Canvas, PlotColours
from paritop_tui.dashboard.pictures.screen import painters
from paritop_tui.dashboard.theme import THEME
from paritop_tui.figures import charts
from paritop_tui.figures.summary import summarise
from paritop_tui.reports import svg

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def figures(source, converted, channels_last=False, scores=False):
    source, converted = np.asarray(source), None if converted is None else np.asarray(converted)
    axis = channel_axis(source.ndim, channels_last)
    return summarise(Compared(name="y", source=source, converted=converted, channel_axis=axis), {} if scores else None)


@pytest.mark.parametrize(("channels_last", "others", "across"), [(False, (0, 2, 3), (0, 1)), (True, (0, 1, 2), (0, 3))])
def test_a_tensor_of_many_blocks_gives_the_plain_formulas(channels_last, others, across):
    source, noise = np.random.default_rng(0).normal(size=(2, 2, 30, 70, 50))
    converted = source + noise / 100
    error, found = np.abs(converted - source), figures(source, converted, channels_last)
    assert found.snr_db == pytest.approx(10 * math.log10((source**2).sum() / (error**2).sum()))
    assert found.histogram.sum() == found.compared == source.size
    assert found.histogram[: len(found.histogram) // 2].sum() == (converted < source).sum()
    assert np.allclose(found.channels.rms_error, np.sqrt((error**2).mean(others)))
    assert np.array_equal(found.heat_map.error, error.max(across))
    assert [each.error for each in found.worst] == sorted(error.flat, reverse=True)[:64]
    assert all((source[each.place], converted[each.place]) == each[1:3] for each in found.worst)


def test_one_wrong_element_in_a_million_shows_in_every_plot():
    source = np.linspace(0, 1, 2 * 700 * 800, dtype=np.float32).reshape(1, 2, 700, 800)
    converted = source.copy()
    converted[0, 1, 699, 0] = 0
    found = figures(source, converted)
    assert [each.place for each in found.worst] == [(0, 1, 699, 0)]
    assert np.flatnonzero(charts.histogram(found, 21).heights).tolist() == [0, 10]
    assert np.argwhere(charts.heat(found.heat_map, 8, 8)[0]).tolist() == [[7, 0]]
    assert charts.channel_bars(found.channels, 40).heights.tolist() == [0, 1]
    assert (0.95, 0.05) in zip(*charts.points(found, 10, 10), strict=True)


def test_nan_and_infinity_on_one_side_come_first():
    found = figures([[1, np.nan, np.inf, np.inf, 2, 3]], [[9, np.nan, np.inf, -np.inf, np.nan, 3]])
    assert (found.compared, found.broken, found.max_abs) == (2, 2, 8)
    assert [each.place for each in found.worst] == [(0, 3), (0, 4), (0, 0)]
    assert np.isinf(found.channels.rms_error).tolist() == [False, False, False, True, True, False]


def test_a_mask_does_not_flatten_the_plots():
    found = figures([-1e9, -1e9, 1.0, 2.0], [-1e4, -1e4, 1.0, 2.5])
    assert (found.span, found.max_abs) == ((1, 2.5), 0.5)
    assert ("2 masked, NaN or inf on both sides", False) in charts.facts(found)


def test_large_integers_are_told_apart():
    (element,) = figures([2**62, 2**61], [2**62, 2**61 + 1]).worst
    assert (element.place, element.converted - element.source) == ((1,), 1)


def test_classes_are_those_of_the_row_with_the_largest_error():
    found = figures([[3.0, 2, 1], [1, 2, 3]], [[3.0, 2, 1], [1, 4, 3]], scores=True).classes
    assert (found.row, found.source[0], found.converted[0]) == (1, (2, 3), (1, 4))
    assert charts.class_caption(found) == "row 1: the first differs"


@pytest.mark.parametrize(
    ("source", "converted", "reason"),
    [
        ([1], None, "no counterpart"),
        ([1], [1, 2], "is 2 in the conversion"),
        ([], [], "empty"),
        (["a"], ["a"], "numbers"),
    ],
)
def test_what_cannot_be_drawn_says_why(source, converted, reason):
    with pytest.raises(ParitopError, match=reason):
        figures(source, converted)


@st.composite
def pairs(draw):
    dtype = draw(st.sampled_from(["f2", "f4", "f8", "i8", "u1", "?", "c8"]))
    tensors = arrays.arrays(dtype, draw(arrays.array_shapes(min_dims=0, max_dims=5, max_side=4)))
    return draw(tensors), draw(tensors)


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(pairs(), st.integers(1, 90), st.integers(1, 20), st.booleans(), st.booleans())
def test_any_tensor_is_drawn_within_any_size(pair, width, height, plain, scores):
    found = figures(*pair, scores=scores and pair[0].dtype.kind == "f")
    assert bool(found.worst) == (not np.array_equal(*pair, equal_nan=pair[0].dtype.kind in "fc")) or (
        found.compared < math.prod(found.shape)
    )
    palette = PlotColours.of({**THEME.variables, "background": "#000", "foreground": "#fff"}, plain)
    for painter in filter(None, painters(found)):
        assert painter(found, Canvas(width, height, palette)).body.plain.count("\n") < max(height, 2)
    outlines = svg.dots(found) + (svg.bars(charts.histogram(found, 61).heights) if found.max_abs else "")
    assert "nan" not in outlines and "inf" not in outlines
