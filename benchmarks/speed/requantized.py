"""From the save of a model that was quantized anew to its verdict, beside merely running it on the same inputs."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import paritop
from paritop.runners.runner import Runner
from speed.rig import PARITOP, Rig, Row
from speed.terminal import Terminal

ROUNDS = 5
_REST_SECONDS = 1.0


def measure(rig: Rig) -> Iterator[Row]:
    for title, source, converted in rig.transformers[-1:]:  # It must be one in int8 that passes.
        folder = rig.folder()
        _, path = (Path(shutil.copy(each, folder)) for each in (source, converted))
        model, inputs, rounds = onnx.load(path), _inputs_of_a_check(source, converted), []
        with Terminal([*PARITOP, folder, "--no-devices"]) as terminal:
            terminal.wait_for("ALL PASS")
            for _ in range(ROUNDS):
                content = _with_new_scales(model)
                time.sleep(_REST_SECONDS)
                floor = _load_and_run(converted, inputs)
                opened = time.perf_counter()  # It is pending while it is still being written.
                path.write_bytes(content)
                closed = time.perf_counter()
                rounds.append((terminal.wait_for("ALL PASS", terminal.wait_for("PENDING", opened)) - closed, floor))
        ours, floor = map(median, zip(*rounds, strict=True))
        against = f"loading it and running the same {len(inputs)} inputs"
        yield Row(f"{title}, quantized anew: from the save to the final verdict", ours, against, floor, 3)


def _inputs_of_a_check(source: Path, converted: Path) -> list[dict[str, np.ndarray]]:
    """The samples and the probes that a check runs the conversion on, each once."""
    digest, found, run = paritop.compare(source, converted, probes=False).converted_hash, {}, Runner.run

    def recording(runner, request, *others):
        if runner.held.startswith(digest):
            found[tuple((each.shape, each.tobytes()) for each in request.tensors.values())] = request.tensors
        return run(runner, request, *others)

    Runner.run = recording
    try:
        paritop.compare(source, converted)
    finally:
        Runner.run = run
    return list(found.values())


def _with_new_scales(model: onnx.ModelProto) -> bytes:
    """Change the scale of every quantized weight, by far less than a step."""
    for tensor in (each for each in model.graph.initializer if each.name.endswith("_scale")):
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor) * np.float32(1.000001), tensor.name))
    return model.SerializeToString()


def _load_and_run(path: Path, inputs: list[dict[str, np.ndarray]]) -> float:
    started = time.perf_counter()
    session = onnxruntime.InferenceSession(path)
    for each in inputs:
        session.run(None, each)
    return time.perf_counter() - started
