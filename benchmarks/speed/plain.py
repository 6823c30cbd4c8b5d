"""The plainest comparison of two models in any formats: plain.py SOURCE CONVERTED [DATA | gpu]

It loads both, each in its own runtime, and runs them on 8 random samples, on the pictures in a folder, or on the
`text` column of a table. It matches no tensors, and looks at no layers.
"""

import csv
import os
import sys
from pathlib import Path

import numpy as np

SAMPLES, TOKENS = 8, 16
THREADS = os.cpu_count()


def onnx(path):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    names = [each.name for each in session.get_inputs()]
    specs = [
        (
            [size if isinstance(size, int) else TOKENS if axis else 1 for axis, size in enumerate(each.shape)],
            each.type.removeprefix("tensor(").removesuffix(")").replace("float", "float32"),
        )
        for each in session.get_inputs()
    ]
    return specs, lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))[0]


def tflite(path):
    from ai_edge_litert.interpreter import Interpreter

    model = Interpreter(model_path=str(path), num_threads=THREADS)
    model.allocate_tensors()
    ports, end = model.get_input_details(), model.get_output_details()[0]["index"]

    def run(inputs):
        for port, values in zip(ports, inputs, strict=True):
            model.set_tensor(port["index"], values)
        model.invoke()
        return model.get_tensor(end)

    return [(each["shape"], each["dtype"]) for each in ports], run


def tflite_on_gpu(path, specs):
    from ai_edge_litert.compiled_model import CompiledModel, HardwareAccelerator

    model = CompiledModel.from_file(str(path), HardwareAccelerator.GPU)
    fed, ends = model.create_input_buffers(0), model.create_output_buffers(0)

    def run(inputs):
        for buffer, values in zip(fed, inputs, strict=True):
            buffer.write(values)
        model.run_by_index(0, fed, ends)
        return ends[0].read(1, np.float32)

    return specs, run


def openvino(path):
    import openvino

    model = openvino.compile_model(path, "CPU")
    specs = [
        (
            [size.get_length() if size.is_static else TOKENS if axis else 1 for axis, size in enumerate(shape)],
            each.element_type.to_dtype(),
        )
        for each in model.inputs
        for shape in [each.partial_shape]
    ]
    return specs, lambda inputs: model(inputs)[0]


def keras(path):
    import keras

    model = keras.saving.load_model(path)
    return [((1, *each.shape[1:]), each.dtype) for each in model.inputs], lambda inputs: model(*inputs).numpy()


def pytorch(path):
    import torch

    torch.set_grad_enabled(False)
    program = torch.export.load(path)
    model, specs = program.module(), [(each.shape, each.numpy().dtype) for each in program.example_inputs[0]]
    return specs, lambda inputs: torch.utils._pytree.tree_leaves(model(*map(torch.from_numpy, inputs)))[0].numpy()


def executorch(path, specs):
    import torch
    from executorch.runtime import Runtime

    program = Runtime.get().load_program(path)
    method = program.load_method("forward")
    return specs, lambda inputs, _=program: method.execute(list(map(torch.from_numpy, inputs)))[0].numpy()


def ncnn(path, specs):
    import ncnn

    net = ncnn.Net()
    net.load_param(str(path))
    net.load_model(str(path.with_suffix(".bin")))

    def run(inputs):
        with net.create_extractor() as extractor:
            for name, values in zip(net.input_names(), inputs, strict=True):
                extractor.input(name, ncnn.Mat(values[0]).clone())
            return np.array(extractor.extract(net.output_names()[0])[1])

    return specs, run


def load(path, specs=None):
    """Returns the shape and the type of each input, and a function that runs it. Some formats need the source's."""
    if path.suffix in (".pte", ".param"):
        return {".pte": executorch, ".param": ncnn}[path.suffix](path, specs)
    return {".onnx": onnx, ".tflite": tflite, ".xml": openvino, ".keras": keras, ".pt2": pytorch}[path.suffix](path)


def random_samples(specs):
    for random in map(np.random.default_rng, range(SAMPLES)):
        yield [
            (random.random(shape) if np.dtype(dtype).kind == "f" else np.ones(shape)).astype(dtype)
            for shape, dtype in specs
        ]


def pictures(specs, folder):
    from PIL import Image

    ((shape, dtype),) = specs
    channels_first = shape[1] == 3
    for path in sorted(folder.rglob("*.jpg")):
        values = np.float32(Image.open(path).convert("RGB").resize(shape[2:] if channels_first else shape[1:3])) / 255
        yield [np.ascontiguousarray(values.transpose(2, 0, 1) if channels_first else values, dtype)[None]]


def texts(table):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(table.with_name("tokenizer.json")))
    tokenizer.no_padding()
    for row in csv.DictReader(table.open()):
        yield [ids := np.array([tokenizer.encode(row["text"]).ids]), np.ones_like(ids)]


def samples(specs, data):
    return random_samples(specs) if not data else texts(data) if data.suffix == ".csv" else pictures(specs, data)


def main(source, converted, option=""):
    first = load(Path(source))
    models = [first, load(Path(converted), first[0])]
    if option == "gpu":
        models.append(tflite_on_gpu(Path(converted), models[1][0]))
    data = Path(option) if option not in ("", "gpu") else None
    for inputs in zip(*(samples(specs, data) for specs, _ in models), strict=True):
        print([float(run(own).max()) for (_, run), own in zip(models, inputs, strict=True)])


if __name__ == "__main__":
    main(*sys.argv[1:])
