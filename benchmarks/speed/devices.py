"""A rerun on the attached device, beside pushing, running and pulling with adb for each sample."""

import asyncio
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import adbutils
import numpy as np

from paritop import Engine
from paritop.core.wire import Message, MessageKind, encode
from paritop.events import Finished, Idle
from paritop.targets.adb.storage.layout import DEVICE_ROOT
from speed.rig import Rig, Row

ROUNDS, SAMPLES = 11, 8
_REMOTE = "/data/local/tmp/paritop-benchmark"


def measure(rig: Rig) -> Iterator[Row]:
    (model,) = rig.small_pairs(1)
    serial, rerun = asyncio.run(_reruns(model.parent))
    by_hand = median(_by_hand(serial, model) for _ in range(ROUNDS))
    yield Row("Rerun of a 100 kB model on a device", rerun, "adb push, shell and pull for each sample", by_hand, 0.1)


async def _reruns(folder: Path) -> tuple[str, float]:
    async with Engine(folder) as engine:
        events, seconds = engine.events(), []
        while not isinstance(await anext(events), Idle):
            pass
        result = next(each for each in engine.report().results if each.device != "host")
        assert result.passed, result.message
        for _ in range(ROUNDS):
            started = time.perf_counter()
            engine.rerun([result.cell])
            while not isinstance(event := await anext(events), Idle):
                if isinstance(event, Finished):
                    seconds.append(time.perf_counter() - started)
        return result.device, median(seconds)


def _by_hand(serial: str, model: Path) -> float:
    """The program is paritop's own runner, between two files. It, the runtime and the model are already there."""

    def adb(*words: str | Path) -> str:
        command = [adbutils.adb_path(), "-s", serial, *words]
        return subprocess.run(command, cwd=model.parent, check=True, capture_output=True, text=True).stdout

    names = "paritop-runner", "libonnxruntime.so"
    runner, library = (adb("shell", f"ls {DEVICE_ROOT}/files/*/{name}").split()[0] for name in names)
    inputs = {"x": np.ones((1, 160), np.float32)}
    requests = Message(MessageKind.LOAD, [f"{_REMOTE}.onnx"]), Message(MessageKind.RUN, ["", "y"], inputs)
    (model.parent / "sample").write_bytes(b"".join(part for request in requests for part in encode(request)))
    adb("push", model, f"{_REMOTE}.onnx")
    started = time.perf_counter()
    for _ in range(SAMPLES):
        adb("push", "sample", f"{_REMOTE}.in")
        adb("shell", f"ORT_DISABLE_TELEMETRY=1 {runner} onnxruntime {library} any <{_REMOTE}.in >{_REMOTE}.out")
        adb("pull", f"{_REMOTE}.out", "result")
    seconds = time.perf_counter() - started
    assert (model.parent / "result").stat().st_size > inputs["x"].nbytes
    adb("shell", f"rm {_REMOTE}.*")
    return seconds
