import shutil

import pytest

from configured import PAIR, check, expect, only, twins, verdicts
from tiny import BAD, ENDLESS, SAMPLES, digits_folder, unary, write


def test_openvino_is_a_second_runtime_and_a_missing_provider_is_skipped(tmp_path):
    twins(tmp_path)
    unary(tmp_path / "net_wrong.onnx", "Sin")
    text = """
        target = [
            { name = "ov", runtime = "openvino" },
            { name = "one", threads = 1 },
            { name = "gpu", providers = ["cuda"] },
            { name = "plain", xnnpack = false },
        ]
    """
    report = check(tmp_path, text + PAIR)
    for name, verdict in (("out.onnx", "pass"), ("net_wrong.onnx", "fail")):
        assert [(each.target, each.verdict) for each in report.results if each.converted == name] == [
            ("host", verdict), ("ov", verdict), ("one", verdict), ("gpu", "skipped"), ("plain", "skipped"),
        ]  # fmt: skip
    assert {each.runtime for each in report.results if each.target == "ov"} == {"openvino"}


def test_the_same_file_on_other_kernels_bit_for_bit(tmp_path):
    shutil.copy(SAMPLES / "digits/saved_model/digits_float32.tflite", tmp_path / "net.tflite")
    text = """
        target = [{ name = "ref", reference_kernels = true }, { name = "again", reference_kernels = true }]
        [[pair]]
        source = "net.tflite"
        converted = "net.tflite"
        reference = "ref"
    """
    assert verdicts(check(tmp_path, text), "target") == {"host": "pass", "ref": "skipped", "again": "pass"}
    host, _, again = check(tmp_path, text + 'tolerance = { rule = "exact" }').results
    expect(host, "fail", "byte RMSE")
    expect(again, "pass")
    assert host.outputs[0].metrics.byte_rmse > again.outputs[0].metrics.byte_rmse == 0


def test_a_file_against_itself_alone_proves_nothing(tmp_path):
    twins(tmp_path)
    assert check(tmp_path, PAIR.replace("out.onnx", "net.onnx")).exit_status == 3


def test_exclusions_are_skipped_with_their_reason(tmp_path):
    shutil.copy(SAMPLES / "digits/digits_fp16.onnx", digits_folder(tmp_path) / "net_half.onnx")
    shutil.copy(BAD, tmp_path / "net.tflite")
    text = """
        target = [{ name = "one", threads = 1 }]
        exclude = [
            { target = "host", precision = "FP16", reason = "no FP16 on CPU" },
            { target = "o*", converted = "*.tflite" },
        ]
    """
    report = check(tmp_path, text)
    assert verdicts(report, "converted", "target") == {
        ("net.tflite", "host"): "fail",
        ("net.tflite", "one"): "skipped",
        ("net_half.onnx", "host"): "skipped",
        ("net_half.onnx", "one"): "pass",
    }
    expect(report.results[2], "skipped", "no FP16 on CPU")
    assert check(tmp_path, "[[exclude]]").exit_status == 3


@pytest.mark.parametrize("text", ["timeout = 0.5\n" + PAIR, "timeout = 600\n" + PAIR + "timeout = 0.5"])
def test_an_inference_times_out(tmp_path, text):
    twins(tmp_path)
    write(tmp_path / "out.onnx", ENDLESS)
    expect(only(tmp_path, text), "error", "0.5 s")
