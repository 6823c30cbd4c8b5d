"""The backends in real workers, where imports start from nothing."""

import json
import os
import subprocess
import sys
from dataclasses import asdict

import pytest

import tiny
from backends import makers
from backends.support import X, close
from paritop.core.model import ModelInfo
from paritop.core.requests import from_text
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.wire import Message, MessageKind
from paritop.runners.runner import Runner
from paritop.runners.worker_pipe import WorkerPipe


def keras_tanh(folder):
    from paritop.backends.tensorflow.keras.model import keras

    stack = [keras.Input((4,), name="x"), keras.layers.Activation("tanh", name="y")]
    return makers.keras_file(folder, keras.Sequential(stack))


def ir_tanh(folder):
    return makers.openvino_ir(folder, tiny.unary(folder / "net.onnx"))


@pytest.mark.parametrize(("runtime", "make"), [("tensorflow", keras_tanh), ("openvino", ir_tanh)])
async def test_describe_load_run(tmp_path, monkeypatch, runtime, make):
    path = str(make(tmp_path))
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    runner = Runner(runtime, await WorkerPipe.start(runtime))
    try:
        await runner.greet()
        described = await runner.request(Message(MessageKind.DESCRIBE, [path]), "reading", 60)
        assert from_text(described.texts[0], ModelInfo).signatures[0].outputs[0].name == "y"
        load = Message(MessageKind.LOAD, [path, json.dumps(asdict(RuntimeOptions(threads=1, expose=["x"])))])
        for _ in range(2):
            await runner.request(load, "loading", 60)
            reply = await runner.request(Message(MessageKind.RUN, ["", "y", "x"], {"x": 100 * X}), "running", 60)
            close([reply.tensors["y"], reply.tensors["x"]], [X**0, 100 * X])
    finally:
        await runner.close()


OFFLINE_IMPORT = """
import sys
attempts = []
def block(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "urllib.Request", "os.fork"):
        attempts.append(event)
        raise OSError("blocked")
sys.addaudithook(block)
import paritop.backends.openvino.backend, openvino_telemetry
print(openvino_telemetry.Telemetry().consent, attempts)
"""


def test_openvino_telemetry_is_off_outside_ci(tmp_path):
    """Nothing is inherited, so the backend alone opts out. The hook would stop a regression from sending."""
    environment = {"HOME": str(tmp_path), "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    done = subprocess.run([sys.executable, "-c", OFFLINE_IMPORT], env=environment, capture_output=True, text=True)
    assert done.stdout.strip() == "False []", done.stderr
    assert not list(tmp_path.iterdir())
