"""The branches for macOS and Windows, taken here."""

import asyncio
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from stat import S_ISDIR

import numpy as np
import onnx
import psutil
import pytest

from configured import HOST_ONLY, PAIR, configure, expect, next_result, only, twins
from paritop import Engine
from paritop.core import programs, system
from paritop.core.model import UserPython
from paritop.events import Idle
from paritop.runners.pipe import describe_exit
from paritop.runners.worker_pipe import WorkerPipe
from paritop.targets.adb.connection import adb_program
from paritop.workspace import catalog, stillness
from tiny import BAD, Listener, digits_folder, unary, write

ROOT = Path(__file__).parents[2]


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr(system, "NAME", system.WINDOWS)


@pytest.fixture
def macos(tmp_path_factory, monkeypatch):
    """In child processes too."""
    folder = tmp_path_factory.mktemp("site")
    (folder / "sitecustomize.py").write_text("from paritop.core import system\nsystem.NAME = system.MACOS")
    monkeypatch.setenv("PYTHONPATH", str(folder))
    monkeypatch.setattr(system, "NAME", system.MACOS)


def program(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o755)
    return str(path)


def test_only_one_file_asks_which_system_this_is():
    sources = [file for package in ("engine", "tui") for file in (ROOT / package).rglob("*.py")]
    asking = [file.name for file in sources if re.search(r"sys\.platform|os\.name\b", file.read_text("utf-8"))]
    assert asking == ["system.py"]


