"""ONNX Runtime's STFT is less accurate than a convolution with the exact basis. That is not the conversion's fault."""

import numpy as np
import pytest

from converting import blamed, checked, model

HOP, FRAMES = 160, 6


def spectrograms(size, window_shift=0):
    """The source, and the same power spectrum by convolution."""
    bins, window = size // 2 + 1, np.hanning(size + 1)[:-1]
    ends = f"(float[1,{size + HOP * (FRAMES - 1)}] x) => (float[1,{FRAMES},{bins}] y)"
    power = "square = Mul(parts, parts) y = ReduceSum<keepdims=0>(square, last)"
    by_stft = "signal = Unsqueeze(x, last) [stft] parts = STFT(signal, hop, window, size)"
    by_convolution = f"""signal = Unsqueeze(x, second) c = Conv<strides=[{HOP}]>(signal, basis)
        t = Transpose<perm=[0,2,1]>(c) parts = Reshape(t, shape)"""
    angles = 2 * np.pi * np.outer(np.arange(bins), np.arange(size)) / size
    basis = np.stack([np.cos(angles), -np.sin(angles)], axis=1) * np.roll(window, window_shift)
    constants = {
        "last": [-1],
        "second": [1],
        "hop": HOP,
        "size": size,
        "window": np.float32(window),
        "basis": np.float32(basis.reshape(-1, 1, size)),
        "shape": [1, FRAMES, bins, 2],
    }
    return [model(f"{ends} {{ {body} {power} }}", **constants) for body in (by_stft, by_convolution)]


@pytest.mark.parametrize("size", [400, 512, 1200])
def test_an_exact_transform_is_not_blamed(tmp_path, size):
    result = checked(tmp_path, *spectrograms(size))
    assert (result.verdict, result.first_divergence, result.findings) == ("pass", None, ()), result.message
    if size == 1200:  # Its error grows with the size, unless that is a power of two.
        assert result.outputs[0].metrics.snr_db < 90
        assert any("stft" in note and "In float64 both agree" in note for note in result.notes), result.notes


def test_a_window_that_is_off_by_one_sample_still_fails(tmp_path):
    assert blamed(checked(tmp_path, *spectrograms(400, window_shift=1))) == "stft"
