"""The C runner as a plain process: on aarch64 under emulation, and against malformed requests."""

import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from paritop.core.wire import Message, MessageKind
from paritop.errors import UnavailableError
from paritop.targets.adb.cache.wheels import RUNTIMES, locate
from paritop.targets.adb.platforms import PLATFORMS
from paritop.targets.adb.prepare import prepare
from targets.adb.bare import assert_it_computes, converse, emulated_board
from targets.adb.models import subtractor
from targets.adb.support import cannot_run


async def runner_command(platform, runtime):
    runner, *_ = await prepare(platform.abi, lambda *progress: None)
    library = locate(RUNTIMES[runtime], platform)
    return [runner, runtime, library.path, library.version]


@pytest.fixture
async def command(shared_builds):
    host = next((platform for platform in PLATFORMS.values() if platform.is_host), None)
    return await runner_command(host or pytest.skip("there is no runner for this host"), "litert")


@pytest.mark.device
@pytest.mark.parametrize("runtime", list(RUNTIMES))
async def test_the_aarch64_runner_computes_with_the_aarch64_libraries(shared_builds, tmp_path, runtime):
    platform = PLATFORMS["linux-aarch64"]
    emulator = [] if platform.is_host else emulated_board(tmp_path / "root")
    try:
        command = await runner_command(platform, runtime)
    except UnavailableError as error:
        if "download" not in error.message:
            raise
        cannot_run(error.message)
    assert_it_computes(emulator, command, runtime, tmp_path)


def tensor_request(element_type, dims, size, rank=None):
    header = struct.pack("<IIIIII", MessageKind.RUN, 0, 1, 0, element_type, len(dims) if rank is None else rank)
    return header + struct.pack(f"<{len(dims)}qQ", *dims, size)


@pytest.mark.parametrize(
    "request_bytes",
    [
        pytest.param(struct.pack("<III", MessageKind.RUN, 2**32 - 1, 0), id="text count"),
        pytest.param(struct.pack("<IIII", MessageKind.LOAD, 1, 0, 2**32 - 1), id="text size"),
        pytest.param(struct.pack("<IIII", MessageKind.LOAD, 1, 0, 3) + b"a\0b", id="zero in a text"),
        pytest.param(tensor_request(99, [1], 4), id="type"),
        pytest.param(tensor_request(1, [1], 4, rank=33), id="rank"),
        pytest.param(tensor_request(1, [-1, -1], 4), id="negative size"),
        pytest.param(tensor_request(1, [2**62, 4], 0), id="overflow"),
        pytest.param(tensor_request(1, [100], 4), id="too few bytes"),
    ],
)
def test_a_malformed_request_ends_the_runner_in_good_order(command, request_bytes):
    done, replies = converse(command, request_bytes)
    assert (done.returncode, len(replies)) == (1, 1)
    assert b"garbled" in done.stderr


def test_a_request_that_does_not_fit_the_model_is_refused(command, tmp_path):
    load = Message(MessageKind.LOAD, [str(subtractor(tmp_path / "m.tflite", "serve").path)])
    good = np.ones((1, 3), np.float32)

    def run(signature="serve", **inputs):
        return Message(MessageKind.RUN, [signature, "p", "q"], inputs)

    refusals = {
        "does not know": Message(MessageKind.DESCRIBE, ["x"]),
        "no signature": run("other", a=good, b=good),
        "has 2 inputs": run(a=good),
        "another type": run(a=good.astype(np.int8), b=good),
        "this shape": run(a=good.T, b=good),
    }
    done, replies = converse(command, run(), load, *refusals.values(), run(a=good, b=good))
    assert replies[1].texts == ["no model is loaded"]
    for words, reply in zip(refusals, replies[3:-1], strict=True):
        assert reply.kind is MessageKind.ERROR and words in reply.texts[0]
    assert_array_equal(replies[-1].tensors["q"], good * 2)
    assert done.returncode == 0


def test_a_library_that_does_not_load_is_the_greeting(command, tmp_path):
    _, (greeting,) = converse([*command[:2], tmp_path / "absent.so", command[3]])
    assert greeting.kind is MessageKind.ERROR and "absent.so" in greeting.texts[0]
