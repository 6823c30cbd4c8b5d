"""Faults in a functional Keras model. Each changes one layer of a `.keras` file."""

from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
from keras import layers

from faults import kernels
from faults.kernels import Mutation

_PRODUCTS = (layers.Conv1D, layers.Conv2D, layers.DepthwiseConv1D, layers.DepthwiseConv2D, layers.Dense)
_NORMS = (layers.BatchNormalization, layers.LayerNormalization, layers.GroupNormalization)
_CONFUSED_WITH = {"relu": "elu", "gelu": "silu", "silu": "hard_silu", "sigmoid": "hard_sigmoid", "tanh": "softsign"}


class Site:
    """One layer of a model, with the means to change it."""

    def __init__(self, model: keras.Model, layer: layers.Layer) -> None:
        self.model, self.layer, self.config = model, layer, layer.get_config()

    def placing_names(self) -> list[str]:
        """The layer, and the light ones after it, which a converter may fuse with it."""
        chain = [self.layer]
        while len(chain) <= kernels.FUSED_STEPS:
            readers = [each for each in self.model.layers if _reads(each, chain[-1])]
            if len(readers) != 1 or (readers[0].weights and not isinstance(readers[0], layers.BatchNormalization)):
                break
            chain += readers
        return [each.name for each in chain]

    def save(self, path: Path) -> None:
        self.model.save(path)

    def set(self, **config: object) -> None:
        changed = type(self.layer).from_config(self.config | config)
        self.become(changed)
        changed.set_weights(self.layer.get_weights())

    def become(self, other: layers.Layer, pick: Callable[[object], object] = lambda inputs: inputs) -> None:
        """`pick` chooses what the other layer gets, of this one's inputs."""

        def call(layer: layers.Layer, inputs: object, *more: object, **options: object) -> object:
            return other(pick(inputs)) if layer is self.layer else layer(inputs, *more, **options)

        self.model = keras.models.clone_model(self.model, clone_function=lambda layer: layer, call_function=call)

    def rewrite_kernel(self, change: Callable[[np.ndarray], np.ndarray]) -> None:
        changed = change(self.layer.kernel.numpy().transpose(self._order).copy())
        self.layer.kernel.assign(changed.transpose(np.argsort(self._order)))

    def lose_bias(self) -> None:
        self.layer.bias.assign(np.zeros(self.layer.bias.shape, np.float32))

    @property
    def kernel_shape(self) -> tuple[int, ...] | None:
        return tuple(self.layer.kernel.shape[at] for at in self._order) if isinstance(self.layer, _PRODUCTS) else None

    @property
    def has_bias(self) -> bool:
        return isinstance(self.layer, _PRODUCTS) and self.layer.use_bias

    @property
    def _order(self) -> list[int]:
        """Of the kernel's axes, with the output channels first and the spatial ones last."""
        *spatial, inputs, outputs = range(self.layer.kernel.ndim)
        depthwise = isinstance(self.layer, layers.DepthwiseConv1D | layers.DepthwiseConv2D)
        return [inputs, outputs, *spatial] if depthwise else [outputs, inputs, *spatial]


def sites(path: Path) -> list[Site]:
    model = keras.saving.load_model(path)
    return [Site(model, layer) for layer in model.layers]


def _reads(reader: layers.Layer, writer: layers.Layer) -> bool:
    written = keras.tree.flatten(writer.output)
    return any(each is tensor for each in keras.tree.flatten(reader.input) for tensor in written)


def _activation(at: Site) -> str | None:
    return "relu" if isinstance(at.layer, layers.ReLU) else at.config.get("activation")


def _activate(at: Site, activation: str) -> None:
    if isinstance(at.layer, layers.ReLU):
        at.become(layers.Activation(activation, name=at.layer.name))
    else:
        at.set(activation=activation)


def _pad_at_the_end(at: Site) -> None:
    at.set(padding=[(0, before + after) for before, after in at.layer.padding])


MUTATIONS = (
    *kernels.MUTATIONS,
    Mutation("padding side", lambda at: isinstance(at.layer, layers.ZeroPadding2D), _pad_at_the_end),
    Mutation(
        "other activation",
        lambda at: _activation(at) in _CONFUSED_WITH,
        lambda at: _activate(at, _CONFUSED_WITH[_activation(at)]),
    ),
    Mutation("lost activation", lambda at: _activation(at) in _CONFUSED_WITH, lambda at: _activate(at, "linear")),
    Mutation(
        "lost residual",
        lambda at: isinstance(at.layer, layers.Add),
        lambda at: at.become(layers.Identity(name=at.layer.name), lambda inputs: inputs[-1]),
    ),
    Mutation("epsilon", lambda at: isinstance(at.layer, _NORMS), lambda at: at.set(epsilon=0.01)),
    Mutation("softmax axis", lambda at: isinstance(at.layer, layers.Softmax), lambda at: at.set(axis=-2)),
    Mutation(
        "other resizing",
        lambda at: isinstance(at.layer, layers.UpSampling2D),
        lambda at: at.set(interpolation="bilinear" if at.layer.interpolation == "nearest" else "nearest"),
    ),
    Mutation(
        "order of a concatenation",
        lambda at: isinstance(at.layer, layers.Concatenate),
        lambda at: at.become(layers.Concatenate.from_config(at.config), lambda inputs: inputs[::-1]),
    ),
)
