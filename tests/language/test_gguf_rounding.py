"""Whether a tensor is the source's, rounded, in llama.cpp's own types."""

import ctypes
from types import SimpleNamespace

import numpy as np
import pytest

gguf = pytest.importorskip("gguf", reason="needs the gguf extra")
pytest.importorskip("llama_cpp", reason="needs the gguf extra")

from paritop.backends.llama_cpp import ggml  # noqa: E402
from paritop.backends.llama_cpp.rounding import GgufRows, RowComparison  # noqa: E402

RANDOM = np.random.default_rng(0)
WEIGHTS = (0.05 * RANDOM.standard_t(5, (96, 768)) * RANDOM.lognormal(0, 0.3, 768)).astype(np.float32)
WEIGHTS[7], WEIGHTS[8] = 0, WEIGHTS[8] * 1e-5  # As the rows of tokens that were never trained.
IMPORTANCE = RANDOM.lognormal(0, 2, 768).astype(np.float32)
IMPORTANCE[[40, 300]] = 1e5
PLAIN = ["Q8_0", "Q6_K", "Q5_0", "Q4_1", "Q4_K", "IQ4_NL", "MXFP4", "Q3_K", "Q2_K"]
TUNED = ["Q6_K", "Q4_0", "Q4_K", "IQ4_NL", "IQ4_XS", "Q3_K", "IQ3_S", "Q2_K"]


def quantized(kind, importance):
    stored = np.empty(gguf.quant_shape_to_byte_shape(WEIGHTS.shape, kind), np.uint8)
    pointers = (ctypes.c_void_p(None if each is None else each.ctypes.data) for each in (WEIGHTS, stored, importance))
    source, result, matters = pointers
    ggml._LIBRARY.ggml_quantize_chunk(int(kind), source, result, *map(ctypes.c_int64, (0, *WEIGHTS.shape)), matters)
    return stored


def flaw_of(kind, data, wanted=WEIGHTS):
    tensor = SimpleNamespace(name="", tensor_type=kind, shape=np.array(WEIGHTS.shape[::-1]), data=data)
    found = RowComparison(GgufRows(tensor), wanted.__getitem__, len(wanted))
    return found.first_flaw(found.plain_share > 0.75, lambda row, values: None)


def times(place, factor):
    wanted = WEIGHTS.copy()
    wanted[place] /= factor
    return wanted


@pytest.mark.parametrize(("name", "is_tuned"), [*((each, False) for each in PLAIN), *((each, True) for each in TUNED)])
def test_rounding_is_faithful_and_damage_is_not(name, is_tuned):
    kind = gguf.GGMLQuantizationType[name]
    right, (elements, size) = quantized(kind, IMPORTANCE if is_tuned else None), gguf.GGML_QUANT_SIZES[kind]
    np.testing.assert_allclose(ggml.decode(right, kind), gguf.dequantize(right, kind), atol=1e-6)
    assert flaw_of(kind, right) is None
    row, block, swapped = right.copy(), right.copy(), right.copy()
    row[50], block[60, -size:], swapped[[20, 90]] = 0, 0, right[[90, 20]]
    assert flaw_of(kind, row) == (50, None)
    assert flaw_of(kind, block).row == 60
    assert flaw_of(kind, block).columns.start >= 768 - elements
    assert flaw_of(kind, swapped).row == 20
    assert flaw_of(kind, right, times(30, 1.6 if is_tuned else 1.15)).row == 30
    assert flaw_of(kind, right, times(np.s_[30, -elements:], 2.5)).row == 30
    assert flaw_of(kind, right, times(np.s_[:], 1.4))
