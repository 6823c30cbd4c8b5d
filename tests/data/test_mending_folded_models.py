"""A mixed file holds only constants that are known exactly, and outliers in the data condemn no range."""

import asyncio

import numpy as np

import paritop
from converting import CALIBRATION, KERNELS, ROWS, int8, model, normal, save_pair
from paritop import frontend


def test_a_smoothed_kernel_is_mended_into_a_file_that_passes(tmp_path):
    factors = np.exp(normal(64, spread=0.3))
    graph = ROWS + "{{ {} a = MatMul(s, u) t = Tanh(a) y = MatMul(t, v) }}"
    smoothed = model(graph.format("s = Mul(x, f)"), u=KERNELS["u"] / factors[:, None], v=KERNELS["v"], f=factors)
    save_pair(
        tmp_path, model(graph.format("s = Identity(x)"), **KERNELS), smoothed, int8, op_types_to_quantize=["MatMul"]
    )
    files, mended = (tmp_path / "net.onnx", tmp_path / "out.onnx"), tmp_path / "mended.onnx"
    asyncio.run(frontend.advise(*files, 8, paritop.Settings(), lambda *_: None, mended))
    result = paritop.compare(files[0], mended)
    assert result.passed, result.message


def test_a_range_that_only_outliers_overflow_is_no_fault(tmp_path):
    graph = ROWS + "{ a = MatMul(x, u) y = MatMul(a, v) }"
    quiet = np.where(np.arange(64)[:, None] < 8, 30, 1).astype("f")
    usual = CALIBRATION * (np.arange(64) >= 8)
    save_pair(tmp_path, model(graph, u=KERNELS["u"] * quiet, v=KERNELS["v"]), convert=int8, samples=np.float32(usual))
    np.save(tmp_path / "data.npy", np.float32([*usual, *CALIBRATION[:9]]))
    result = paritop.compare(tmp_path / "net.onnx", tmp_path / "out.onnx", data=tmp_path / "data.npy")
    assert result.samples == 41 and not result.passed and result.first_divergence is None, result.message
