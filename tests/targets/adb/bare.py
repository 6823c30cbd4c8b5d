"""The runner as a plain process, with no adb."""

import io
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
from numpy.testing import assert_array_equal

from paritop.core import wire
from paritop.core.wire import Message, MessageKind
from paritop.formats.registry import QUIET_ENVIRONMENT
from targets.adb.models import adder, subtractor
from targets.adb.support import cannot_run

AARCH64_ROOT = Path("/usr/aarch64-linux-gnu")


def emulated_board(root):
    """qemu's command line. Both runtimes crash on an x86 /proc/cpuinfo, so they are shown a Cortex-A72's."""
    if not (shutil.which("qemu-aarch64") and (AARCH64_ROOT / "lib/libstdc++.so.6").exists()):
        cannot_run("aarch64 needs the Debian packages qemu-user and libstdc++6-arm64-cross")
    (root / "proc").mkdir(parents=True)
    (root / "lib").symlink_to(AARCH64_ROOT / "lib")
    core = "Features : fp asimd\nCPU implementer : 0x41\nCPU architecture: 8\nCPU variant : 0x0\nCPU part : 0xd08\n"
    cores = (f"processor : {number}\n{core}CPU revision : 3\n\n" for number in range(os.cpu_count()))
    (root / "proc/cpuinfo").write_text("".join(cores))
    return ["qemu-aarch64", "-cpu", "cortex-a72", "-L", root]


def converse(command, *requests):
    """The finished process, and its replies."""
    data = b"".join(request if isinstance(request, bytes) else b"".join(wire.encode(request)) for request in requests)
    done = subprocess.run(command, input=data, capture_output=True, env=os.environ | QUIET_ENVIRONMENT, timeout=120)
    stream, replies = io.BytesIO(done.stdout), []
    while stream.tell() < len(done.stdout):
        parser = wire.decode()
        try:
            size = next(parser)
            while True:
                size = parser.send(stream.read(size))
        except StopIteration as end:
            replies.append(end.value)
    return done, replies


def assert_it_computes(emulator, command, runtime, tmp_path):
    a = np.arange(6, dtype=np.float32).reshape(2, 3)
    model, inputs, expected = {
        "onnxruntime": (adder(tmp_path / "m.onnx", 4), {"x": a[1]}, {"y": a[1] + 4}),
        "litert": (subtractor(tmp_path / "m.tflite"), {"a": a * 3, "b": a}, {"out0": a * 2, "out1": a * 4}),
    }[runtime]
    requests = Message(MessageKind.LOAD, [str(model.path)]), Message(MessageKind.RUN, ["", *expected], inputs)
    done, replies = converse([*emulator, *command], *requests)
    assert (done.returncode, [reply.kind for reply in replies]) == (0, [MessageKind.OK] * 3), (done.stderr, replies)
    assert replies[0].texts == [command[-1]]
    for name, values in expected.items():
        assert_array_equal(replies[2].tensors[name], values, strict=True)
