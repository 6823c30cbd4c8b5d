"""The first stages of Keras's applications, and small networks of the kinds that people write by hand."""

from collections.abc import Callable, Sequence
from pathlib import Path

import keras
import numpy as np
from keras import KerasTensor, layers

from architectures import inputs
from architectures.catalogue import Architecture
from faults.converters import Feeds


def _architecture(name: str, make: Callable[[], keras.Model], added_to: str | None) -> Architecture:
    def write(folder: Path, turn: int) -> tuple[Path, Feeds]:
        keras.backend.clear_session()
        keras.utils.set_random_seed(0)
        model = make()
        (port,) = model.inputs
        if port.dtype == "int32":
            batch = inputs.sentences(port.shape[1])["input_ids"].astype(np.int32)
        else:
            batch = inputs.signals(port.shape[1:], range(max(len(port.shape) - 2, 1)))
        _randomise(model, batch)
        model.save(folder / "model.keras")
        return folder / "model.keras", inputs.one_by_one({port.name: batch})

    return Architecture(f"keras_{name}", write, added_to)


def _randomise(model: keras.Model, batch: np.ndarray) -> None:
    """Nothing stays a constant, and batch norms get the statistics of `batch`."""
    random = np.random.default_rng(0)
    for layer in model.layers:
        is_batch_norm = isinstance(layer, layers.BatchNormalization)
        if is_batch_norm:
            layer.momentum = 0.0
        for weight in layer.trainable_weights:
            if weight.name == "embeddings":
                weight.assign(random.normal(0, 0.5, weight.shape))
            elif is_batch_norm and weight.name == "beta":
                weight.assign(random.normal(0.5, 0.3, weight.shape))
            elif len(np.unique(weight.numpy())) <= 2:  # An LSTM's bias starts as zeros and ones.
                weight.assign(weight.numpy() + random.normal(0, 0.15, weight.shape))
    model(batch, training=True)


def _application(name: str, last: str, side: int = 64, added_to: str | None = None, **options: object) -> Architecture:
    """Cut after the layer `last`, and given a small classifier."""

    def make() -> keras.Model:
        whole = getattr(keras.applications, name)(
            include_top=False, weights=None, input_shape=(side, side, 3), **options
        )
        return keras.Model(whole.input, _classify(whole.get_layer(last).output))

    return _architecture(name.lower(), make, added_to)


def _network(
    name: str,
    shape: Sequence[int],
    body: Callable[[KerasTensor], object],
    dtype: str = "float32",
    added_to: str | None = None,
) -> Architecture:
    def make() -> keras.Model:
        start = keras.Input(shape, batch_size=1, dtype=dtype, name="features")
        return keras.Model(start, body(start))

    return _architecture(name, make, added_to)


def _classify(x: KerasTensor) -> KerasTensor:
    pool = (layers.GlobalAveragePooling1D, layers.GlobalAveragePooling2D, layers.GlobalAveragePooling3D)[x.ndim - 3]
    return layers.Dense(14)(pool()(x))


def _conv(x: KerasTensor, channels: int, size: int = 3, stride: int = 1, activation: str = "relu") -> KerasTensor:
    conv = (layers.Conv1D, layers.Conv2D, layers.Conv3D)[x.ndim - 3](channels, size, stride, "same")
    return layers.Activation(activation)(layers.BatchNormalization()(conv(x)))


def _lenet(x: KerasTensor) -> KerasTensor:
    for channels in (6, 16):
        x = layers.AveragePooling2D(2)(layers.Conv2D(channels, 5, activation="tanh")(x))
    return layers.Dense(10, "softmax")(layers.Dense(48, "tanh")(layers.Flatten()(x)))


def _unet(x: KerasTensor) -> KerasTensor:
    skips = []
    for channels in (8, 16):
        skips.append(_conv(x, channels))
        x = layers.MaxPooling2D()(skips[-1])
    x = _conv(x, 32)
    for skip in reversed(skips):
        x = _conv(layers.Concatenate()([layers.UpSampling2D(interpolation="bilinear")(x), skip]), skip.shape[-1])
    return layers.Softmax()(layers.Conv2D(5, 1)(x))


