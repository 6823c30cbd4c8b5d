"""A short pass on Windows' own Python and wheels, under Wine."""

import json
import shutil

import pytest

from configured import PAIR, twins
from hosts.wine import Windows, finish, obtain_python
from tiny import BAD, ENDLESS, digits_folder, unary, write

PARITOP = "-m", "paritop_tui"
CONVERTER = """
import shutil, subprocess, sys
print("\\N{ROCKET} converting")
open("prefix.txt", "w").write(sys.prefix)
orphan = "import subprocess, sys; subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(600)'])"
subprocess.run([sys.executable, "-c", orphan])
shutil.copy(*sys.argv[1:])
"""
INTERRUPTIBLE = """
import os, signal, sys, threading, time
from paritop_tui.cli import main
def press_ctrl_c():  # Wine has no console to send it.
    while not os.path.exists(".stop"):
        time.sleep(0.05)
    signal.raise_signal(signal.SIGINT)
threading.Thread(target=press_ctrl_c, daemon=True).start()
sys.exit(main())
"""
DEAF = """
import asyncio.proactor_events, sys
from paritop.core import waiting
from paritop_tui.cli import main
waiting.TICK_SECONDS = 0.02
asyncio.proactor_events.BaseProactorEventLoop._write_to_self = lambda loop: None
sys.exit(main())
"""


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    with Windows(obtain_python(), tmp_path_factory.mktemp("wine")).booted() as booted:
        yield booted


@pytest.fixture
def windows(wine, private_world, monkeypatch):
    monkeypatch.setenv("PARITOP_HOME", str(private_world / "Zoë 田中"))
    yield wine
    assert wine.pythons_left() == []


@pytest.fixture(scope="module")
def venv(wine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PARITOP_HOME", str(folder))
        assert wine.run("-m", "venv", "--without-pip", "--system-site-packages", folder).returncode == 0
    return folder


def check(windows, folder, **options):
    run = windows.run(*PARITOP, "check", folder, "--no-devices", "--allow-commands", "--json", **options)
    assert run.stderr == ""
    return run.returncode, json.loads(run.stdout)["results"]


def next_result(process):
    events = map(json.loads, process.stdout)
    return next(event for event in events if event["event"] == "result")


def test_a_faithful_pair_passes_and_a_faulty_one_has_its_layer_named(windows, tmp_path):
    folder = digits_folder(tmp_path / "modèles 田")
    assert check(windows, folder)[0] == 0
    shutil.copy(BAD, folder / "net_田.tflite")
    run = windows.run(*PARITOP, "check", folder, "--no-devices")
    assert (run.returncode, run.stderr) == (1, "")
    assert "net_田.tflite" in run.stdout and "at fault" in run.stdout and "evidence" in run.stdout


@pytest.mark.parametrize("way", ["active", "convert_env", "convert_venv"])
def test_a_converter_runs_in_the_python_that_was_meant(windows, venv, tmp_path, way):
    unary(tmp_path / "net.onnx")
    (tmp_path / "convert.py").write_text(CONVERTER)
    shutil.copytree(venv, tmp_path / "env")
    key = {
        "active": "",
        "convert_env": "convert_env.Path = 'env\\Scripts;$PATH'",
        "convert_venv": "convert_venv = 'env'",
    }
    (tmp_path / "paritop.toml").write_text(f"{PAIR}convert = 'python convert.py {{source}} {{converted}}'\n{key[way]}")
    status, (result,) = check(windows, tmp_path, first_on_path=tmp_path / "env/Scripts" if way == "active" else None)
    assert status == 0, result
    assert (tmp_path / "prefix.txt").read_text().endswith("\\env")


def test_a_function_and_a_target_run_in_an_environment_of_the_watched_folder(windows, venv, tmp_path):
    unary(tmp_path / "out.onnx")
    shutil.copytree(venv, tmp_path / "env")
    (tmp_path / "reference.py").write_text(
        "import sys, numpy\nassert sys.prefix.endswith('env')\ndef forward(x):\n"
        "    print('\\N{ROCKET}')\n    return numpy.tanh(x)"
    )
    (tmp_path / "paritop.toml").write_text(
        "python = 'env\\Scripts\\python'\ntarget = [{ name = 'own', python = 'env' }]\n"
        + PAIR.replace("net.onnx", "reference.py:forward")
    )
    assert [result["verdict"] for result in check(windows, tmp_path)[1]] == ["pass", "pass"]


def test_a_live_run_sees_a_save_and_ends_cleanly(windows, tmp_path):
    digits_folder(tmp_path)
    with windows.start("-c", INTERRUPTIBLE, "watch", "--jsonl", "--no-devices", cwd=tmp_path) as process:
        assert next_result(process)["verdict"] == "pass"
        shutil.copy(BAD, tmp_path / "net.tflite")
        while next_result(process)["verdict"] != "fail":
            continue
        (tmp_path / ".stop").touch()
        run = finish(process)
    assert (run.returncode, run.stderr) == (130, "")


def test_a_worker_that_hangs_ends_with_paritop(windows, tmp_path):
    twins(tmp_path)
    write(tmp_path / "out.onnx", ENDLESS)
    (tmp_path / "paritop.toml").write_text(PAIR)
    with windows.start(*PARITOP, "watch", tmp_path, "--jsonl", "--no-devices") as process:
        assert any(event.get("stage") == "loading" for event in map(json.loads, process.stdout))


def test_a_check_ends_though_every_wake_up_from_a_thread_is_lost(windows, tmp_path):
    """Wine loses a few by itself."""
    shutil.copy(BAD, digits_folder(tmp_path) / "net.tflite")
    run = windows.run("-c", DEAF, "check", tmp_path, "--no-devices")
    assert (run.returncode, run.stderr) == (1, "") and "at fault" in run.stdout


def test_a_reader_that_leaves_is_no_error(windows, tmp_path):
    with windows.start(*PARITOP, "check", digits_folder(tmp_path), "--no-devices") as process:
        process.stdout.close()
        run = finish(process)
    assert (run.returncode, run.stderr) == (141, "")


def test_the_doctor_finds_the_runtimes_and_misses_tensorflow(windows):
    run = windows.run(*PARITOP, "doctor", "--json", "--no-devices")
    found = {each["name"]: each for each in json.loads(run.stdout)["checkups"]}
    assert [found[name]["health"] for name in ("ONNX Runtime", "LiteRT", "TensorFlow")] == ["ok", "ok", "problem"]
    assert "python.exe -m pip install 'tensorflow>=" in found["TensorFlow"]["command"]
