"""The contract between a host worker and the backend of a runtime.

Every method raises whatever the runtime raises, and `UnavailableError` for an option that this machine cannot honour.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

from paritop.core.graph import Graph
from paritop.core.model import ModelInfo
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.tensors import Array, Tensors


class LoadedModel(Protocol):
    """A model that is ready to run."""

    @property
    def notes(self) -> list[str]:
        """What really runs the model, where that is worth telling."""

    def run(self, signature: str, inputs: Tensors, output_names: list[str]) -> list[Array]:
        """Return the outputs of these names, in this order."""


@runtime_checkable
class Resettable(Protocol):
    """A loaded model that can return to its initial state faster than it can be loaded again."""

    def reset(self) -> None: ...


class ModelInspector(Protocol):
    """A view of the operators and inner tensors of one signature of a model."""

    def graph(self) -> Graph:
        """Return the operators, in an order in which they can run."""

    def compute(
        self, inputs: Tensors, overrides: Tensors, names: Sequence[str], kernels: Tensors | None = None
    ) -> Tensors:
        """Run from the initial state, and return the real values of the tensors of these names.

        Quantized tensors are dequantized. Those that are no plain tensors, or cannot be reached, are left out.
        Whatever reads a tensor in `overrides` gets that real value instead, while the value that is returned for it
        is still the one that its own operator computes. `kernels` are used in place of those of the operators that
        they are named after, in the layout of `weights`. They are given only where `Graph.takes_kernels`.
        """

    def weights(self, op: str) -> Tensors:
        """Return an operator's constants as floats, under these keys where it has them. They may be views of the file.

        "kernel" is [out, in / groups, *spatial], or [out, in], or for an LSTM [4 * hidden, in] with the gates in the
        order input, forget, cell, output. The others are "bias", and a normalization's "variance" and "offset".
        """


@runtime_checkable
class ResumingInspector(Protocol):
    """What an inspector that need not start each run from the inputs can also do."""

    def advance(self, inputs: Tensors, names: Sequence[str]) -> Tensors:
        """As `compute`, and keep what later runs on these inputs can start from."""


@runtime_checkable
class ExposingInspector(Protocol):
    """What the inspector of a format that is `inspectable_on_devices` can also do."""

    def expose(self, inputs: Tensors, names: Sequence[str], path: Path) -> tuple[list[str], dict[str, int], Tensors]:
        """Write a model that returns these tensors, for a device to run.

        Return the names of its inputs, each tensor's position among its outputs, and the values of those tensors
        that are themselves inputs.
        """


@runtime_checkable
class ExtractingInspector(Protocol):
    """What the inspector of a format that is `extractable` can also do."""

    def extract(self, operators: Sequence[str], values: Tensors, folder: Path) -> tuple[list[str], list[str]]:
        """Write these operators as a model of their own, and return the names of its inputs and of its outputs."""


@runtime_checkable
class ExampleBackend(Protocol):
    """What the backend of a format whose inputs have an `example_shape` can also do."""

    def example(self, path: Path) -> Tensors:
        """Return the inputs that the model was exported with."""


class ModelLoader(Protocol):
    """As much of a runtime as it takes to run models."""

    @property
    def version(self) -> str:
        """The version of the runtime."""

    def load(self, path: Path, options: RuntimeOptions) -> LoadedModel:
        """Make a model ready to run, in its initial state."""


class Backend(ModelLoader, Protocol):
    """One runtime. The module that `Runtime.backend` names defines one as `BACKEND`."""

    def describe(self, path: Path) -> ModelInfo:
        """Read a model's signatures and precision without running it."""

    def inspect(self, path: Path, signature: str, options: RuntimeOptions) -> ModelInspector:
        """Open one signature of a model for the comparison of its layers."""
