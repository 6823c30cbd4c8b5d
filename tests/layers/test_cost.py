"""What rounding costs is measured on inputs that fit the calibration, its inner ranges included."""

import numpy as np
import onnxruntime

from configured import noise
from converting import assert_cleared, checked, int8, model, normal

EDGES = """(float[1,1,32,32] x) => (float[1,8,28,28] y) {
    [edges] e = Conv(x, differences) [mix] y = Conv(e, w) }"""


def smooth_pictures(count):
    """Slow waves from -1 to 1, in which neighbouring pixels differ little."""
    random, (rows, columns) = np.random.default_rng(0), np.mgrid[:32, :32]
    waves = random.uniform([-0.25, -0.25, 0], [0.25, 0.25, 6], (count, 3))
    return np.float32([np.sin(a * rows + b * columns + c)[None, None] for a, b, c in waves])


def test_noise_that_overflows_the_inner_ranges_does_not_set_the_cost(tmp_path):
    kernels = normal(8, 1, 3, 3)
    source = model(EDGES, differences=kernels - kernels.mean(axis=(2, 3), keepdims=True), w=normal(8, 8, 3, 3))
    result = checked(tmp_path, source, convert=int8, samples=smooth_pictures(32))
    exact, rounded = (
        onnxruntime.InferenceSession(tmp_path / name).run(None, {"x": noise(1, 1, 32, 32)})[0]
        for name in ("net.onnx", "out.onnx")
    )
    assert 20 * np.log10(np.linalg.norm(exact) / np.linalg.norm(exact - rounded)) < 12
    assert_cleared(result)
    assert result.outputs[0].metrics.snr_db > 18
    assert "calibrated activation ranges" in result.inputs[0].values