def _squeezenet(x: KerasTensor) -> KerasTensor:
    x = layers.Conv2D(24, 3, 2, activation="relu")(x)
    for channels in (16, 24, 32):
        narrow = layers.Conv2D(channels // 2, 1, activation="relu")(layers.MaxPooling2D(3, 2, "same")(x))
        x = layers.Concatenate()(
            [layers.Conv2D(channels, size, 1, "same", activation="relu")(narrow) for size in (1, 3)]
        )
    return _classify(x)


def _pyramid(x: KerasTensor) -> list[KerasTensor]:
    """A detector's neck, with two outputs of one shape."""
    fine = _conv(_conv(x, 12, 3, 2, "silu"), 24, 3, 2, "silu")
    coarse = _conv(_conv(fine, 32, 3, 2, "silu"), 24, 1, 1, "silu")
    x = _conv(layers.Add()([fine, layers.UpSampling2D()(coarse)]), 24, activation="silu")
    return [layers.Conv2D(4, 1, name="boxes")(x), layers.Conv2D(4, 1, activation="sigmoid", name="scores")(x)]


def _upscaler(x: KerasTensor) -> KerasTensor:
    x = layers.Conv2D(16, 3, padding="same")(x)
    for _ in range(3):
        branch = layers.Conv2D(16, 3, padding="same")(layers.Conv2D(16, 3, padding="same", activation="relu")(x))
        x = layers.Add()([x, layers.Rescaling(0.5)(branch)])
    rows, columns = x.shape[1:3]
    x = layers.Reshape((rows, columns, 2, 2, 3))(layers.Conv2D(12, 3, padding="same")(x))
    return layers.Reshape((2 * rows, 2 * columns, 3))(layers.Permute((1, 3, 2, 4, 5))(x))


def _generator(x: KerasTensor) -> KerasTensor:
    x = layers.Reshape((4, 4, 24))(layers.Dense(384)(x))
    for channels in (16, 8):
        x = layers.ReLU()(layers.BatchNormalization()(layers.Conv2DTranspose(channels, 4, 2, "same")(x)))
    return layers.Conv2D(3, 3, padding="same", activation="tanh")(x)


def _stylist(x: KerasTensor) -> KerasTensor:
    for channels, groups in ((8, -1), (16, 4), (16, -1)):
        x = layers.Conv2D(channels, 3)(layers.ZeroPadding2D()(x))
        x = layers.Activation("elu")(layers.GroupNormalization(groups)(x))
    return layers.Conv2D(3, 1, activation="sigmoid")(x)


def _atrous(x: KerasTensor) -> KerasTensor:
    x = _conv(x, 16, 3, 2, "hard_silu")
    rates = [
        layers.SeparableConv2D(8, 3, padding="same", dilation_rate=rate, activation="relu")(x) for rate in (1, 2, 4)
    ]
    return layers.UpSampling2D(interpolation="bilinear")(layers.Conv2D(6, 1)(_conv(layers.Concatenate()(rates), 16, 1)))


def _excited(x: KerasTensor) -> KerasTensor:
    for channels in (16, 24, 32):
        x = _conv(x, channels, 7, 2)
        summary = layers.Dense(8, "relu")(layers.GlobalAveragePooling1D(keepdims=True)(x))
        x = layers.Add()([x, layers.Multiply()([_conv(x, channels, 5), layers.Dense(channels, "sigmoid")(summary)])])
    return _classify(x)


def _tabular(x: KerasTensor) -> KerasTensor:
    x = layers.Dense(48, "selu")(x)
    for _ in range(3):
        x = layers.Add()([x, layers.Dense(48)(layers.Dense(48, "relu")(layers.BatchNormalization()(x)))])
    return layers.Dense(6)(x)


def _autoencoder(x: KerasTensor) -> KerasTensor:
    for units in (64, 64, 8, 64):
        x = layers.ReLU()(layers.BatchNormalization()(layers.Dense(units)(x)))
    return layers.Dense(80)(x)


def _text_cnn(x: KerasTensor) -> KerasTensor:
    x = layers.Embedding(inputs.VOCABULARY, 24)(x)
    widths = [layers.GlobalMaxPooling1D()(layers.Conv1D(16, size, activation="relu")(x)) for size in (2, 3, 5)]
    return layers.Dense(5)(layers.Concatenate()(widths))


def _tagger(x: KerasTensor) -> KerasTensor:
    x = layers.Bidirectional(layers.LSTM(16, return_sequences=True))(layers.Embedding(inputs.VOCABULARY, 24)(x))
    return layers.Softmax()(layers.Dense(9)(layers.Dense(32, "relu")(x)))


def _crnn(x: KerasTensor) -> KerasTensor:
    x = layers.MaxPooling2D((1, 2))(_conv(_conv(x, 8, 3, 2), 12))
    x = layers.GRU(24, return_sequences=True)(layers.Reshape((x.shape[1], -1))(x))
    return layers.Dense(20)(x)


def _forecaster(x: KerasTensor) -> KerasTensor:
    x = layers.Conv1D(16, 3, activation="relu")(x)
    return layers.Dense(6)(layers.Dense(24, "tanh")(layers.LSTM(24, unroll=True)(x)))


def _patch_transformer(x: KerasTensor) -> KerasTensor:
    x = layers.Reshape((-1, 32))(layers.Conv2D(32, 8, 8)(x))
    for _ in range(2):
        normed = layers.LayerNormalization()(x)
        query, key, value = (layers.Dense(32)(normed) for _ in range(3))
        weights = layers.Softmax()(layers.Rescaling(32**-0.5)(layers.Dot(2)([query, key])))
        x = layers.Add()([x, layers.Dot((2, 1))([weights, value])])
        x = layers.Add()([x, layers.Dense(32)(layers.Dense(64, "gelu")(layers.LayerNormalization()(x)))])
    return _classify(x)


def _pointnet(x: KerasTensor) -> KerasTensor:
    for channels in (16, 32, 64):
        x = _conv(x, channels, 1)
    return layers.Dense(10)(layers.Dense(32, "relu")(layers.GlobalMaxPooling1D()(x)))


def _video(x: KerasTensor) -> KerasTensor:
    return _classify(layers.Dense(16, "relu")(_conv(_conv(x, 8), 16, 3, 2)))


def _face_embedder(x: KerasTensor) -> KerasTensor:
    x = _conv(x, 16, 3, 2, "leaky_relu")
    for _ in range(2):
        wide = layers.PReLU(shared_axes=(1, 2))(layers.DepthwiseConv2D(3, padding="same", depth_multiplier=2)(x))
        x = layers.MaxPooling2D()(layers.Add()([x, _conv(wide, 16, 1, activation="linear")]))
    return layers.UnitNormalization()(layers.Dense(32)(layers.Flatten()(x)))


ARCHITECTURES = (
    _application("DenseNet121", "conv3_block2_concat"),
    _application("EfficientNetV2B0", "block4a_project_bn", include_preprocessing=False),
    _application("InceptionResNetV2", "block35_1_ac", 75),
    _application("InceptionV3", "mixed1", 75),
    _application("MobileNet", "conv_pw_7_relu", alpha=0.5),
    _application("NASNetMobile", "reduction_concat_stem_2"),
    _application("ResNet50", "conv3_block1_out"),
    _application("ResNet50V2", "conv3_block1_out"),
    _application("VGG16", "block2_pool", 32),
    _application("Xception", "block4_sepconv1_bn", 71),
    _network("atrous", (32, 40, 3), _atrous),
    _network("autoencoder", (80,), _autoencoder),
    _network("crnn", (32, 16, 1), _crnn),
    _network("excited", (256, 2), _excited),
    _network("face_embedder", (40, 32, 3), _face_embedder),
    _network("forecaster", (10, 5), _forecaster),
    _network("generator", (20,), _generator),
    _network("lenet", (28, 28, 1), _lenet),
    _network("patch_transformer", (32, 40, 3), _patch_transformer),
    _network("pointnet", (96, 3), _pointnet),
    _network("pyramid", (64, 48, 3), _pyramid),
    _network("squeezenet", (65, 65, 3), _squeezenet),
    _network("stylist", (24, 32, 3), _stylist),
    _network("tabular", (30,), _tabular),
    _network("tagger", (16,), _tagger, "int32"),
    _network("text_cnn", (32,), _text_cnn, "int32"),
    _network("unet", (32, 48, 3), _unet),
    _network("upscaler", (20, 24, 3), _upscaler),
    _network("video", (6, 16, 16, 3), _video),
)
