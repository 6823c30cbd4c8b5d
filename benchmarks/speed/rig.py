"""The models under test, and a row of the table."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import psutil

PARITOP = [str(Path(sys.executable).with_name("paritop"))]
SCRIPT = Path(__file__).with_name("script.py")


@dataclass(frozen=True)
class Row:
    measure: str
    ours: float
    against: str
    theirs: float
    limit: float | None
    """The largest ratio that meets the target."""
    unit: str = "ms"

    def __str__(self) -> str:
        ratio, scale = self.ours / self.theirs, {"ms": 1e3, "MB": 1e-6, "%": 100}[self.unit]
        ours, theirs = (f"{each * scale:.{1 if each * scale < 100 else 0}f}" for each in (self.ours, self.theirs))
        target = "" if self.limit is None else f"{self.limit:.3g}, {'met' if ratio <= self.limit else '**missed**'}"
        return (
            f"| {self.measure} | {ours} {self.unit} | {self.against}, {theirs} {self.unit} | {ratio:.2f} | {target} |"
        )


@dataclass(frozen=True)
class Rig:
    source: Path
    converted: Path
    scratch: Path
    onnx2tf: str | None
    polygraphy: str | None
    transformers: list[tuple[str, Path, Path]]
    """A title, and a pair of ONNX files."""

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def pair(self) -> Path:
        """A new folder with the given pair. Returns the conversion."""
        folder = self.folder()
        shutil.copy(self.source, folder / "net.onnx")
        return Path(shutil.copy(self.converted, folder / "net.tflite"))

    def small_pairs(self, count: int) -> list[Path]:
        """A new folder of 100 kB models, each with weights of its own. Returns the conversions."""
        folder = self.folder()
        for index in range(count):
            model = onnx.parser.parse_model(
                '<ir_version: 9, opset_import: ["" : 18]> '
                "g (float[1,160] x) => (float[1,160] y) { z = MatMul(x, w) y = Tanh(z) }"
            )
            weights = np.random.default_rng(index).normal(0, 0.05, (160, 160)).astype(np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
            for name in (f"net{index:03}.onnx", f"net{index:03}_opt.onnx"):
                onnx.save(model, folder / name)
        return sorted(folder.glob("*_opt.onnx"))

    def script(self, runtime: str) -> float:
        return timed([sys.executable, "-P", SCRIPT, runtime, self.source, self.converted])


def timed(command: Sequence[str | Path], folder: Path | None = None) -> float:
    started = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - started


class Cost(NamedTuple):
    seconds: float
    peak: float


def cost(command: Sequence[str | Path]) -> Cost:
    """From two runs, since watching the memory slows a run down. Its status may be 1, as for a failed comparison."""
    started = time.perf_counter()
    assert subprocess.call(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) in (0, 1), command
    return Cost(time.perf_counter() - started, peak_memory(command))


def peak_memory(command: Sequence[str | Path], output: Path | None = None) -> float:
    """The largest proportional set size of all its processes together."""
    peak = 0
    with (output or Path(os.devnull)).open("wb") as file:
        process = psutil.Popen(command, stdout=file, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.Error):
                family = process, *process.children(recursive=True)
                peak = max(peak, sum(each.memory_full_info().pss for each in family))
            with suppress(psutil.TimeoutExpired):
                process.wait(0.05)
    assert process.returncode in (0, 1), command
    return peak


def save(path: Path, content: bytes, version: int) -> float:
    """Overwrite a model with new content, by a tail that both formats ignore. Returns when it was closed."""
    with path.open("wb") as file:
        file.write(content)
        file.write(b"\x32\x08%08d" % version)
        file.flush()
        return time.perf_counter()
