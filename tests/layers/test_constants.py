"""Every element of every constant is compared with the source's, whether or not an input reads it."""

import re
import weakref

import numpy as np
import pytest

from converting import (
    KERNELS,
    ROWS,
    TWO_LAYERS,
    assert_cleared,
    blamed,
    causes,
    checked,
    dynamic,
    fp16,
    fp32,
    int4,
    int8,
    model,
    normal,
)
from paritop.layers.constants.search import SourceConstants

EMBEDDING = "(int64[1,4] ids) => (float[1,4,16] y) { [lookup] e = Gather(table, ids) [head] y = MatMul(e, w) }"
TABLE, HEAD = normal(50_000, 16), normal(16, 16, spread=0.25)
STALE = [20_011, 31_337]
BEFORE_A_NORM = (
    ROWS
    + """{
    [first] a = MatMul(x, u) b = Add(a, bias) n = LayerNormalization(b, gain) [second] y = MatMul(n, v) }"""
)
"""Without the bias the norm would undo a scale, and the file would be right."""
CONSTANTS = KERNELS | {"gain": 1 + normal(64, spread=0.1), "bias": normal(64, spread=0.1)}


@pytest.mark.parametrize("convert", [fp32, dynamic])
def test_an_embedding_with_the_sources_rows_passes(tmp_path, convert):
    assert_cleared(checked(tmp_path, model(EMBEDDING, table=TABLE, w=HEAD), convert=convert))


@pytest.mark.parametrize("convert", [fp32, dynamic])
def test_two_stale_rows_that_no_sample_reads_are_named(tmp_path, convert):
    table = TABLE.copy()
    table[STALE] = normal(2, 16, seed=1)
    result = checked(tmp_path, model(EMBEDDING, table=TABLE, w=HEAD), model(EMBEDDING, table=table, w=HEAD), convert)
    assert result.outputs[0].metrics.snr_db > 30
    assert blamed(result) == "lookup"
    assert "the source's table, in rows 20011, 31337" in causes(result)


@pytest.mark.parametrize("convert", [int8, dynamic, int4, fp16])
@pytest.mark.parametrize("graph", [TWO_LAYERS, BEFORE_A_NORM], ids=["plain", "before a norm"])
def test_rounded_kernels_are_blamed_for_nothing(tmp_path, graph, convert):
    assert_cleared(checked(tmp_path, model(graph, **CONSTANTS), convert=convert))


@pytest.mark.parametrize("convert", [int8, dynamic, int4, fp16])
@pytest.mark.parametrize("graph", [TWO_LAYERS, BEFORE_A_NORM], ids=["plain", "before a norm"])
def test_a_kernel_that_is_a_tenth_too_large_fails(tmp_path, graph, convert):
    scaled = model(graph, **CONSTANTS | {"u": KERNELS["u"] * 1.1})
    result = checked(tmp_path, model(graph, **CONSTANTS), scaled, convert)
    assert blamed(result) == "first"
    (factor,) = re.findall(r"times ([\d.]+)", causes(result))
    assert float(factor) == pytest.approx(1.1, abs=0.005)


def test_among_many_kernels_of_one_shape_an_unchanged_and_a_rounded_one_are_found():
    kernels = {f"w{at}": normal(64, 64, seed=at) for at in range(40)}
    source = SourceConstants(kernels, [])
    assert [each.name for each in source.likeliest(kernels["w31"].T)] == ["w31"]
    assert source.likeliest(kernels["w7"].astype(np.float16))[0].name == "w7"


def test_the_sources_constants_are_let_go_of_without_the_garbage_collector():
    source = SourceConstants({"w": (kernel := normal(64, 64))}, [])
    assert source.likeliest(kernel)
    watched = weakref.ref(source)
    del source
    assert watched() is None
