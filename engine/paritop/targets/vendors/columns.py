"""The [[runner]] tables of paritop.toml, as targets."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from paritop.config.runners import RunnerRule
from paritop.core.paths import StampedFiles
from paritop.targets.adb.target import DeviceTarget
from paritop.targets.target import Target
from paritop.targets.vendors.target import CommandTarget


def runner_columns(
    device: DeviceTarget, rules: Sequence[RunnerRule], folder: Path, files: Mapping[str, StampedFiles]
) -> list[Target]:
    return [
        CommandTarget(device, rule, folder, {pattern: files.get(pattern, ()) for pattern in rule.files})
        for rule in rules
    ]
