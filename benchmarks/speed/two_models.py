"""All that a comparison must do: two_models.py SOURCE.onnx CONVERTED.onnx loads both, and runs 8 samples."""

import sys

import numpy as np
import onnxruntime

TOKENS = 16


def sample(session: onnxruntime.InferenceSession, seed: int) -> dict[str, np.ndarray]:
    random, inputs = np.random.default_rng(seed), {}
    for each in session.get_inputs():
        shape = [size if isinstance(size, int) else TOKENS if axis else 1 for axis, size in enumerate(each.shape)]
        if "float" in each.type:
            inputs[each.name] = random.standard_normal(shape, np.float32)
        else:
            inputs[each.name] = np.ones(shape, np.int64) if "mask" in each.name else random.integers(1000, 2000, shape)
    return inputs


if __name__ == "__main__":
    source, converted = map(onnxruntime.InferenceSession, sys.argv[1:])
    for seed in range(8):
        inputs = sample(source, seed)
        print(np.abs(converted.run(None, inputs)[0] - source.run(None, inputs)[0]).max())
