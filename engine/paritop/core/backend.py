"""The contract between a host worker and the backend of a runtime.

Every method raises whatever the runtime raises, and `UnavailableError` for an option that this machine cannot honour.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol, runtime_checkable

from paritop.core.acceleration import Acceleration
from paritop.core.coded_array import CodedArray
from paritop.core.graph import Graph
from paritop.core.model import ModelInfo
from paritop.core.runtime_options import RuntimeOptions, Shortcut
from paritop.core.tensors import Array, Tensors

if TYPE_CHECKING:  # It needs msgspec, which the environment of a target may lack.
    from paritop.core.definitions import Definitions
    from paritop.core.mixing import MixPlan
    from paritop.core.watching import Change, InnerTensor, Modules


class LoadedModel(Protocol):
    """A model that is ready to run."""

    @property
    def notes(self) -> list[str]:
        """Remarks for the user on what actually runs the model."""

    def run(self, signature: str, inputs: Tensors, output_names: list[str]) -> list[Array]:
        """Return the outputs of these names, in this order."""


@runtime_checkable
class Resettable(Protocol):
    """A loaded model that can return to its initial state faster than it can be loaded again."""

    def reset(self) -> None: ...


@runtime_checkable
class Reusable(Protocol):
    """A loaded model that may be kept while a variant of it runs: one that is `sparing`, or on the usual kernels."""

    is_reusable: bool
    """No run changes it, and its variants take little memory. A `Resettable` one is dropped if a run fails."""


@runtime_checkable
class Accelerated(Protocol):
    """A loaded model that may run on an accelerator."""

    def acceleration(self) -> Acceleration | None:
        """Which accelerator ran the model, or None for the CPU. Call it after a run."""


@runtime_checkable
class TakingShortcuts(Protocol):
    """A loaded model of a runtime that `rounds_by_default`."""

    def shortcuts(self, inputs: Tensors) -> list[Shortcut]:
        """Return the shortcuts that `RuntimeOptions.usual_kernels` would add, for this model on this machine."""


class DecodedConstant(NamedTuple):
    values: Array
    """Its real values, in the shape that the graph gives. They may be a view of the file, in the stored float type."""
    max_error: Array | None = None
    """How far rounding can have moved each element, which is half a quantization step. It broadcasts against `values`.
    None where that follows from the type: for whole numbers, and floats that were rounded to the nearest.
    """


class ModelInspector(Protocol):
    """A view of the operators, the constants and the inner tensors of one signature of a model."""

    def graph(self) -> Graph: ...

    def constant(self, name: str) -> DecodedConstant:
        """Return one of `Graph.constants`."""

    def compute(self, inputs: Tensors, overrides: Tensors, names: Sequence[str]) -> Tensors:
        """Run from the initial state, and return the real values of the tensors of these names.

        Quantized tensors are dequantized. Those that hold no plain numbers, or that the runtime never exposes, are
        left out. An operator that fails to run raises its error.
        Whatever reads a tensor in `overrides` gets that real value instead, while the value that is returned for it
        is still the one that its own operator computes.
        """

    def weights(self, op: str) -> Tensors:
        """Return a float operator's constants by their roles, where it has them. They may be views of the file.

        "kernel" is [out, in / groups, *spatial], or [out, in], or for an LSTM [4 * hidden, in] with the gates in the
        order input, forget, cell, output. The others are "bias", and a normalization's "variance" and "offset".
        An operator that computes `x * factor + shift` from parameters of its own, as a batch norm does, also gives
        "factor" and "shift", worked out in float64. Plain arithmetic with one constant operand needs neither.
        """


@runtime_checkable
class FloatCopyInspector(Protocol):
    """An inspector that can make a float copy. Required of every format that can round."""

    def float_copy(self, constants: Tensors, clips: Mapping[str, tuple[float, float]]) -> ModelInspector:
        """Return the same graph in float32, with no quantizers, casts to narrower floats or integer kernels.

        Every operator keeps its name, and every tensor its name, its shape and its real meaning. The copy takes real
        values in float32 for the inputs that the file has quantized or narrow. An operator that is a delegate's, or
        whose arithmetic is unknown, stays as it is.

        `constants` are used in place of those of their names, and all others have their decoded values. `clips` gives
        the limits, which may be infinite, that tensors in `Graph.grids` are clipped to. No more is left of a range.
        But where integers are read with another scale or zero point than they were written with, the copy scales and
        shifts them as the file does: that is no rounding.
        """


@runtime_checkable
class CodedInspector(Protocol):
    """An inspector that can hand over quantized constants as the file holds them, which saves decoding and copying."""

    def coded_constant(self, name: str) -> tuple[CodedArray, Array] | None:
        """Return what `constant` would, but not yet decoded. None if it takes more than a scale and a zero point."""


@runtime_checkable
class DefiningInspector(Protocol):
    """An inspector that can say exactly how each tensor is computed, which saves running what has not changed."""

    def definitions(self) -> "Definitions": ...


@runtime_checkable
class MixingInspector(Protocol):
    """An inspector that can write a mixed-precision file. Required of formats that have `mixed_activations`."""

    def write_mixed(self, plan: "MixPlan", path: Path) -> list[Path]:
        """Write the whole model with the plan's changes, as a file that users can ship in its place.

        It has the same signatures, the same names and types of inputs and outputs, and the same metadata. Operators and
        tensors keep their names, and nothing that is no longer used stays in it. Return the files, with `path` first.
        """


@runtime_checkable
class BranchingInspector(Protocol):
    """An inspector that can inline the subgraphs of branches."""

    def inlining_branches(self, inputs: Tensors) -> ModelInspector:
        """Return a view in which each branch is replaced by the operators of the body that these inputs take."""


@runtime_checkable
class Float64Inspector(Protocol):
    """An inspector that can compute in float64, more exactly than its runtime."""

    def compute_in_float64(self, inputs: Tensors, overrides: Tensors, names: Sequence[str]) -> Tensors:
        """As `compute`. It may be slow, so `overrides` should leave only a few operators to run."""


@runtime_checkable
class ResumingInspector(Protocol):
    """An inspector that can resume from an earlier run's tensors, and need not start each run from the inputs."""

    def advance(self, inputs: Tensors, names: Sequence[str]) -> Tensors:
        """As `compute`, and keep what later runs on these inputs can start from."""


