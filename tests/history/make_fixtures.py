"""Writes the fixtures of the stored formats, each with the real code of the releases that wrote that format.

Run `PYTHONPATH=tests python tests/history/make_fixtures.py OUT` from the repository's root. A fixture never changes
once its format is released, so take from OUT only that of a new format.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from data.support import sentiment
from history.detector import coarse_detector
from history.test_baseline import convert
from tiny import BAD, digits_folder, unary, write

FIRST, SECOND, TODAY = "955aadc", "9e694e1", ""
REVIEWS = "text,label\n" + "good film,positive\nawful film,negative\n" * 10 + "meh meh,negative\n"
_MARK_THE_FIRST_SAVE = """
import asyncio, sys, paritop
from paritop.events import Idle, Remembered
async def main():
    async with paritop.Engine(sys.argv[1], paritop.Settings(devices=())) as engine:
        async for event in engine.events():
            if isinstance(event, Remembered):
                first = event.saves[0]
            elif isinstance(event, Idle):
                engine.history.annotate(first, "faithful")
                engine.history.set_baseline(first.result.cell, first)
                return
asyncio.run(main())
"""


def python(release, scratch, *arguments):
    code = scratch / release if release else Path.cwd()
    if not code.exists():
        archive = subprocess.run(["git", "archive", release, "engine", "tui"], capture_output=True, check=True).stdout
        code.mkdir()
        subprocess.run(["tar", "-x", "-C", code], input=archive, check=True)
    variables = {"PYTHONPATH": f"{code}/engine{os.pathsep}{code}/tui", "PARITOP_HOME": str(scratch / "home")}
    subprocess.run([sys.executable, *arguments], cwd=scratch, env=os.environ | variables, check=False)


def check(release, scratch, folder, *flags):
    python(release, scratch, "-m", "paritop_tui", "check", folder, "--no-devices", *flags)


def history(first, second, scratch, file):
    """One release checks two folders, and the other then checks one with data."""
    for made in ("home", "digits", "broken", "reviews"):
        shutil.rmtree(scratch / made, ignore_errors=True)
    digits = digits_folder(scratch / "digits")
    python(first, scratch, "-c", _MARK_THE_FIRST_SAVE, digits)
    shutil.copy(BAD, digits / "net.tflite")
    check(first, scratch, digits)
    unary(scratch / "broken/net.onnx"), unary(scratch / "broken/net_nan.onnx", "Sqrt")
    write(scratch / "broken/net_inf.onnx", "(float[1,4] x) => (float[1,4] y) { y = Div(x, zero) }", zero=0.0)
    (scratch / "broken/net.tflite").write_bytes(b"no model")
    check(first, scratch, scratch / "broken")
    sentiment(scratch / "reviews"), (scratch / "reviews/reviews.csv").write_text(REVIEWS)
    check(second, scratch, scratch / "reviews", "--data", scratch / "reviews/reviews.csv")
    shutil.copy(scratch / "home/state/history.sqlite3", file)


def main(out, scratch):
    history(FIRST, SECOND, scratch, out / "history-1.sqlite3")
    history(TODAY, TODAY, scratch, out / "history-2.sqlite3")
    check(FIRST, scratch, convert(scratch / "plain"), "--save-baseline", out / "baseline-1.json")
    graph, task = "(float[1,2] x) => (float[1,2] logits) { logits = Add(x, shift) }", scratch / "task"
    write(task / "net.onnx", graph, shift=np.float32([0, 0]))
    write(task / "net_opt.onnx", graph, shift=np.float32([0.2, 0.2]))
    np.savez(task / "set.npz", x=np.float32([[1, 0], [0, 1], [1, 1.01], [2, 0]] * 3), y=[0, 1, 1, 0] * 3)
    (task / "paritop.toml").write_text('data = "set.npz"\ntolerance = { rule = "snr", db = 6 }')
    check(SECOND, scratch, task, "--save-baseline", out / "baseline-2.json")
    check(TODAY, scratch, coarse_detector(scratch / "boxes"), "--save-baseline", out / "baseline-3.json")
    record = "record", unary(scratch / "tanh/net.onnx"), "--samples", "2", "--out", out / "recording-1"
    python(FIRST, scratch, "-m", "paritop_tui", *record)


if __name__ == "__main__":
    (destination := Path(sys.argv[1]).absolute()).mkdir()
    with tempfile.TemporaryDirectory() as temporary:
        main(destination, Path(temporary))
