"""Small seeded models in every format, made by the real converters.

Each function writes into a folder and returns the model's path. Frameworks load only when a maker needs them.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np


def _keras():
    from paritop.backends.tensorflow.keras.model import keras

    keras.utils.set_random_seed(0)
    return keras


def _tf():
    from paritop.backends.tensorflow.startup import tf

    return tf


def _openvino():
    from paritop.backends.openvino.startup import ov

    return ov


def weights(*shape):
    return np.random.default_rng(0).normal(0, 0.5, shape).astype(np.float32)


def classifier(policy="float32"):
    """A Keras model in memory: pixels `image` (N, 8, 8, 3), through `conv` and `pool`, to `logits` (N, 5)."""
    keras = _keras()
    layers = keras.layers
    image = keras.Input((8, 8, 3), name="image")
    x = layers.Rescaling(1 / 255, name="scale")(image)
    x = layers.Conv2D(16, 3, activation="relu", name="conv", dtype=policy)(x)
    x = layers.Dropout(0.5, name="drop")(x)
    x = layers.GlobalAveragePooling2D(name="pool")(x)
    return keras.Model(image, layers.Dense(5, name="logits", dtype=policy)(x))


def tagger():
    """A Keras model in memory: `ids` below 50 and an ignored `spare`, to a dictionary of two heads."""
    keras = _keras()
    ids, spare = keras.Input((None,), dtype="int32", name="ids"), keras.Input((2,), name="spare")
    x = keras.layers.Embedding(50, 8, name="embed")(ids)
    heads = {"tags": keras.layers.Dense(3, name="tag_head")(x), "mood": keras.layers.Dense(2, name="mood_head")(x)}
    return keras.Model({"ids": ids, "spare": spare}, heads)


def recurrent():
    """A Keras model in memory whose LSTM keeps its state from run to run: `steps` (1, 4, 3) to `memory` (1, 6)."""
    keras = _keras()
    steps = keras.Input(batch_shape=(1, 4, 3), name="steps")
    return keras.Model(steps, keras.layers.LSTM(6, stateful=True, unroll=True, name="memory")(steps))


def keras_file(folder, model=None, name="net.keras"):
    (model or classifier()).save(folder / name)
    return folder / name


def exported(folder, model=None, name="saved_model"):
    (model or classifier()).export(str(folder / name), verbose=False)
    return folder / name


def saved_functions(folder, name="saved_model", module=None, **functions):
    """A SavedModel with one signature for each function of a float `x` (N, 4)."""
    tf = _tf()
    spec = tf.TensorSpec([None, 4], name="x")
    traced = {key: tf.function(one, autograph=False).get_concrete_function(spec) for key, one in functions.items()}
    tf.saved_model.save(module or tf.Module(), str(folder / name), signatures=traced)
    return folder / name


def two_signatures(folder, name="saved_model"):
    """`encode` gives `code` = tanh(x @ weights(4, 3)), and `shift` gives `up` = x + 1 and `down` = x - 1."""
    tf = _tf()
    module = tf.Module()
    module.kernel = tf.Variable(weights(4, 3))
    return saved_functions(
        folder,
        name,
        module,
        encode=lambda x: {"code": tf.tanh(tf.matmul(x, module.kernel, name="product"))},
        shift=lambda x: {"up": x + 1, "down": x - 1},
    )


def accumulator(folder, name="saved_model"):
    """A SavedModel whose `total` is 10 plus the sum of every `x` so far."""
    tf = _tf()
    module = tf.Module()
    module.total = tf.Variable(10.0)
    return saved_functions(
        folder, name, module, serving_default=lambda x: {"total": module.total.assign_add(tf.reduce_sum(x))}
    )


def frozen_graph(folder, model=None, name="net.pb"):
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    tf, model = _tf(), model or classifier()
    spec = tf.TensorSpec(model.input.shape, model.input.dtype, name=model.input.name)
    traced = tf.function(lambda x: model(x), autograph=False).get_concrete_function(spec)
    (folder / name).write_bytes(convert_variables_to_constants_v2(traced).graph.as_graph_def().SerializeToString())
    return folder / name


def tflite(folder, saved_model, name="net.tflite", int8=False, flex=False, custom=False):
    """Convert a SavedModel. `int8` calibrates on the inputs of `classifier`."""
    tf = _tf()
    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved_model))
    converter.allow_custom_ops = custom
    if flex:
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    if int8:
        images = np.random.default_rng(0).uniform(0, 255, (16, 1, 8, 8, 3)).astype(np.float32)
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([image] for image in images)
    (folder / name).write_bytes(converter.convert())
    return folder / name


def beyond_builtins(folder, name="saved_model"):
    """A SavedModel of `y` = erf(x) + prod(x), through Erf and MatrixDeterminant, which TFLite lacks."""
    tf = _tf()
    return saved_functions(
        folder, name, serving_default=lambda x: {"y": tf.math.erf(x) + tf.linalg.det(tf.linalg.diag(x))[:, None]}
    )


def openvino_ir(folder, source, name="net.xml", fp16=False):
    """Convert a model's file or folder as `ovc` does."""
    ov = _openvino()
    ov.save_model(ov.convert_model(str(source)), folder / name, compress_to_fp16=fp16)
    return folder / name


def built_ir(folder, build, name="net.xml", dtype="f32"):
    """An IR from `build(opset, x)`, which returns the outputs for an input `x` (1, 4)."""
    ov = _openvino()
    x = ov.opset13.parameter([1, 4], getattr(ov.Type, dtype), name="x")
    nodes = build(ov.opset13, x)
    sinks = [node for node in nodes if node.get_type_name() == "Assign"]
    results = [ov.opset13.result(node) for node in nodes if node not in sinks]
    ov.save_model(ov.Model(results, sinks, [x]), folder / name, compress_to_fp16=False)
    return folder / name


def delegate(folder):
    """Build an external delegate that takes the operators whose builtin code is its option `op`, and skips them."""
    source, library = Path(__file__).with_name("skip_delegate.c"), folder / "libskip.so"
    subprocess.run(
        [sys.executable, "-m", "ziglang", "cc", "-shared", "-fPIC", "-O1", "-o", library, source], check=True
    )
    return library
