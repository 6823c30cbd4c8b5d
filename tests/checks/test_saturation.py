"""ONNX Runtime's int8 kernels on an x86 processor without VNNI, which qemu stands in for."""

import asyncio
import platform
import shlex
import shutil
import sys

import numpy as np
import pytest

import paritop
from paritop.frontend import advise
from tiny import write

UNSIGNED = np.uint8(0)
pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs x86-64 and the package qemu-user"
)


def quantized(folder, name, weights, zero=UNSIGNED, twice=False):
    weights = np.repeat(weights[:, None], 64, 1).astype(np.int8) * np.where(np.arange(64) < 32, 1, -1).astype(np.int8)
    head = "(float[1,64] x) => (float[1,64] y) { "
    source = "a = MatMul(x, w) z = Mul(x, x) b = MatMul(z, w) y = Add(a, b) }" if twice else "y = MatMul(x, w) }"
    write(folder / f"{name}.onnx", head + source, w=weights.astype("f") / 127)
    body = "q = QuantizeLinear(x, s, z) p = QLinearMatMul(q, s, z, w, ws, wz, ys, yz) y = DequantizeLinear(p, ys, yz) }"
    if twice:
        second = "u = Mul(x, x) v = QuantizeLinear(u, s, z) r = QLinearMatMul(v, s, z, w, ws, wz, ys, yz)"
        body = body.replace("y = De", "a = De").replace(
            "}", second + " b = DequantizeLinear(r, ys, yz) y = Add(a, b) }"
        )
    middle = zero.dtype.type(int(zero) + 128)
    scales = {"s": 1 / 255, "z": zero, "ws": 1 / 127, "wz": np.int8(0), "ys": 0.04 if twice else 0.5, "yz": middle}
    write(folder / f"{name}_int8.onnx", head + body, w=weights, **scales)


def test_the_processor_is_named_and_a_failure_on_it_stands(tmp_path, monkeypatch):
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nexec qemu-x86_64 -cpu Haswell {shlex.quote(sys.executable)} "$@"\n')
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    quantized(tmp_path, "doubtful", np.full(64, 127))
    quantized(tmp_path, "ruined", np.where(np.arange(64) < 16, 127, -40))
    quantized(tmp_path, "signed", np.full(64, 127), np.int8(-128))
    quantized(tmp_path, "twins", np.full(64, 9), twice=True)
    doubtful, ruined, signed, twins = paritop.check(tmp_path, paritop.Settings(devices=[])).results
    assert twins.passed and not twins.outputs_only and twins.layers[-1].source == "y"
    assert signed.passed and not signed.outputs_only and "VNNI" not in "".join((signed.message, *signed.notes))
    for result in (doubtful, ruined):
        assert not result.passed and result.first_divergence is None, result.message
        assert all(words in result.message for words in ("The file is right", "lacks VNNI", "x64quantprecision"))
    with pytest.raises(paritop.ParitopError, match="the runtime's kernels are at fault"):
        asyncio.run(advise(tmp_path / "ruined.onnx", tmp_path / "ruined_int8.onnx", None, paritop.Settings(), print))
