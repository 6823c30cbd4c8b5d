"""Which targets compute on something other than a CPU."""

from typing import TYPE_CHECKING

from paritop.targets.host import HostTarget
from paritop.targets.target import Target

if TYPE_CHECKING:
    from paritop.targets.adb.options import Accelerator


def is_accelerator(target: Target) -> bool:
    """Whether a target computes on an accelerator.

    A vendor's program does not count: it starts anew for each sample, so every run is a first one.
    """
    if isinstance(target, HostTarget):
        options = target.options
        return bool(options.gpu or options.plugin or options.delegate or options.providers or options.device != "CPU")
    return _on_device(target) is not None


def is_gpu(target: Target) -> bool:
    """Whether it is the `gpu` or the `gpu-fp16` of the host or of a device."""
    if isinstance(target, HostTarget):
        return bool(target.options.gpu)
    accelerator = _on_device(target)
    return bool(accelerator and accelerator.is_gpu)


def _on_device(target: Target) -> "Accelerator | None":
    from paritop.targets.adb.configured_target import ConfiguredDeviceTarget  # Only a check on a device needs it.

    return target.setup.accelerator if isinstance(target, ConfiguredDeviceTarget) else None
