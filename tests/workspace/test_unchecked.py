"""One pair that passes never makes a folder green in which something else went unchecked."""

import importlib.util
import socket
import zipfile
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

from configured import HOST_ONLY, check, noise, verdicts
from paritop import Report, Result, UsageError, Verdict, compare
from paritop.results import Reason
from paritop.targets.adb.connection import server
from paritop_tui.reports import junit
from tiny import unary, write


@pytest.fixture
def folder(tmp_path):
    unary(tmp_path / "models/good.onnx"), unary(tmp_path / "models/good_opt.onnx")
    return tmp_path / "models"


def dense(path, weights):
    write(path, "(float[1,8] x) => (float[1,8] y) { f = Cast<to=1>(w) y = MatMul(x, f) }", w=weights)


def unproven(report):
    """The subjects of its gaps. Each is an error in JUnit too."""
    errors = list(ElementTree.fromstring(junit.render(report, {})).iter("error"))
    assert (report.exit_status, len(errors)) == (3 * bool(report.gaps), len(report.gaps))
    return [gap.subject for gap in report.gaps]


@pytest.mark.parametrize("name", ["good.pte", "alone.pte", "alone.pt2", "alone.h5", "alone.pb", "alone.keras"])
def test_a_missing_runtime_unless_the_model_is_left_out(folder, monkeypatch, name):
    real, missing = importlib.util.find_spec, ("torch", "executorch", "tensorflow")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name in missing else real(name))
    with zipfile.ZipFile(folder / name, "w") as file:
        file.writestr("archive/archive_format", "pt2")
    if not name.endswith(("pt2", "keras")):
        (folder / name).write_bytes(b"\0\0\0\0ET12")
    report = check(folder, settings=HOST_ONLY)
    assert verdicts(report) == {"good_opt.onnx": "pass", name: "skipped"} and unproven(report) == [name]
    for text in (f"ignore = ['{name}']", f"exclude = [{{ converted = '{name}' }}]"):
        assert not unproven(check(folder, text, HOST_ONLY))


def test_an_unapproved_source_with_another_name(folder):
    with zipfile.ZipFile(folder / "best.pt2", "w") as file:
        file.writestr("archive/archive_format", "pt2")
    assert check(folder, settings=HOST_ONLY).exit_status == 3


def test_formats_that_paritop_does_not_run(folder):
    (folder / "good.mlpackage").mkdir()
    for name in ("good.mnn", "good_fp16.plan", "terraform.plan", "other.ENGINE"):
        (folder / name).write_text("weights")
    assert unproven(check(folder)) == ["good.mlpackage", "good.mnn", "good_fp16.plan", "other.ENGINE"]
    assert not unproven(check(folder, "ignore = ['good.mnn', '*.mlpackage/', '*.plan', 'other.*']"))
    with pytest.raises(UsageError, match="an MNN model, which paritop does not run"):
        compare(folder / "good.onnx", folder / "good.mnn")


def test_a_link_to_other_models(folder):
    unary(folder.parent / "run/net.onnx"), (folder.parent / "photos").mkdir()
    for name, target in (("latest", "../run"), ("photos", "../photos"), ("self", ".")):
        (folder / name).symlink_to(target)
    assert unproven(check(folder)) == ["latest"]
    assert not unproven(check(folder, "pair = [{ source = 'good.onnx', converted = 'latest/net.onnx' }]"))


def test_a_conversion_whose_name_says_nothing(folder):
    dense(folder / "trained.onnx", noise(8, 8))
    assert not unproven(check(folder))
    dense(folder / "mobile.onnx", noise(8, 8).T)
    assert unproven(check(folder)) == ["mobile.onnx", "trained.onnx"]
    (folder / "trained.onnx").unlink(), dense(folder / "mobile.onnx", np.float16(noise(8, 8)))
    assert unproven(check(folder)) == ["mobile.onnx"]


@pytest.mark.parametrize("converted", ["", "converted = 'net.onnx'"])
def test_a_declared_source_that_nothing_is_compared_with(folder, converted):
    dense(folder / "net.onnx", noise(8, 8))
    assert check(folder, f"[[pair]]\nsource = 'net.onnx'\n{converted}").exit_status == 3


def test_a_target_that_lacks_its_provider_is_a_gap_unless_it_is_left_out(folder):
    text = "target = [{ name = 'gpu', providers = ['cuda'] }]\n"
    assert unproven(check(folder, text)) == ["good_opt.onnx"]
    assert not unproven(check(folder, text, replace(HOST_ONLY, targets=("host",))))
    assert not unproven(check(folder, text + "exclude = [{ target = 'gpu' }]"))
    assert not unproven(check(folder, text := "target = [{ name = 'lite', runtime = 'litert' }]"))
    assert unproven(check(folder, text, replace(HOST_ONLY, accelerators=("nnapi",)))) == ["nnapi"]


def test_an_adb_server_that_gives_no_list_in_time_is_a_gap(folder, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("ANDROID_ADB_SERVER_PORT", str(silent.getsockname()[1]))
        monkeypatch.setattr(server, "ANSWER_SECONDS", 0.05)
        report = check(folder, settings=replace(HOST_ONLY, devices=None))
    assert (unproven(report), report.exit_status) == (["adb"], 3)


@pytest.mark.parametrize(
    ("host", "phone", "phone_gpu", "asked", "status"),
    [
        ("pass", "skipped", "skipped", (), 0),
        ("pass", "skipped", "skipped", ("phone",), 3),
        ("pass", "skipped", "excluded", ("phone",), 3),
        ("pass", "skipped", "pass", ("phone",), 0),
        ("pass", "excluded", "skipped", ("phone",), 0),
        ("excluded", "skipped", "skipped", (), 3),
        ("excluded", "excluded", "excluded", (), 0),
        ("reference_target", "skipped", "skipped", (), 3),
        ("switched_off", "excluded", "excluded", (), 3),
    ],
)
def test_a_device_that_runs_only_some_pairs(host, phone, phone_gpu, asked, status):
    def result(converted, target, word):
        reason = None if word in ("pass", "skipped") else Reason(word)
        place = {"device": target.partition("/")[0], "target": target}
        verdict = Verdict("skipped" if reason else word)
        return Result(source="a", converted=converted, verdict=verdict, reason=reason, message="", **place)

    cells = zip(("host", "phone", "phone/gpu"), (host, phone, phone_gpu), strict=True)
    results = (result("good", "phone", "pass"), *(result("other", *cell) for cell in cells))
    assert Report(results=results, required_devices=asked).exit_status == status
