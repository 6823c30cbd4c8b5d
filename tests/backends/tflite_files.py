"""TFLite files, written by hand or by the real converter, and ways to run them."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from backends import makers
from backends.support import IMAGES
from paritop.backends.litert.backend import BACKEND as litert
from paritop.backends.tensorflow.startup import tf
from paritop.core.runtime_options import RuntimeOptions

INF = float("inf")
CODES = np.random.default_rng(0).integers(-7, 8, (4, 64)).astype(np.int8)
PICTURES = IMAGES / 255
WIDE = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
RECIPES = {
    "dynamic": ("int8_dynamic", {}),
    "fp16": ("fp16", {"types": [tf.float16]}),
    "int8": ("int8", {"samples": PICTURES}),
    "int8 ends": ("int8", {"samples": PICTURES, "ends": tf.int8}),
    "uint8 ends": ("int8", {"samples": PICTURES, "ends": tf.uint8}),
    "16x8": ("int16x8", {"samples": PICTURES, "ops": WIDE}),
}


class Net:
    """A file written by hand. Tensors are referred to by name, and those called x... and y... are its ends."""

    def __init__(self):
        self.model = schema.ModelT()
        self.model.version, self.model.subgraphs, self.model.operatorCodes = 3, [], []
        self.model.buffers = [schema.BufferT()]
        self.subgraph()

    def subgraph(self):
        self.graph, self.places = schema.SubGraphT(), {None: -1}
        self.graph.tensors, self.graph.operators, self.graph.inputs, self.graph.outputs = [], [], [], []
        self.model.subgraphs.append(self.graph)

    def tensor(self, name, shape, dtype="float32", scale=None, zero=0, data=None):
        tensor, self.places[name] = schema.TensorT(), len(self.graph.tensors)
        tensor.name, tensor.shape, tensor.type = name, list(shape), getattr(schema.TensorType, dtype.upper())
        if scale is not None:
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale, tensor.quantization.zeroPoint = np.ravel(scale).tolist(), [zero] * np.size(scale)
        if data is not None:
            tensor.buffer, buffer = len(self.model.buffers), schema.BufferT()
            buffer.data = np.frombuffer(data.tobytes(), np.uint8)
            self.model.buffers.append(buffer)
        {"x": self.graph.inputs, "y": self.graph.outputs}.get(name[0], []).append(self.places[name])
        self.graph.tensors.append(tensor)
        return tensor

    def constant(self, name, values, dtype="float32", scale=None):
        return self.tensor(name, np.shape(values), dtype, scale, data=np.asarray(values, dtype))

    def op(self, kind, inputs, output, options="", **values):
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, kind)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.inputs, operator.outputs = [self.places[name] for name in inputs], [self.places[output]]
        if options:
            slot = "Options" if hasattr(schema.BuiltinOptions, f"{options}Options") else "Options2"
            table = getattr(schema, f"{options}OptionsT")()
            vars(table).update(values)
            setattr(operator, f"builtin{slot}", table)
            setattr(operator, f"builtin{slot}Type", getattr(getattr(schema, f"Builtin{slot}"), f"{options}Options"))
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)

    def write(self, folder):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        (folder / "net.tflite").write_bytes(builder.Output())
        return folder / "net.tflite"


def opened(path, **options):
    return litert.inspect(path, litert.describe(path).signatures[0].name, RuntimeOptions(**options))


def result(inspector, x, name="y"):
    return inspector.compute({"x": x}, {}, [name])[name]


def outputs(inspector, path, x):
    signature = litert.describe(path).signatures[0]
    names = [spec.name for spec in signature.outputs]
    return np.concatenate(list(inspector.compute({signature.inputs[0].name: x}, {}, names).values()), None)


def decibels(actual, expected):
    return 10 * np.log10(np.sum(expected**2) / (np.sum((actual - expected) ** 2, dtype=np.float64) + 1e-30))


def put_back(converted, source):
    """For each rounded constant, the source's that lies within its rounding."""
    exact = [source.constant(name).values for name in source.graph().constants]
    found = {}
    for name, constant in converted.graph().constants.items():
        if constant.stored_as.rounds:
            values, error = converted.constant(name)
            room = np.abs(values, dtype=np.float32) * 1e-3 + 1e-7 + (0 if error is None else error)
            found[name] = next(one for one in exact if one.shape == values.shape and (abs(one - values) <= room).all())
    return found


def convert(saved, path, samples=None, types=(), ops=None, ends=None, optimization=tf.lite.Optimize.DEFAULT):
    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved))
    converter.optimizations, converter.target_spec.supported_types = [optimization], list(types)
    if samples is not None:
        converter.representative_dataset = lambda: ([sample[None]] for sample in samples)
    if ops:
        converter.target_spec.supported_ops = [ops]
    if ends:
        converter.inference_input_type = converter.inference_output_type = ends
    path.write_bytes(converter.convert())
    return path


