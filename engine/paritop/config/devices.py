"""The [devices] table of paritop.toml."""

import re
from typing import Literal, get_args

from paritop.config.table import Table, Text

AcceleratorName = Literal["xnnpack", "gpu", "gpu-fp16", "nnapi"]
COORDINATES = re.compile(r"\w[\w.-]+:\w[\w.-]*:\w[\w.+-]*", re.ASCII)
"""Maven's GROUP:ARTIFACT:VERSION."""


class DelegateRule(Table, frozen=True):
    name: Text
    library: Text
    """A file in the folder, or else whatever the device's linker finds by that name."""
    files: tuple[Text, ...] = ()
    """Pushed beside the library."""
    options: dict[str, str | int | float | bool] = {}
    precision: Literal["fp32", "fp16"] = "fp32"

    def __post_init__(self) -> None:
        if self.name in get_args(AcceleratorName):
            raise ValueError(f"`name` {self.name} belongs to a built-in accelerator. Choose another")
        if "\0" in "".join(map(str, (self.library, *self.options, *self.options.values()))):
            raise ValueError("A zero character cannot be passed to a delegate. Remove it")


class DevicesRule(Table, frozen=True):
    accelerators: tuple[AcceleratorName, ...] = ()
    libraries: tuple[Text, ...] = ()
    """The user's own builds of the runtimes: AAR, APK or .so files, or Maven coordinates."""
    delegate: tuple[DelegateRule, ...] = ()
    keep_models: bool = False
    """Leave the models on the devices when paritop ends."""

    def __post_init__(self) -> None:
        names = [each.name for each in self.delegate]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"`delegate` {twice} is given twice. Rename one")

    @property
    def files(self) -> tuple[str, ...]:
        """The paths that it names, which are watched."""
        own = (entry for entry in self.libraries if not COORDINATES.fullmatch(entry))
        return (*own, *(path for each in self.delegate for path in (each.library, *each.files)))
