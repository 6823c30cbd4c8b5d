"""Models of gigabytes, with external data and one transposed kernel. The tests use these too, on request."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx

from speed.rig import PARITOP, Rig, Row, peak_memory

SHAPES = {"A billion parameters in 16 layers": (16, 8000), "One layer of 2.3 GB": (1, 24_000)}


def measure(rig: Rig) -> Iterator[Row]:
    for title, (layers, width) in SHAPES.items():
        size = write_pair(folder := rig.folder(), layers, width)
        peak = peak_memory([*PARITOP, "check", folder, "--no-devices", "--json"], folder / "report.json")
        (result,) = json.loads((folder / "report.json").read_text())["results"]
        assert result["first_divergence"]["node"] == f"dense{layers // 2}", result["message"]
        assert "transposed" in result["findings"][0]["message"]
        shutil.rmtree(folder)
        yield Row(
            f"{title}, a fault placed and explained: peak memory", peak, "both models and 2 GB", size + 2e9, 1, "MB"
        )


def write_pair(folder: Path, layers: int, width: int) -> int:
    """net.onnx and net_opt.onnx, whose middle layer is wrong. Returns the size of their weights."""
    seed = np.random.default_rng(0).standard_normal(102 * width, np.float32) * np.float32(1.2 / width**0.5)
    for name in ("net", "net_opt"):
        with (folder / f"{name}.data").open("wb") as file:
            for layer in range(layers):
                # Each row is another window on one random sequence, so that no kernel is ever held whole.
                kernel = np.lib.stride_tricks.sliding_window_view(np.roll(seed, 31 * layer), width)[::101][:width]
                kernel = kernel.T if (name, layer) == ("net_opt", layers // 2) else kernel
                for start in range(0, width, 256):
                    file.write(np.ascontiguousarray(kernel[start : start + 256]).data)
        onnx.save(_network(f"{name}.data", layers, width), folder / f"{name}.onnx")
    return 2 * layers * width * width * 4


def _network(data: str, layers: int, width: int) -> onnx.ModelProto:
    steps = " ".join(f"[dense{at}] m{at} = MatMul(t{at}, w{at}) t{at + 1} = Tanh(m{at})" for at in range(layers))
    ends = f"(float[1,{width}] t0) => (float[1,{width}] t{layers})"
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> g {ends} {{ {steps} }}')
    for at in range(layers):
        kernel = model.graph.initializer.add(name=f"w{at}", data_type=onnx.TensorProto.FLOAT, dims=[width, width])
        kernel.data_location = onnx.TensorProto.EXTERNAL
        for key, value in (("location", data), ("offset", at * 4 * width**2), ("length", 4 * width**2)):
            kernel.external_data.add(key=key, value=str(value))
    return model