def test_on_macos_a_check_converts_and_names_a_layer(macos, tmp_path):
    digits_folder(tmp_path).joinpath("net.tflite").unlink()
    configure(tmp_path, f"{PAIR.replace('out.onnx', 'net.tflite')}convert = 'cp {BAD} net.tflite'")
    command = [sys.executable, "-m", "paritop_tui", "check", tmp_path, "--no-devices", "--allow-commands"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (1, "") and "at fault" in run.stdout


def test_on_macos_a_child_ends_with_its_parent(macos):
    child = "import sys, signal; from paritop.core import system; system.die_with_parent(int(sys.argv[1]))"
    child += "; print(flush=True); signal.pause()"
    parent = f"import os, subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}, str(os.getpid())])"
    with subprocess.Popen([sys.executable, "-c", parent], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert len(psutil.Process(process.pid).children()) == 1
        process.kill()
        assert process.stdout.read() == b""


async def test_on_macos_many_fresh_files_are_waited_for_together(macos, tmp_path, monkeypatch):
    weights = {f"w{index}": np.float32([index]) for index in range(12)}
    graph = f"(float[1,4] x) => (float[1,4] y) {{ y = Sum(x, {', '.join(weights)}) }}"
    model = onnx.load(write(tmp_path / "net.onnx", graph, **weights))
    onnx.save(model, tmp_path / "out.onnx", save_as_external_data=True, all_tensors_to_one_file=False, size_threshold=0)
    configure(tmp_path, PAIR)
    waited_for = set()

    def spy(path, is_open=catalog.open_for_writing):
        waited_for.update([path.name] if path.name in asked else [])
        asked.add(path.name)
        return is_open(path)

    asked = set()
    monkeypatch.setattr(catalog, "open_for_writing", spy)
    for name in weights:  # As from a computer whose clock is ahead.
        os.utime(tmp_path / name, (time.time() + 3600,) * 2)
    async with Engine(tmp_path, HOST_ONLY, watch=False) as engine:
        (result,) = await Listener(engine).round()
    assert result.passed and len(waited_for & weights.keys()) == 1


def test_only_what_is_fresh_is_waited_for(tmp_path, monkeypatch):
    path = unary(tmp_path / "net.onnx")
    written, clock = path.stat().st_ctime, time.time

    def is_quiet(seconds_later, before=()):
        monkeypatch.setattr(time, "time", lambda: written + seconds_later)
        try:
            return stillness.Stillness(dict(before)).look(path)[1] >= stillness.QUIET_SECONDS
        finally:
            monkeypatch.setattr(time, "time", clock)

    assert [is_quiet(0.01), is_quiet(1), is_quiet(-3600)] == [False, True, False]
    assert not is_quiet(3600, before={path: None})
    os.utime(path, (int(written),) * 2)  # FAT's clock.
    assert [is_quiet(1), is_quiet(4)] == [False, True]


async def test_a_new_file_is_seen_where_it_leaves_the_times_of_its_folder_alone(tmp_path, monkeypatch):
    def as_on_exfat(path, stat=Path.stat, **options):
        status = stat(path, **options)
        if not (S_ISDIR(status.st_mode) and path.is_relative_to(tmp_path)):
            return status
        times = {f"st_{kind}time{unit}": 0 for kind in "amc" for unit in ("", "_ns")}
        return os.stat_result((*status[:7], 0, 0, 0), times)

    monkeypatch.setattr(Path, "stat", as_on_exfat)
    unary(tmp_path / "deep/net.onnx")
    async with Engine(tmp_path, HOST_ONLY) as engine:
        listener = Listener(engine)
        await listener.until(Idle)
        unary(tmp_path / "deep/net_copy.onnx")
        assert (await next_result(listener)).passed


def test_on_windows_a_program_is_found_by_its_suffix_and_never_beside_the_models(windows, tmp_path):
    program(tmp_path / "tool.exe"), program(tmp_path / "bin/tool")
    wanted = program(tmp_path / "bin/tool.cmd")
    assert programs.find_program("tool", tmp_path, {"PATH": "bin"}) == wanted
    assert programs.find_program("bin/tool", tmp_path, {}) == wanted
    with pytest.raises(FileNotFoundError):
        programs.find_program("tool", tmp_path, {"PATH": "elsewhere"})
    programs.require_plain_arguments([wanted, "a b.onnx"])
    with pytest.raises(ValueError, match="batch file"):
        programs.require_plain_arguments([wanted, "a&b.onnx"])


@pytest.mark.parametrize(
    ("name", "marker", "inside"),
    [
        (system.MACOS, "pyvenv.cfg", "bin/python"),
        (system.WINDOWS, "pyvenv.cfg", "Scripts/python.exe"),
        (system.WINDOWS, "conda-meta", "python.exe"),
    ],
)
def test_python_may_name_the_folder_of_an_environment(tmp_path, monkeypatch, name, marker, inside):
    monkeypatch.setattr(system, "NAME", name)
    wanted = program(tmp_path / "env" / inside)
    (tmp_path / "env" / marker).touch()
    assert UserPython("env", str(tmp_path)).program == wanted


def test_on_windows_words_keep_their_backslashes_and_are_quoted_for_powershell(windows):
    assert programs.split_words(r"""a\b "c d\e" 'f\g' h\ #i""") == ["a\\b", "c d\\e", "f\\g", "h\\", "#i"]
    assert (
        programs.command_line("C:\\O'B x\\p.exe", "$a", "b\\c", "\x1b")
        == """& 'C:\\O''B x\\p.exe' '$a' b\\c "`u{1b}\""""
    )
    assert programs.environment_with({"Path": "new"})["PATH"] == "new"
    assert describe_exit(0xC0000005) == "crashed (0xC0000005)"


def test_a_converter_runs_in_its_own_environment_or_not_at_all(tmp_path):
    twins(tmp_path)
    (tmp_path / "out.onnx").unlink()
    text = f"{PAIR}convert = 'tool {{source}} {{converted}}'\nconvert_venv = 'env'"
    expect(only(tmp_path, text), "error", "env, which is no virtual environment")
    Path(program(tmp_path / "env/bin/tool")).write_text('#!/bin/sh\n[ -d "$VIRTUAL_ENV" ] && cp "$1" "$2"')
    (tmp_path / "env/pyvenv.cfg").touch()
    expect(only(tmp_path, text), "pass")
    (tmp_path / "out.onnx").unlink()
    expect(only(tmp_path, text, HOST_ONLY), "error", "` in env with")


def test_android_studios_adb_is_found_on_a_mac(macos, tmp_path, monkeypatch):
    for name in ("ADBUTILS_ADB_PATH", "ANDROID_HOME", "ANDROID_SDK_ROOT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    wanted = program(tmp_path / "Library/Android/sdk/platform-tools/adb")
    assert adb_program.find_adb() == wanted and adb_program.install_command().startswith("brew ")


async def test_closing_a_worker_closes_its_pipes_even_with_a_reply_unread():
    """On Windows what is left to the collector ends a live run with "Event loop is closed"."""
    pipe = await WorkerPipe.spawn([sys.executable, "-c", "import os\nwhile True: os.write(1, bytes(1 << 20))"])
    await pipe.receive(20 << 20)
    closing = asyncio.create_task(pipe.close())
    await asyncio.wait([closing], timeout=0)
    closing.cancel()
    assert pipe._process._transport.is_closing()
    await pipe.close()
