"""The columns of the matrix: the host's targets, then each device's."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from paritop.config.schema import Config, TargetRule
from paritop.core.paths import StampedFiles
from paritop.core.runtime_options import RuntimeOptions
from paritop.results import HOST
from paritop.runners.workers import HostWorkers
from paritop.targets.adb.configured_target import builtin_targets
from paritop.targets.adb.target import DeviceTarget
from paritop.targets.host import HostTarget
from paritop.targets.target import Target
from paritop.targets.vendors.target import vendor_targets


def host_targets(config: Config, folder: Path, workers: HostWorkers) -> dict[str, HostTarget]:
    """`host` is always the first. A [[target]] of that name changes its options."""
    return {HOST: HostTarget(workers)} | {rule.name: _target(rule, folder, workers) for rule in config.target}


def device_targets(
    devices: Iterable[DeviceTarget],
    config: Config,
    folder: Path,
    files: Mapping[str, StampedFiles],
    accelerators: Collection[str],
) -> dict[str, Target]:
    return {
        target.name: target
        for device in devices
        for target in (
            *builtin_targets(device, config.devices, folder, files, accelerators),
            *vendor_targets(device, config.runner, folder, files),
        )
    }


def _target(rule: TargetRule, folder: Path, workers: HostWorkers) -> HostTarget:
    is_path = "/" in rule.delegate or (rule.delegate and (folder / rule.delegate).is_file())
    options = RuntimeOptions(
        threads=rule.threads,
        providers=rule.providers,
        xnnpack=rule.xnnpack,
        reference_kernels=rule.reference_kernels,
        delegate=str(folder / rule.delegate) if is_path else rule.delegate,
        delegate_options={
            name: str(value).lower() if isinstance(value, bool) else str(value)
            for name, value in rule.delegate_options.items()
        },
        device=rule.device,
        precision=rule.precision,
    )
    implied = min(rule.implied_runtimes(), default="") if rule.name != HOST else ""
    return HostTarget(workers, rule.name, rule.runtime or implied, options)
