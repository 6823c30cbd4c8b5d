"""Installing on each platform, doing without a runtime, a target in the user's environment, and `paritop doctor`."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

import pytest

from configured import HOST_ONLY, check, expect
from tiny import BAD, digits_folder

ROOT = Path(__file__).parents[2]
SITE = Path(sysconfig.get_path("purelib"))
RUNTIMES = {"onnxruntime", "ai-edge-litert", "tensorflow"}
PLATFORMS = ["x86_64-pc-windows-msvc", "aarch64-apple-darwin", "x86_64-apple-darwin", "aarch64-manylinux_2_28"]
ON_INTEL_MACS = {"3.11": RUNTIMES - {"ai-edge-litert"}, "3.13": {"onnxruntime"}, "3.14": set()}
ON_INTEL_MACS["3.12"] = ON_INTEL_MACS["3.11"]


def resolve(platform, python, *flags):
    """Only wheels count, except that adbutils is plain Python and llama.cpp is always compiled."""
    wheels = ["--only-binary", ":all:", "--no-binary", "adbutils,llama-cpp-python", "--no-header", "--no-annotate"]
    command = [sys.executable, "-m", "uv", "pip", "compile", ROOT / "pyproject.toml", *wheels, *flags]
    variables = os.environ | {"MACOSX_DEPLOYMENT_TARGET": "14.0" if flags or python == "3.14" else "13.0"}
    place = ["--no-python-downloads", "--python-platform", platform, "--python-version", python]
    done = subprocess.run([*command, *place], capture_output=True, text=True, env=variables)
    assert done.returncode == 0, done.stderr
    return {line.partition("==")[0] for line in done.stdout.splitlines()}


def claimed_pythons():
    classifiers = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["classifiers"]
    return [each.rpartition(" ")[2] for each in classifiers if each.startswith("Programming Language :: Python :: 3.")]


@pytest.mark.parametrize("python", claimed_pythons())
@pytest.mark.parametrize("platform", PLATFORMS)
def test_it_resolves_with_every_runtime_that_has_a_wheel(platform, python):
    expected = ON_INTEL_MACS[python] if platform == "x86_64-apple-darwin" else RUNTIMES
    assert resolve(platform, python) & RUNTIMES == expected


@pytest.mark.parametrize("platform", [*PLATFORMS[:3], "aarch64-manylinux_2_35"])
def test_the_extras_resolve(platform):
    found = resolve(platform, "3.12", "--extra", "all")
    assert "ncnn" in found and ("torch" in found) == (platform != "x86_64-apple-darwin")


def environment(folder, wanted):
    """A virtual environment with those of this one's packages whose names `wanted` accepts."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    for entry in SITE.iterdir():
        if wanted(entry.name):
            (site / entry.name).symlink_to(entry)
    return site


def paritop(folder, *arguments):
    command = [folder / "bin/python", "-m", "paritop_tui", *arguments, "--no-devices", "--json"]
    run = subprocess.run(command, capture_output=True, text=True)
    return run, json.loads(run.stdout)


def checkups(folder):
    run, report = paritop(folder, "doctor")
    return run.returncode, {each["name"]: each for each in report["checkups"]}


def test_without_litert_tensorflow_runs_tflite_files_and_their_layers(tmp_path):
    environment(tmp_path / "env", lambda name: not name.startswith(("ai_edge_litert", "torch", "executorch", "openv")))
    shutil.copy(BAD, digits_folder(tmp_path / "models") / "net_bad.tflite")
    good, bad = paritop(tmp_path / "env", "check", tmp_path / "models")[1]["results"]
    assert (good["verdict"], good["runtime"], bad["verdict"]) == ("pass", "tensorflow", "fail")
    assert "LiteRT is not installed" in " ".join(good["notes"]) and bad["first_divergence"]
    status, found = checkups(tmp_path / "env")
    assert (status, found["LiteRT"]["health"], found["PyTorch"]["health"]) == (0, "absent", "absent")
    assert "so TensorFlow runs its models" in found["LiteRT"]["detail"]
    assert found["PyTorch"]["command"].endswith("-m pip install 'torch>=2.9'")
    assert found["transformers"]["command"].endswith(
        "-m pip install 'transformers>=5' 'torch>=2.9' 'torchvision>=0.24'"
    )


