"""The runner's parsers under AddressSanitizer, for a short seeded run. fuzz.c says how to make a long one."""

import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np

from paritop.core import wire
from paritop.core.wire import Message, MessageKind
from paritop.targets.adb.cache.build import SOURCES
from targets.adb.models import scaler, two_signatures
from targets.adb.support import cannot_run

ROWS = np.arange(12, dtype=np.float16).reshape(2, 3, 2)
OPTIONS = {"ASAN_OPTIONS": "allocator_may_return_null=1:max_allocation_size_mb=64"}


def write_examples(folder):
    tensors = {"a": np.float32([[1, 2, 3]]), "scalar": np.array(7), "empty": np.zeros((0, 2), np.int8)}
    requests = [
        Message(MessageKind.LOAD, ["m"]),
        Message(MessageKind.RUN, ["serve", "p", "q"], tensors),
        Message(MessageKind.STEP, ["serve", "starts", "p", "empty", "2", "q", "a", "0"], {"rows": ROWS} | tensors),
        Message(MessageKind.LOAD),
        Message(MessageKind.ACCELERATION),
        Message(MessageKind.STEP, ["serve", "", "p", "a", "-1", "q", "a", "1"], {"scalar": ROWS}),
        Message(MessageKind.STEP),
    ]
    (folder / "stream").write_bytes(b"".join(part for request in requests * 2 for part in wire.encode(request)))
    return [folder / "stream", two_signatures(folder / "model.tflite").path, scaler(folder / "b", True).path]


def build(output, *flags):
    if sys.platform != "linux" or not shutil.which("gcc"):
        cannot_run("the fuzzer needs Linux and gcc")
    sources = [
        Path(__file__).with_name("fuzz.c"),
        *(SOURCES / f"{name}.c" for name in ("wire", "serve", "tflite_file")),
    ]
    subprocess.run(["gcc", "-g", "-w", f"-I{SOURCES}", *flags, *sources, "-o", output], check=True)
    return output


def test_damaged_requests_and_models_do_no_harm(tmp_path):
    fuzzer = build(tmp_path / "fuzz", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
    command = [fuzzer, "1", "7500", *write_examples(tmp_path)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | OPTIONS, timeout=100)
    assert done.returncode == 0, done.stderr[-3000:]
    inferences, entries, _ = map(int, done.stdout.split())
    assert inferences > 500 and entries > 500


def test_a_tensor_that_is_announced_and_never_sent_costs_no_memory(tmp_path):
    request = struct.pack("<IIIIIIqQ", MessageKind.RUN, 0, 1, 0, 2, 1, 2**31, 2**31)
    (tmp_path / "stream").write_bytes(request + bytes(4000))
    printed = subprocess.check_output([build(tmp_path / "fuzz"), "1", "0", tmp_path / "stream"], timeout=100)
    *_, peak_kilobytes = map(int, printed.split())
    assert 0 < peak_kilobytes < 64 * 1024
