"""An ncnn network that takes batches. ncnn itself takes one item at a time."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import ncnn
import numpy as np

from paritop.backends.ncnn import gpu
from paritop.backends.shared.ascii_paths import ascii_path
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.system import cpu_count
from paritop.core.tensors import Array, Tensors


class BatchedNetwork:
    def __init__(self, path: Path, options: RuntimeOptions) -> None:
        self._net: Any = ncnn.Net()
        chosen = self._net.opt  # Its defaults round to 16 bits wherever the processor can.
        if options.gpu:
            in_fp16 = options.gpu == "fp16"
            options = replace(options, fp16_storage=in_fp16, fp16_arithmetic=in_fp16)
            gpu.require_adapter()
        storage = options.fp16_arithmetic or options.fp16_storage
        if storage is not None or not options.usual_kernels:
            chosen.use_fp16_packed = chosen.use_fp16_storage = bool(storage)
            chosen.use_bf16_storage = False
        if options.fp16_arithmetic is not None or storage is False or not options.usual_kernels:
            chosen.use_fp16_arithmetic = bool(options.fp16_arithmetic)
        chosen.use_vulkan_compute = bool(options.gpu)
        chosen.num_threads, chosen.openmp_blocktime = options.threads or min(cpu_count(), 8), 0
        # Winograd's convolution loses a digit or two of float32.
        chosen.use_winograd_convolution = options.optimise
        if self._net.load_param_mem(path.read_text("utf-8", "replace")):
            raise ValueError(
                "it has a layer that this ncnn lacks. Convert it with layers that ncnn has, or upgrade ncnn"
            )
        with ascii_path(path.with_suffix(".bin")) as weights:
            # Loading weights also makes the GPU's pipelines, so a model that has none loads an empty file.
            if self._net.load_model(weights if Path(weights).is_file() else os.devnull):
                raise ValueError("its .bin file is cut short, or another model's")
        self.acceleration = gpu.acceleration_of(self._net, options.gpu) if options.gpu else None

    def extract(self, given: Tensors, names: Sequence[str], codes: Collection[str] = ()) -> Tensors:
        """These blobs, with those in `given` set. The first axis of each array is the batch. `codes` are of int8."""
        given = {
            name: array.astype(np.int8 if name in codes else np.float32 if array.dtype.kind == "f" else np.int32)
            for name, array in given.items()
        }
        items = [self._extract_item(given, names, index) for index in range(max(map(len, given.values())))]
        return {name: np.stack([item[name] for item in items]) for name in names}

    def _extract_item(self, given: Tensors, names: Sequence[str], index: int) -> Tensors:
        with self._net.create_extractor() as extractor:
            extractor.set_light_mode(False)
            for name, array in given.items():
                item = np.array(array[index % len(array)], order="C", ndmin=1)  # A Mat does not keep it alive.
                extractor.input(name, ncnn.Mat(item).clone())
            return {name: _array(name, *extractor.extract(name)) for name in names}


def _array(name: str, status: int, blob: Any) -> Array:
    if status or blob.empty():
        raise ValueError(f"ncnn could not compute {name} from inputs of this shape")
    return np.array(blob)
