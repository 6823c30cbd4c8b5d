"""The device's runner loads an .ort file as it is."""

import onnx
import pytest

import paritop
from configured import check
from converting import KERNELS, TWO_LAYERS, int8, model, to_ort
from targets.adb.conftest import adbd, device, lab, shared_builds  # noqa: F401

pytestmark = pytest.mark.device


def test_float_and_quantized_files_pass_there_and_a_wrong_one_fails(device, tmp_path):  # noqa: F811
    onnx.save(model(TWO_LAYERS, **KERNELS), tmp_path / "net.onnx")
    onnx.save(model(TWO_LAYERS, **KERNELS | {"v": KERNELS["v"] * 1.1}), tmp_path / "net_wrong.onnx")
    int8(model(TWO_LAYERS, **KERNELS), tmp_path / "net_int8.onnx")
    to_ort(tmp_path, "Fixed")
    (tmp_path / "net_wrong.onnx").unlink()  # It would be the source of its own .ort file.
    results = check(tmp_path, settings=paritop.Settings(only=["*.ort"])).results
    there = {each.converted: each.verdict for each in results if each.target == device.serial}
    assert there == {"net.ort": "pass", "net_int8.ort": "pass", "net_wrong.ort": "fail"}
