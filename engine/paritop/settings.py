"""What a caller may choose."""

import glob
import os
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real

from paritop.errors import UsageError

DEFAULT_SAMPLES = 8
MAX_SAMPLES = 10_000
ACCELERATORS = ("xnnpack", "gpu", "gpu-fp16", "nnapi")
DEVICE_ACCELERATORS = ("xnnpack", "nnapi")
"""The accelerators that add a target on devices only, and none on the host."""
PREPROCESSING = ("imagenet", "inception", "caffe", "letterbox", "unit", "pixels")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Choices for a run. Those left at None come from paritop.toml, or else are the defaults."""

    samples: int | None = None
    """Inputs to try on each pair (8)."""
    seed: int | None = None
    """The same seed gives the same inputs (0)."""
    timeout: float | None = None
    """Seconds allowed for loading a model, and for each inference (60)."""
    devices: Sequence[str] | None = None
    """The adb serials that take part. None is every attached device; an empty list never touches adb."""
    poll: bool = False
    """Look for changes once a second, for drives that report none."""
    allow_commands: bool = False
    """Run the commands that paritop.toml declares without asking."""
    layers: Sequence[str] = ()
    """Inner tensors of the sources to compare on every run, passing or not."""
    accelerators: Sequence[str] = ()
    """Any of "xnnpack", "gpu", "gpu-fp16" and "nnapi".

    Each adds a target per device, and the GPU ones on the host too.
    """
    only: Sequence[str] = ()
    """Check only the conversions whose paths match one of these globs."""
    targets: Sequence[str] = ()
    """Check only on the targets with these names."""
    probes: bool | None = None
    """After the samples, try the inputs that are read off the two graphs (True)."""
    data: str | os.PathLike[str] | None = None
    """Real samples for every pair: a folder, a table or an array file. A relative path is from the current folder."""
    preprocessing: str | None = None
    """A preset for pictures, in place of what lies with the models."""
    keep_models: bool = False
    """Leave the models on the devices when paritop ends, so that the next run need not push them."""

    def __post_init__(self) -> None:
        for name, number, kind in (
            ("samples", self.samples, Integral),
            ("seed", self.seed, Integral),
            ("timeout", self.timeout, Real),
        ):
            if number is not None and not isinstance(number, kind):
                raise UsageError(f"{name} must be a {'number' if kind is Real else 'whole number'}, not {number!r}")
        if self.samples is not None and not 1 <= self.samples <= MAX_SAMPLES:
            raise UsageError(f"samples must be from 1 to {MAX_SAMPLES}, not {self.samples}")
        if self.seed is not None and self.seed < 0:
            raise UsageError(f"seed must be 0 or more, not {self.seed}")
        if self.timeout is not None and not 0 < self.timeout < float("inf"):
            raise UsageError(f"timeout must be a positive number of seconds, not {self.timeout}")
        for name in ("devices", "layers", "accelerators", "only", "targets"):
            if isinstance(value := getattr(self, name), str):
                raise UsageError(f"{name} must be a list: write [{value!r}]")
        if self.data is not None and not (os.path.exists(self.data) or glob.glob(os.fspath(self.data), recursive=True)):  # noqa: PTH110, PTH207
            raise UsageError(f"the data {os.fspath(self.data)} does not exist. Check the path")
        if self.preprocessing not in (None, *PREPROCESSING):
            raise UsageError(
                f"there is no preprocessing {self.preprocessing!r}. Choose from: {', '.join(PREPROCESSING)}"
            )
        for name in self.accelerators:
            if name not in ACCELERATORS:
                raise UsageError(f"there is no accelerator {name!r}. Choose from: {', '.join(ACCELERATORS)}")
