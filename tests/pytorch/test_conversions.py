"""One network, exported for real to ONNX, ExecuTorch and ncnn, once faithfully and once with a fault."""

import json
import shutil
import subprocess
import venv
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from configured import HOST_ONLY, check, expect, only
from paritop_tui.reports.terminal import report_lines
from pytorch.support import export, location_of


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    return export("segmenters", tmp_path_factory.mktemp("segmenters"))


@pytest.fixture(scope="module")
def report(exports, warm_workers, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PARITOP_HOME", str(tmp_path_factory.mktemp("home")))
        return check(exports, settings=HOST_ONLY)


def result_for(report, converted):
    (result,) = [each for each in report.results if each.converted == converted]
    return result


def test_every_conversion_pairs_with_the_pt2_and_by_products_are_passed_over(exports, report):
    assert list(exports.glob("*/*.pnnx.param")) and list(exports.glob("*/*.pnnx.onnx"))
    assert len(report.results) == 9 and {each.source for each in report.results} == {"net.pt2"}
    assert not report.unpaired


@pytest.mark.parametrize("name", ["net.onnx", "net.pte", "net_xnnpack.pte", "net.ncnn.param", "net_fp16.ncnn.param"])
def test_a_faithful_conversion_passes(report, name):
    result = result_for(report, f"right/{name}")
    expect(result, "pass")
    assert not result.starred and not result.first_divergence
    assert result.precision == ("fp16" if "fp16" in name else "fp32")


@pytest.mark.parametrize("name", ["net.onnx", "net.pte", "net.ncnn.param"])
def test_a_fault_is_placed_on_the_users_line(report, name):
    result = result_for(report, f"wrong/{name}")
    found = result.first_divergence
    assert (result.verdict, [each.kind for each in result.findings]) == ("fail", ["resize"])
    assert (found.module, found.module_type, found.code) == ("decoder.up", "Upsample", "x = self.up(x)")
    assert found.location == location_of("x = self.up(x)")
    assert {"stem", "decoder.up"} <= {layer.module for layer in result.layers}


def test_check_prints_the_line(report):
    text = "\n".join(line.plain for line in report_lines(report))
    assert f"decoder.up (Upsample), {location_of('x = self.up(x)')}" in text and "x = self.up(x)" in text


def test_a_delegated_stretch_is_named_and_no_module_is_guessed(report):
    result = result_for(report, "wrong/net_xnnpack.pte")
    expect(result, "fail", "from stem to decoder.head")
    assert (result.first_divergence.delegate, result.first_divergence.location) == ("XnnpackBackend", None)


def test_fp16_is_an_option_of_an_ncnn_target(exports, tmp_path):
    for name in ("net.pt2", "right/net.ncnn.param", "right/net.ncnn.bin"):
        shutil.copy(exports / name, tmp_path)
    check(tmp_path, 'target = [{ name = "halves", fp16_storage = true }]')
    host, halves = check(tmp_path).results  # The workers still hold the model, from a copy that is gone.
    expect(host, "pass"), expect(halves, "pass")
    assert (host.precision, halves.precision) == ("fp32", "fp16")


def test_a_chain_says_which_hop_brings_the_fault_in(exports, tmp_path):
    from backends.makers import openvino_ir

    shutil.copy(exports / "net.pt2", tmp_path)
    openvino_ir(tmp_path, shutil.copy(exports / "wrong/net.onnx", tmp_path))
    later, first = check(tmp_path).results
    assert (first.cell.pair, later.cell.pair) == (("net.pt2", "net.onnx"), ("net.onnx", "net.xml"))
    assert (first.verdict, later.verdict) == ("fail", "pass")
    assert all("between net.pt2 and net.onnx" in each.chain for each in (first, later))


def test_the_users_own_python_needs_no_paritop(exports, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    (site,) = (tmp_path / "env").glob("lib/*/site-packages")
    (site / "torch.pth").write_text(str(Path(find_spec("torch").origin).parents[1]))
    assert subprocess.run([tmp_path / "env/bin/python", "-c", "import paritop"], capture_output=True).returncode
    for name in ("net.pt2", "wrong/net.onnx"):
        shutil.copy(exports / name, tmp_path)
    assert only(tmp_path, 'python = "env/bin/python"').first_divergence.module == "decoder.up"
    (site / "torch.pth").unlink()
    venv.create(tmp_path / "bare", symlinks=True)
    expect(only(tmp_path, 'python = "bare/bin/python"'), "error", "needs torch and NumPy", "`python`")
    expect(only(tmp_path, 'python = "absent/python"'), "error", "cannot be started")


def test_a_file_of_a_later_torch_names_both_versions(exports, tmp_path):
    shutil.copy(exports / "right/net.onnx", tmp_path)
    with zipfile.ZipFile(exports / "net.pt2") as clean, zipfile.ZipFile(tmp_path / "net.pt2", "w") as changed:
        for name in clean.namelist():
            content = clean.read(name)
            if name.endswith("models/model.json"):
                later = {"torch_version": "9.0.0", "schema_version": {"major": 99, "minor": 0}}
                content = json.dumps(json.loads(content) | later)
            changed.writestr(name, content)
    expect(only(tmp_path), "error", "torch 9.0.0 wrote it", "Set `python` in paritop.toml")


@pytest.mark.parametrize(("name", "step"), [("net.pte", "cut short"), ("net.ncnn.bin", "cut short")])
def test_a_file_that_is_cut_short_is_an_error(exports, tmp_path, name, step):
    for each in ("net.pt2", f"right/{name}", *["right/net.ncnn.param"] * name.endswith("bin")):
        shutil.copy(exports / each, tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:300])
    expect(only(tmp_path), "error", step)
