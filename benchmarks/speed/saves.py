"""From the close of a file to the dashboard's screen."""

import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from speed.rig import PARITOP, Rig, Row, save
from speed.terminal import Terminal

ROUNDS = 21
_REST_SECONDS = 0.5


def measure(rig: Rig) -> Iterator[Row]:
    verdict, figures, floor = _saves(rig.pair(), lambda: _floor(rig.converted))
    yield Row("Save to verdict on screen, probes included", verdict, "the floor", floor, 1.6)
    yield Row("Save to the first sample's metrics on screen", figures, "the floor", floor, 1)
    verdict, _, floor = _saves(rig.pair(), lambda: _floor(rig.converted), "--no-probes")
    yield Row("Save to the verdict on its 8 samples", verdict, "the floor", floor, 1.25)
    verdict, _, lean = _saves(rig.small_pairs(1)[0], lambda: rig.script("litert"))
    yield Row("Save of a 100 kB model to verdict on screen", verdict, "the lean script", lean, 0.1)


def _floor(path: Path) -> float:
    """Merely loading the file in a warm process, and running 8 samples."""
    started = time.perf_counter()
    interpreter = Interpreter(model_path=str(path), num_threads=os.cpu_count())
    interpreter.allocate_tensors()
    (image,) = interpreter.get_input_details()
    values = np.full(image["shape"], 0.5, np.float32)
    for _ in range(8):
        interpreter.set_tensor(image["index"], values)
        interpreter.invoke()
    return time.perf_counter() - started


def _saves(path: Path, baseline: Callable[[], float], *flags: str) -> tuple[float, float, float]:
    """The median times to the verdict and to the first new figures, and of the baseline, which takes turns."""
    content, closes, verdicts, baselines = path.read_bytes(), [], [], []
    with Terminal([*PARITOP, path.parent, "--no-devices", *flags]) as terminal:
        terminal.wait_for("ALL PASS")
        for version in range(ROUNDS):
            time.sleep(_REST_SECONDS)
            baselines.append(baseline())
            time.sleep(_REST_SECONDS)
            closes.append(save(path, content, version))
            verdicts.append(terminal.wait_for("ALL PASS", closes[-1]))
    fresh = [when for when, lines in terminal.screens() if _shows_new_figures("".join(lines))]
    figures = [
        next((when for when in fresh if closed < when < verdict), verdict) - closed
        for closed, verdict in zip(closes, verdicts, strict=True)
    ]
    return median(np.subtract(verdicts, closes)), median(figures), median(baselines)


def _shows_new_figures(screen: str) -> bool:
    return "Outputs so far" in screen and "cosine" in screen
