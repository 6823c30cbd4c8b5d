"""Stopping paritop changes no verdict. Stopping a worker alone changes none, or gives an `error`."""

import inspect
import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import psutil
import pytest

import paritop
from configured import HOST_ONLY, PAIR, only
from converting import CALIBRATION, KERNELS, TWO_LAYERS, int8, model, save_pair
from paritop.errors import RunnerHungError
from paritop.runners.runner import Runner
from tiny import BAD, digits_folder

STEPS = ["starting", "reading it", "loading", "running", "inspecting"]
STOPS_ITSELF = """
import contextvars, os, signal, sys, time
from paritop.live.event_queue import EventQueue
from paritop.runners.runner import Runner
from paritop.runners.worker_pipe import WorkerPipe
from paritop_tui.cli import main
request, receive, emit, clock = Runner.request, WorkerPipe.receive, EventQueue.emit, time.monotonic
seen, stage, step = set(), [""], contextvars.ContextVar("step")
time.monotonic = lambda: clock() + 3600 * len(seen)  # Each stop lasts an hour.

def noting(queue, event):
    stage[0] = getattr(event, "stage", stage[0])
    emit(queue, event)

async def requesting(runner, message, doing, timeout):
    step.set((stage[0], doing))
    return await request(runner, message, doing, timeout)

async def stop_and_receive(pipe, size):
    if step.get() not in seen:
        seen.add(step.get())
        print(*step.get(), sep="/", file=sys.stderr, flush=True)
        os.killpg(0, signal.SIGSTOP)
    return await receive(pipe, size)

Runner.request, WorkerPipe.receive, EventQueue.emit = requesting, stop_and_receive, noting
sys.exit(main())
"""


@pytest.mark.parametrize("with_workers", [False, True])
def test_a_check_that_is_stopped_at_every_stage_gives_the_same_verdicts(tmp_path, with_workers):
    shutil.copy(BAD, digits_folder(tmp_path) / "net_bad.tflite")
    command = [sys.executable, "-c", STOPS_ITSELF, "check", tmp_path, "--no-devices", "--json"]
    pipes, stops = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}, set()
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as process:
        try:
            while line := process.stderr.readline():
                stops.update(line.strip().split("/"))
                os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
                children = psutil.Process(process.pid).children() if with_workers else []
                for sent in (signal.SIGSTOP, signal.SIGCONT):
                    for pid in (*(each.pid for each in children), process.pid):
                        os.kill(pid, sent)
            results = json.load(process.stdout)["results"]
        finally:
            process.kill()
    assert stops >= {*STEPS, "probing"}
    assert [(each["converted"], each["verdict"]) for each in results] == [
        ("net.tflite", "pass"),
        ("net_bad.tflite", "fail"),
    ]
    assert results[1]["first_divergence"] and results[1]["findings"]


@pytest.mark.parametrize("step", STEPS)
def test_a_worker_that_is_stopped_alone_gives_an_error_that_names_the_step(tmp_path, monkeypatch, step):
    save_pair(tmp_path, model(TWO_LAYERS, **KERNELS), convert=int8)
    request = Runner.request

    async def stopping(runner, message, doing, timeout):
        if doing == step:
            runner._pipe._process.send_signal(signal.SIGSTOP)
        return await request(runner, message, doing, 0.05 if doing == step else timeout)

    monkeypatch.setattr(Runner, "request", stopping)
    (tmp_path / "paritop.toml").write_text(PAIR)
    (result,) = paritop.check(tmp_path, HOST_ONLY).results
    assert result.verdict == "error" and f"no answer in 0.05 s while {step}" in result.message


@pytest.mark.parametrize("case", ["narrow ranges", "on data", "faulty"])
def test_a_hang_at_any_place_changes_no_verdict_or_gives_an_error(tmp_path, monkeypatch, case):
    changed = model(TWO_LAYERS.replace("Tanh", "Sin"), **KERNELS) if case == "faulty" else None
    samples = CALIBRATION / 10 if case == "narrow ranges" else CALIBRATION
    save_pair(tmp_path, model(TWO_LAYERS, **KERNELS), changed, int8, samples=samples)
    settings = HOST_ONLY
    if case == "on data":
        (tmp_path / "data").mkdir()
        for index in range(2):
            np.savez(tmp_path / f"data/{index}.npz", x=CALIBRATION[index])
        settings = replace(settings, data=tmp_path / "data")
    request, hung = Runner.request, {}

    async def hanging_once_at_each_place(runner, *arguments):
        frames, frame = [], inspect.currentframe()
        while frame := frame.f_back:
            frames += [frame.f_code.co_name] * frame.f_globals["__name__"].startswith("paritop.")
        if (place := tuple(frames)) not in hung and attempt not in hung.values():
            hung[place] = attempt
            raise RunnerHungError("it hung")
        return await request(runner, *arguments)

    usual = only(tmp_path, PAIR, settings)
    monkeypatch.setattr(Runner, "request", hanging_once_at_each_place)
    for attempt in range(1000):
        result = only(tmp_path, None, settings)
        if result.verdict == "error":
            assert "it hung" in result.message and "itself" not in result.message
        else:
            assert outcome(result) == outcome(usual), (list(hung)[-1], result.message)
        if attempt not in hung.values():
            break
    assert len(hung) > 5 and usual.verdict != "error"


def outcome(result):
    return result.verdict, result.outputs_only, result.untested
