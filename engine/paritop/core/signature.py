"""One way to call a model, with what its graph says about the sizes of its inputs."""

from dataclasses import dataclass

from paritop.core.tensors import TensorSpec


@dataclass(frozen=True)
class Branch:
    """An operator that chooses between two subgraphs by an input's values."""

    name: str
    condition: str
    """The tensor that decides. It is empty if that cannot be read."""
    inputs: tuple[str, ...] = ()
    """The model's inputs that the condition depends on."""


@dataclass(frozen=True)
class SizeThreshold:
    """A number that a graph compares a size or a position with, such as the length of a sliding window."""

    value: int
    stride: int = 1
    """How many elements of the input correspond to one element of the size that is compared."""
    is_table: bool = False
    """It is the size of a constant that is cut to fit the input, and so cannot fit a larger one."""
    decides_branch: bool = False
    of_positions: bool = False
    """It concerns the numbers of the positions, as RoPE's lengths do, and not how many tokens there are."""


@dataclass(frozen=True)
class WindowSizes:
    """How a graph's convolutions and poolings constrain the size of an input's axis."""

    stride: int = 1
    """The combined stride of all the windows."""
    exact_fit: int = 1
    """At this size, and at any that is whole strides larger, no window leaves a remainder."""
    steps: tuple[int, ...] = ()
    """Amounts to subtract from an exact fit, so that one window leaves a remainder and its rounding mode shows."""
    least: int = 1
    """The least size at which every pooling window fits its input. Below it, some runtimes refuse and others do not."""

    def sizes_near(self, usual: int) -> list[int]:
        lowest = max(usual, self.least + max(self.steps, default=0))
        start = lowest + (self.exact_fit - lowest) % self.stride
        return [start - step for step in (0, *self.steps)] if self.steps else []


@dataclass(frozen=True, kw_only=True)
class Signature:
    """One way to call a model. Tensors are in the order of the file's graph."""

    name: str = ""
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    fixed_arguments: tuple[tuple[int, int | float | bool | str | None], ...] = ()
    """The inputs that are no tensors: the position of each, and the value that it was exported with."""
    method: str = ""
    """Its name in the file, if a program that runs the file's first method would run another."""
    named_sizes: tuple[int, ...] = ()
    """The constants in its slices, reshapes and masks."""
    cuts: tuple[int, ...] = ()
    """The `named_sizes` at which a slice begins or ends."""
    size_thresholds: tuple[SizeThreshold, ...] = ()
    windows: WindowSizes = WindowSizes()
    largest_clip: float = 0.0
    """The largest magnitude at which it clips or compares a float."""
    has_attention: bool = False
    pair_scores: int = 0
    """How many attention scores it may compute at once for each pair of positions: a generous guess at its heads."""
    branches: tuple[Branch, ...] = ()
    counts_its_mask: bool = False
    """Its attention takes only the number of tokens from the mask, so padding must come on the right."""
    windowed_caches: tuple[tuple[str, int], ...] = ()
    """Inputs that hold a window of keys or values, with its length. They have that length from the first token on."""
