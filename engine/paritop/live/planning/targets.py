"""The columns of the matrix: the host's targets, then each device's."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from paritop.config.schema import Config, TargetRule
from paritop.core.model import UserPython
from paritop.core.paths import StampedFiles
from paritop.core.runtime_options import RuntimeOptions
from paritop.live.planning.controls import Controls
from paritop.results import HOST
from paritop.runners.workers import HostWorkers
from paritop.targets.adb.monitor import DeviceMonitor
from paritop.targets.host import GPU_OPTIONS, HostTarget
from paritop.targets.target import Target

if TYPE_CHECKING:
    from paritop.targets.adb.target import DeviceTarget


class TargetList:
    """The targets as of the last `update`, and the monitor that finds the devices among them."""

    def __init__(self, workers: HostWorkers, controls: Controls, on_change: Callable[[], None], follow: bool) -> None:
        """Without `follow` the first list of devices stands, so that one which drops out keeps its cells."""
        self.monitor = DeviceMonitor(controls.settings.devices, on_change)
        self.current: dict[str, Target] = {}
        self._workers, self._controls, self._follow = workers, controls, follow
        self._devices: list[DeviceTarget] | None = None

    def update(self, config: Config, folder: Path, files: Mapping[str, StampedFiles]) -> dict[str, Target]:
        if self.monitor.listed and (self._follow or self._devices is None):
            self._devices = [device for _, device in sorted(self.monitor.targets.items())]
        for device in self._devices or ():
            device.storage.keep_models = self._controls.settings.keep_models or config.devices.keep_models
        self.current = {
            **host_targets(config, folder, self._workers),
            **gpu_targets({*config.devices.accelerators, *self._controls.settings.accelerators}, self._workers),
            **device_targets(self._devices or (), config, folder, files, self._controls.settings.accelerators),
        }
        return self.current


def host_targets(config: Config, folder: Path, workers: HostWorkers) -> dict[str, HostTarget]:
    """The host's targets by name, `host` first. A [[target]] of that name changes its options."""
    return {HOST: HostTarget(workers)} | {rule.name: _target(rule, folder, workers) for rule in config.target}


def gpu_targets(accelerators: Collection[str], workers: HostWorkers) -> dict[str, HostTarget]:
    chosen = {f"{HOST}/{name}": options for name, options in GPU_OPTIONS.items() if name in accelerators}
    return {name: HostTarget(workers, name, options=options) for name, options in chosen.items()}


def device_targets(
    devices: Collection["DeviceTarget"],
    config: Config,
    folder: Path,
    files: Mapping[str, StampedFiles],
    accelerators: Collection[str],
) -> dict[str, Target]:
    if not devices:
        return {}
    from paritop.targets.adb.configured_target import builtin_targets
    from paritop.targets.vendors.target import vendor_targets

    return {
        target.name: target
        for device in devices
        for target in (
            *builtin_targets(device, config.devices, folder, files, accelerators),
            *vendor_targets(device, config.runner, folder, files),
        )
    }


def _as_texts(options: Mapping[str, object]) -> dict[str, str]:
    return {name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in options.items()}


def _target(rule: TargetRule, folder: Path, workers: HostWorkers) -> HostTarget:
    options = RuntimeOptions(
        threads=rule.threads,
        providers=rule.providers,
        xnnpack=rule.xnnpack,
        reference_kernels=rule.reference_kernels,
        delegate=rule.delegate_from(folder),
        delegate_options=_as_texts(rule.delegate_options),
        plugin=rule.plugin_from(folder),
        plugin_options=_as_texts(rule.plugin_options),
        device=rule.device,
        precision=rule.precision,
        dynamic_quantization=rule.dynamic_quantization,
        kv_cache_quantization=rule.kv_cache_quantization,
        fp16_storage=rule.fp16_storage,
        fp16_arithmetic=rule.fp16_arithmetic,
    )
    implied = min(rule.implied_runtimes(), default="") if rule.name != HOST else ""
    python = UserPython(rule.python, str(folder)) if rule.python else None
    return HostTarget(workers, rule.name, rule.runtime or implied, options, python)
