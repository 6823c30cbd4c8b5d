"""Trying a device's GPU on one addition, before it is trusted with a user's model.

A runtime that is asked for fp16 may use fp32 without a word, and one with a broken driver may compute nothing.
"""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

import flatbuffers  # type: ignore[import-untyped]
import numpy as np

from paritop.core.acceleration import Acceleration
from paritop.core.model import Precision
from paritop.core.wire import Message, MessageKind
from paritop.errors import ModelError, RunnerDisconnectedError, RunnerHungError, UnavailableError
from paritop.runners.runner import Runner
from paritop.targets.adb.connection.device_connection import DeviceConnection

_SECONDS = 300.0
_TERMS = {"a": np.array([[1, 2, 4, 8]], np.float32), "b": np.full((1, 4), 2**-13, np.float32)}
_SUMS = {Precision.FP32: _TERMS["a"] + _TERMS["b"], Precision.FP16: _TERMS["a"]}
"""The expected sum in each precision. The second term is too small for fp16 to add."""
_DRIVER_ADVICE = "Check that it has a GPU, and a driver for OpenCL or OpenGL ES 3.1 on Android, or for Vulkan on Linux"


async def try_gpu(runner: Runner, path: str, serial: str, precision: Precision) -> None:
    """Raise UnavailableError unless the GPU computes, and in this precision. `path` is where the device has the sum."""
    try:
        await runner.load(path, [path], _SECONDS)
        request = Message(MessageKind.RUN, ["", "sum"], _TERMS)
        total = (await runner.run(request, ["sum"], _SECONDS, stateful=False))["sum"]
    except (RunnerDisconnectedError, RunnerHungError):
        raise
    except (ModelError, UnavailableError) as error:
        detail = f"{error.message}\n{error.detail}".strip()
        raise UnavailableError(f"litert found no GPU on {serial} that works. {_DRIVER_ADVICE}", detail) from None
    if np.array_equal(total, _SUMS[precision]):
        return
    if any(np.array_equal(total, other) for other in _SUMS.values()):
        raise UnavailableError(
            f"The GPU of {serial} does not compute in {precision}, so this would test nothing. Use another device"
        )
    raise UnavailableError(f"The GPU of {serial} cannot add two numbers. {_DRIVER_ADVICE}", f"It gave {total}.")


async def android_adapter(connection: DeviceConnection) -> Acceleration:
    """Return the GPU that draws a phone's screen. It has no other, and LiteRT names it only to Android's log."""
    said = await connection.run("dumpsys SurfaceFlinger 2>/dev/null | grep GLES:; exit 0", "naming its GPU")
    found = re.search(r"GLES: [^,\n]*, (.+?), OpenGL ES ", said)
    name = found[1] if found else ""
    return Acceleration(adapter=name, is_software=bool(re.search("swiftshader|llvmpipe", name, re.IGNORECASE)))


def write_sum(path: Path) -> None:
    """Write the TFLite file of sum = a + b. It appears whole or not at all."""
    builder = flatbuffers.Builder()

    def numbers(*values: int) -> int:
        return int(builder.CreateNumpyVector(np.array(values, np.int32)))

    def tables(*offsets: int) -> int:
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return int(builder.EndVector())

    def table(fields: Sequence[int] = (), version: int = 0) -> int:
        """Build a flatbuffer table.

        `fields` are offsets in the order of TFLite's schema. 0 leaves a default, which is float32 or ADD.
        """
        builder.StartObject(len(fields))
        for slot, offset in enumerate(fields):
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        builder.PrependUint32Slot(0, version, 0)
        return int(builder.EndObject())

    tensors = tables(*(table([numbers(1, 4), 0, 0, builder.CreateString(name)]) for name in (*_TERMS, "sum")))
    inputs, outputs = numbers(0, 1), numbers(2)
    subgraph = table([tensors, inputs, outputs, tables(table([0, inputs, outputs]))])
    builder.Finish(table([0, tables(table()), tables(subgraph), 0, tables(table())], version=3), b"TFL3")
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        Path(scratch, path.name).write_bytes(builder.Output())
        Path(scratch, path.name).replace(path)
