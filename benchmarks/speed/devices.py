"""A rerun on the attached device, beside pushing, running and pulling with adb for each sample."""

import asyncio
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import adbutils
import numpy as np
import onnx

from paritop import Engine
from paritop.core.wire import Message, MessageKind, encode
from paritop.events import Finished, Idle
from paritop.targets.adb.storage.layout import DEVICE_ROOT
from speed.rig import PARITOP, Rig, Row, timed

ROUNDS, SAMPLES = 11, 8
_LEAST_REPLY_BYTES = 640
"""An error's reply is shorter."""
_REMOTE = "/data/local/tmp/paritop-benchmark"


def measure(rig: Rig) -> Iterator[Row]:
    folder = rig.folder()
    large = [Path(shutil.copy(rig.source, folder / name)) for name in ("net.onnx", "net_opt.onnx")][-1]
    for title, model, limit in (("a 100 kB model", *rig.small_pairs(1), 0.1), ("the source", large, 3)):
        serial, rerun = asyncio.run(_reruns(model.parent))
        push, by_hand = map(median, zip(*(_by_hand(serial, model) for _ in range(ROUNDS)), strict=True))
        yield Row(f"Rerun of {title} on a device", rerun, "adb push, shell and pull for each sample", by_hand, limit)
        cold = min(timed([*PARITOP, "check", model.parent]) for _ in range(3))
        yield Row("Its cold `check`, on the host too", cold, "the same, with the model's push", push + by_hand, 3)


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


def _by_hand(serial: str, model: Path) -> tuple[float, float]:
    """The times to push the model and to run it, with paritop's own runner and runtime, which are already there."""

    def adb(*words: str | Path) -> str:
        command = [adbutils.adb_path(), "-s", serial, *words]
        return subprocess.run(command, cwd=model.parent, check=True, capture_output=True, text=True).stdout

    names = "paritop-runner", "libonnxruntime.so"
    runner, library = (adb("shell", f"ls {DEVICE_ROOT}/files/*/{name}").split()[0] for name in names)
    graph = onnx.load(model).graph
    shape = [size.dim_value for size in graph.input[0].type.tensor_type.shape.dim]
    inputs, output = {graph.input[0].name: np.ones(shape, np.float32)}, graph.output[0].name
    requests = Message(MessageKind.LOAD, [f"{_REMOTE}.onnx"]), Message(MessageKind.RUN, ["", output], inputs)
    (model.parent / "sample").write_bytes(b"".join(part for request in requests for part in encode(request)))
    pushing = time.perf_counter()
    adb("push", model, f"{_REMOTE}.onnx")
    started = time.perf_counter()
    for _ in range(SAMPLES):
        adb("push", "sample", f"{_REMOTE}.in")
        adb("shell", f"ORT_DISABLE_TELEMETRY=1 {runner} onnxruntime {library} any <{_REMOTE}.in >{_REMOTE}.out")
        adb("pull", f"{_REMOTE}.out", "result")
    seconds = time.perf_counter() - started
    assert (model.parent / "result").stat().st_size > _LEAST_REPLY_BYTES
    adb("shell", f"rm {_REMOTE}.*")
    return started - pushing, seconds
