"""Ten times the outputs, the operators and the samples, in a warm process so that starting up flatters nothing."""

import asyncio
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx

from paritop import Engine, Settings
from paritop.events import Idle
from speed.rig import Rig, Row

WIDTH = 64


def measure(rig: Rig) -> Iterator[Row]:
    few, many = (_seconds(_heads(rig, count), "pass") for count in (50, 500))
    yield Row("500 outputs with made-up names", many, "50", few, 12)
    few, many = (_seconds(_chain(rig, count), "fail") for count in (100, 1000))
    yield Row("2,000 operators, with a fault to place", many, "200", few, 12)
    few, many = (_seconds(rig.small_pairs(1)[0].parent, "pass", count) for count in (200, 2000))
    yield Row("2,000 samples", many, "200", few, 12)


def _save(path: Path, ends: str, steps: str, kernels: list[np.ndarray]) -> None:
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : 18]> g (float[1,{WIDTH}] t0) => ({ends}) {{ {steps} }}'
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(each, f"w{at}") for at, each in enumerate(kernels))
    onnx.save(model, path)


def _kernels(count: int) -> list[np.ndarray]:
    return list(np.random.default_rng(0).normal(0, WIDTH**-0.5, (count, WIDTH, WIDTH)).astype(np.float32))


def _heads(rig: Rig, count: int) -> Path:
    folder, shuffled = rig.folder(), np.random.default_rng(0).permutation(count)
    for name, prefix, order in (("net", "output_", range(count)), ("net_opt", "Identity_", shuffled)):
        steps = " ".join(f"{prefix}{at} = MatMul(t0, w{kernel})" for at, kernel in enumerate(order))
        ends = ", ".join(f"float[1,{WIDTH}] {prefix}{at}" for at in range(count))
        _save(folder / f"{name}.onnx", ends, steps, _kernels(count))
    return folder


def _chain(rig: Rig, count: int) -> Path:
    folder, kernels = rig.folder(), [np.linalg.qr(each)[0] * np.float32(1.1) for each in _kernels(count)]
    steps = " ".join(f"m{at} = MatMul(t{at}, w{at}) t{at + 1} = Tanh(m{at})" for at in range(count))
    for name in ("net", "net_opt"):
        _save(folder / f"{name}.onnx", f"float[1,{WIDTH}] t{count}", steps, kernels)
        kernels[-2] = kernels[-2].T
    return folder


def _seconds(folder: Path, verdict: str, samples: int | None = None) -> float:
    async def reruns() -> float:
        async with Engine(folder, Settings(devices=(), samples=samples)) as engine:
            events, seconds = engine.events(), []
            for _ in range(3):
                started = time.perf_counter()
                while not isinstance(await anext(events), Idle):
                    pass
                seconds.append(time.perf_counter() - started)
                assert [result.verdict for result in engine.report().results] == [verdict]
                engine.rerun()
            return min(seconds[1:])

    return asyncio.run(reruns())