def int4_dense(blockwise):
    """Its kernel is `CODES` times the scales."""
    net = Net()
    scales = np.array([[0.5, 0.25], [1, 2], [0.125, 4], [2, 1]] if blockwise else [[0.5], [1], [0.125], [2]])
    net.tensor("x", (1, 64))
    nibbles = CODES.view(np.uint8).reshape(-1, 2) & 15
    kernel = net.tensor("kernel", CODES.shape, "int4", scales, data=nibbles[:, 0] | nibbles[:, 1] << 4)
    if blockwise:
        net.constant("scales", scales, "float16")
        kernel.quantization, blocks = schema.QuantizationParametersT(), schema.BlockwiseQuantizationT()
        blocks.scales, blocks.zeroPoints, blocks.blockSize = net.places["scales"], -1, 32
        kernel.quantization.details = blocks
        kernel.quantization.detailsType = schema.QuantizationDetails.BlockwiseQuantization
    net.tensor("y", (1, 4))
    net.op("FULLY_CONNECTED", ["x", "kernel", None], "y", "FullyConnected")
    return net, scales


def convolutions(folder, recipes):
    """A small detector's parts on `PICTURES`, as "fp32" and by each of these `RECIPES`."""
    random, nn = np.random.default_rng(0), tf.nn
    shapes = [(3, 3, 3, 48), (48,), (3, 3, 48, 1), (48,), (1, 1, 96, 32), (32,), (32, 40), (40,)]
    first, bias1, depthwise, bias2, last, bias3, matrix, bias4 = (
        random.normal(0, 0.2, shape).astype(np.float32) for shape in shapes
    )

    @tf.function(input_signature=[tf.TensorSpec([None, 8, 8, 3])], autograph=False)
    def run(x):
        x = nn.relu(nn.conv2d(x, first, 1, "SAME") + bias1)
        inner = nn.relu6(nn.depthwise_conv2d(x, depthwise, (1, 1, 1, 1), "SAME") + bias2)
        x = nn.conv2d(nn.max_pool2d(tf.concat([x + inner, inner], 3), 2, 2, "VALID"), last, 1, "SAME") + bias3
        x *= tf.sigmoid(x)
        return {"map": x, "logits": tf.reduce_mean(x, (1, 2)) @ matrix + bias4}

    tf.saved_model.save(tf.Module(), str(saved := folder / "saved"), signatures=run)
    paths = {name: convert(saved, folder / f"{name}.tflite", **RECIPES[name][1]) for name in recipes}
    return paths | {"fp32": makers.tflite(folder, saved)}


def branches_of_many_kinds(folder):
    """Each output is one kind of operator, on the input. Returns it in float32 and int8, and an input."""
    kernel, nn = makers.weights(3, 3, 4, 4), tf.nn

    @tf.function(input_signature=[tf.TensorSpec([1, 4, 4, 4])], autograph=False)
    def branches(x):
        other, edges = tf.transpose(x, (0, 2, 1, 3)), [[0, 0], [1, 1], [1, 0], [0, 0]]
        five = tf.reshape(x, (1, 2, 2, 4, 4))
        results = [
            *(each(x, other) for each in (tf.add, tf.subtract, tf.multiply, tf.maximum, tf.minimum, tf.matmul)),
            *(each(x) for each in (tf.abs, tf.sigmoid, tf.tanh, nn.softmax, nn.relu, nn.relu6, nn.leaky_relu)),
            *(each(x, 1) for each in (tf.reduce_mean, tf.reduce_max, tf.reduce_min, tf.reduce_sum)),
            *(each(x, 2, 2, "VALID") for each in (nn.max_pool2d, nn.avg_pool2d)),
            *(tf.image.resize(x, (8, 8), method) for method in ("bilinear", "nearest")),
            *(tf.pad(x, edges, *each) for each in ((), ("REFLECT",), ("CONSTANT", 0.5))),
            *tf.split(x, 2, 3),
            *tf.split(x, [1, 3], 3),
            tf.concat([x, nn.relu(other)], 3),
            tf.stack([x, other]),
            tf.gather(x, [3, 0, 0], axis=2),
            tf.slice(x, (0, 1, 1, 0), (1, 2, 2, 3)),
            x[:, ::2, None],
            tf.transpose(five, (0, 3, 1, 2, 4)),
            x * kernel[0, 0, 0] - kernel[0, 0, 1],
            tf.maximum(x, 0.25),
            nn.conv2d(x, kernel, 1, "SAME") + kernel[0, 0, 0],
            nn.conv2d(x, kernel[:, :, :2], 1, "SAME"),
            nn.depthwise_conv2d(x, kernel[..., :1], (1, 1, 1, 1), "SAME", dilations=(2, 2)),
            nn.conv2d_transpose(x, kernel, (1, 8, 8, 4), 2) + kernel[0, 0, 0],
            tf.reshape(x, (16, 4)) @ kernel[0, 0] + kernel[1, 1, 1],
            nn.l2_normalize(x, 3),
            nn.gelu(x, approximate=True),
            tf.exp(x),
        ]
        return {f"y{at}": each for at, each in enumerate(results)}

    tf.saved_model.save(tf.Module(), str(folder / "saved"), signatures=branches)
    x = np.random.default_rng(0).uniform(-2, 2, (1, 4, 4, 4)).astype(np.float32)
    path = convert(folder / "saved", folder / "int8.tflite", np.concatenate([x, x * 1.2]))
    return makers.tflite(folder, folder / "saved"), path, x