def test_the_command_for_transformers_alone_installs_torchvision_too(tmp_path):
    absent = ("transformers", "ai_edge_litert", "tensorflow", "executorch", "openvino", "ncnn")
    environment(tmp_path / "env", lambda name: not name.startswith(absent))
    command = checkups(tmp_path / "env")[1]["transformers"]["command"]
    assert command.endswith("-m pip install 'transformers>=5' 'torchvision>=0.24'")


def test_a_missing_a_broken_and_an_overwritten_runtime_are_named_with_their_commands(tmp_path):
    absent = ("ai_edge_litert", "tensorflow", "torch", "executorch", "openvino", "ncnn")
    site = environment(tmp_path / "env", lambda name: not name.startswith(absent))
    (site / "ncnn.py").write_text("raise ImportError('libgomp.so.1: cannot open shared object file')")
    (core,) = site.glob("onnxruntime/capi/onnxruntime_pybind11_state*")
    (record := site / "onnxruntime_gpu-1.30.0.dist-info").mkdir()
    (record / "METADATA").write_text("Name: onnxruntime-gpu\nVersion: 1.30.0\n")
    (record / "RECORD").write_text(f"{core.relative_to(site)},,{core.stat().st_size}\n")
    run, report = paritop(tmp_path / "env", "check", digits_folder(tmp_path / "models"))
    assert (run.returncode, run.stderr) == (3, "") and "LiteRT is not installed. Run `paritop doctor`" in str(report)

    (record / "RECORD").write_text(f"{core.relative_to(site)},,1\n")
    mend = "-m pip install --force-reinstall --no-deps onnxruntime-gpu==1.30.0"
    assert mend in paritop(tmp_path / "env", "check", tmp_path / "models")[0].stderr
    status, found = checkups(tmp_path / "env")
    assert status == 3 and found["ONNX Runtime"]["command"].endswith(mend)
    assert "libgomp" in found["ncnn"]["detail"] and "--no-deps 'ncnn>=" in found["ncnn"]["command"]
    assert found["LiteRT"]["health"] == "problem" and "ai-edge-litert" in found["LiteRT"]["command"]


def test_the_doctor_names_a_home_that_cannot_be_written_and_an_adb_that_is_not_there(tmp_path, monkeypatch):
    environment(tmp_path / "env", lambda name: not name.startswith(("tensorflow", "torch", "executorch", "openvino")))
    (tmp_path / "file").touch()
    monkeypatch.setenv("PARITOP_HOME", str(tmp_path / "file"))
    run = subprocess.run([tmp_path / "env/bin/python", "-m", "paritop_tui", "doctor"], capture_output=True, text=True)
    assert run.returncode == 3 and "✗ cache" in run.stdout and "run: export PARITOP_HOME=" in run.stdout
    assert "✗ adb" in run.stdout and "✓ compiler" in run.stdout and "No adb server" in run.stdout


def test_a_target_runs_in_an_environment_that_has_only_its_runtime(tmp_path):
    site = environment(tmp_path / "own", lambda name: name.startswith(("numpy", "onnxruntime")))
    (site / "sitecustomize.py").write_text("import onnxruntime\nonnxruntime.__version__ = '1.99'")
    shutil.copy(digits_folder(tmp_path) / "net.onnx", tmp_path / "net_copy.onnx")
    text = 'target = [{ name = "own", python = "own", providers = ["cpu"] }, { name = "any", python = "own" }]'
    results = {(each.converted, each.target): each for each in check(tmp_path, text).results}
    expect(ran := results["net_copy.onnx", "own"], "pass")
    assert ran.runtime_version == "1.99" and "CPUExecutionProvider took" in " ".join(ran.notes)
    expect(results["net.tflite", "own"], "skipped")
    expect(results["net.tflite", "any"], "error", "LiteRT cannot start in", "ai_edge_litert")
    expect(check(tmp_path, text, HOST_ONLY).results[-1], "error", "asks to run models in own")