@runtime_checkable
class ExposingInspector(Protocol):
    """An inspector that can turn inner tensors into outputs, for formats that are `inspectable_on_devices`."""

    def expose(self, inputs: Tensors, names: Sequence[str], path: Path) -> tuple[list[str], dict[str, int], Tensors]:
        """Write a model that returns these tensors, for a device to run.

        Return the names of its inputs, each tensor's position among its outputs, and the values of those tensors
        that are themselves inputs.
        """


@runtime_checkable
class ExtractingInspector(Protocol):
    """An inspector that can write a subgraph as a model, for formats that are `extractable`."""

    def extract(self, operators: Sequence[str], values: Tensors, folder: Path) -> tuple[list[str], list[str]]:
        """Write these operators as a model of their own, and return the names of its inputs and of its outputs."""


@runtime_checkable
class ExampleBackend(Protocol):
    """A backend that can read a model's example inputs, for formats whose inputs have an `example_shape`."""

    def example(self, path: Path) -> Tensors:
        """Return the inputs that the model was exported with."""


@runtime_checkable
class GpuTestingBackend(Protocol):
    """A backend that can test the GPU without a model."""

    def test_gpu(self, in_fp16: bool) -> Acceleration:
        """Compute something in that precision, and name the adapter that did."""


class WatchedModel(Protocol):
    """A decoder that keeps its cache inside, and shows its inner tensors."""

    def reset(self) -> None: ...

    def run(self, signature: str, inputs: Tensors, output_names: list[str]) -> list[Array]: ...

    def watching(self, inputs: Tensors) -> "AbstractContextManager[list[tuple[InnerTensor, Array]]]":
        """A context whose list collects the inner tensors of the run on these inputs, in order.

        The values come from `watching.kept_of`.
        """


@runtime_checkable
class WatchingBackend(Protocol):
    """A backend that loads such decoders as `WatchedModel`s, in place of inspecting their graphs."""

    def watched(self, path: Path, options: RuntimeOptions, change: "Change") -> WatchedModel:
        """Load a decoder so that its inner tensors can be watched. Only a `ModulesBackend` is ever given a change."""


@runtime_checkable
class ModulesBackend(WatchingBackend, Protocol):
    def modules(self, path: Path, new_file: Path) -> "Modules": ...


@runtime_checkable
class NoiseFixingBackend(Protocol):
    """A backend that can make random operators deterministic, for formats whose models have `noises`."""

    def fix_noise(self, path: Path, new_path: Path) -> None:
        """Write the model beside itself, with noise that is the same at every run, and in every such copy."""


class ModelLoader(Protocol):
    """The part of a backend that is needed to run models."""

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
