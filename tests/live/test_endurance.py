"""Awkward folders, lost workers, and what is let go."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

import paritop
from paritop import Engine, Pair, Settings
from paritop.events import Finished, Pending
from paritop.workspace import scan
from tiny import BAD, DIGITS, GOOD, Listener, digits_folder, unary, workers

PARITOP = [sys.executable, "-m", "paritop_tui"]
LIKE_A_USER = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)


def test_awkward_names_and_loops(tmp_path):
    names = ["a b", "[red]x", 'it\'s "so"', "模型", "-rf", "$(x)", os.fsdecode(b"caf\xe9")]
    for name in names:
        (tmp_path / name).mkdir()
        shutil.copy(DIGITS, tmp_path / name / f"{name}.ONNX")
        shutil.copy(GOOD, tmp_path / name / f"{name}.TFLite")
        (tmp_path / name / "up").symlink_to(tmp_path)
    (tmp_path / "loop.onnx").symlink_to("loop.onnx")
    verdicts = {result.converted: result.verdict for result in paritop.check(tmp_path, Settings(samples=2)).results}
    assert verdicts == {f"{name}/{name}.TFLite": "pass" for name in names} | {"loop.onnx": "error"}


def test_unreadable_and_read_only_folders(tmp_path):
    digits_folder(tmp_path)
    digits_folder(tmp_path / "locked").chmod(0)
    shutil.copy(GOOD, tmp_path / "net_secret.tflite").chmod(0)
    tmp_path.chmod(0o555)
    run = subprocess.run([*LIKE_A_USER, *PARITOP, "check", tmp_path, "--json"], capture_output=True, text=True)
    for path in (tmp_path, tmp_path / "locked"):
        path.chmod(0o755)
    locked, good, secret = json.loads(run.stdout)["results"]
    assert good["verdict"] == "pass" and "could not be read: Permission denied" in secret["message"]
    assert run.returncode == 3 and "the folder locked cannot be read" in locked["message"]


def test_a_folder_that_becomes_readable_is_followed(tmp_path):
    digits_folder(tmp_path)
    (tmp_path / "out").mkdir(0)
    with subprocess.Popen([*LIKE_A_USER, *PARITOP, "watch", tmp_path, "--jsonl"], stdout=subprocess.PIPE) as process:
        events = map(json.loads, process.stdout)
        try:
            assert next(event for event in events if event.get("verdict") == "error")["converted"] == "out"
            (tmp_path / "out").chmod(0o755)
            next(event for event in events if event["event"] == "planned" and len(event["pairs"]) == 1)
            shutil.copy(BAD, tmp_path / "out/net_b.tflite")
            assert next(event for event in events if event.get("verdict") == "fail")["converted"] == "out/net_b.tflite"
        finally:
            process.terminate()


def test_past_the_inotify_limit_it_polls_and_says_so(tmp_path):
    for number in range(9):
        (digits_folder(tmp_path) / f"empty{number}").mkdir()
    limited = [
        "unshare",
        "--map-root-user",
        "sh",
        "-c",
        'echo 3 > /proc/sys/user/max_inotify_watches && exec "$@"',
        "sh",
    ]
    if subprocess.run([*limited, "true"], capture_output=True).returncode:
        pytest.skip("the limit cannot be lowered in a user namespace here")
    with subprocess.Popen([*limited, *PARITOP, "watch", tmp_path, "--jsonl"], stdout=subprocess.PIPE) as process:
        try:
            warnings = []
            for event in map(json.loads, process.stdout):
                warnings += [event["text"]] if event.get("warning") else []
                if event.get("verdict") == "pass":
                    shutil.copy(BAD, tmp_path / "net.tflite")
                elif event.get("verdict") == "fail":
                    break
        finally:
            process.terminate()
    assert event["verdict"] == "fail" and "polled once a second" in warnings[0]


def test_a_data_set_is_listed_once_and_tools_folders_never(tmp_path, monkeypatch):
    for name in ("images", ".git", "env", "env/lib"):
        digits_folder(tmp_path / name)
    (tmp_path / "env/pyvenv.cfg").touch()
    listed, known, scandir = [], {}, os.scandir
    monkeypatch.setattr(scan, "CLOCK_SECONDS", -1)
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path.name) or scandir(path))
    first = scan.find_models(tmp_path, lambda _: False, known)
    assert sorted(first.models) == ["images/net.onnx", "images/net.tflite"]
    assert scan.find_models(tmp_path, lambda _: False, known) == first
    assert sorted(listed) == sorted([tmp_path.name, "env", "images"])
    (tmp_path / "images/net.onnx").rename(tmp_path / "images/other.onnx")
    os.utime(tmp_path / "images", (1, 1))
    assert "images/other.onnx" in scan.find_models(tmp_path, lambda _: False, known).models


async def test_a_check_whose_worker_was_killed_runs_again_by_itself(tmp_path):
    async with Engine(digits_folder(tmp_path), Settings(samples=200)) as engine:
        listener = Listener(engine)
        await listener.until(Pending, lambda event: event.done)
        for worker in workers():
            worker.kill()
        assert "was killed" in (await listener.until(Finished)).result.message
        assert (await listener.until(Finished)).result.passed


async def test_a_stopped_idle_worker_is_not_waited_for(tmp_path):
    async with Engine(digits_folder(tmp_path), Settings(timeout=600)) as engine:
        listener = Listener(engine)
        await listener.round()
        for worker in workers():
            worker.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, worker.pid, os.WSTOPPED | os.WNOWAIT)
        engine.rerun()
        assert [result.verdict for result in await listener.round()] == ["pass"]


async def test_idle_workers_are_let_go(tmp_path, monkeypatch):
    async with Engine(digits_folder(tmp_path)) as engine:
        listener = Listener(engine)
        await listener.round()
        warm = workers()
        monkeypatch.setattr("paritop.runners.pool.IDLE_SECONDS", 0.3)
        engine.rerun()
        await listener.round()
        _, alive = await asyncio.to_thread(psutil.wait_procs, warm, 30)
        assert warm and len(alive) < len(warm)
        engine.rerun()
        assert [result.verdict for result in await listener.round()] == ["pass"]


async def test_the_preferred_pair_runs_first_and_one_save_runs_one_check(tmp_path):
    for number in range(30):
        for name in ("net", "net_opt"):
            unary(tmp_path / f"{number:02}/{name}.onnx")
    async with Engine(tmp_path) as engine:
        engine.prefer(Pair("25/net.onnx", "25/net_opt.onnx"))
        listener = Listener(engine)
        assert (await listener.until(Pending, lambda event: event.stage == "loading")).cell.pair.source == "25/net.onnx"
        assert len(await listener.round()) == 30
        unary(tmp_path / "07/net_opt.onnx", "Sin")
        assert [result.converted for result in await listener.round()] == ["07/net_opt.onnx"]
