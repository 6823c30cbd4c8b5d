"""The ways to run a model on one device with paritop's own runner."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path

from paritop.config.devices import DelegateRule, DevicesRule
from paritop.core.model import Model, Precision
from paritop.core.paths import StampedFiles
from paritop.targets.adb.options import BUILT_IN_ACCELERATORS, Accelerator, ConfiguredPath, DeviceOptions
from paritop.targets.adb.target import DeviceTarget
from paritop.targets.target import ReportStage, Session, Target


@dataclass(frozen=True)
class ConfiguredDeviceTarget:
    device_target: DeviceTarget
    name: str
    setup: DeviceOptions

    @property
    def device(self) -> str:
        return self.device_target.device

    @property
    def slots(self) -> int:
        return self.device_target.slots

    @property
    def approval(self) -> str:
        """The native code that the user must approve. The text names no device, so one approval covers them all."""
        return " and ".join(self._native_code())

    def open(
        self, model: Model, timeout: float, stage: ReportStage, expose: Sequence[str] = ()
    ) -> AbstractAsyncContextManager[Session]:
        return self.device_target.open_as(self.name, self.setup, model, timeout, stage)

    def _native_code(self) -> Iterator[str]:
        if (accelerator := self.setup.accelerator) and accelerator.sources:
            library, *files = (source.text for source in accelerator.sources)
            options = "".join(f" {name}={value}" for name, value in accelerator.options)
            yield f"the delegate `{library}{options}`{''.join(f' with `{file}`' for file in files)} on devices"
        if self.setup.libraries:
            yield f"the libraries {', '.join(f'`{source.text}`' for source in self.setup.libraries)} on devices"


def builtin_targets(
    device: DeviceTarget,
    rule: DevicesRule,
    folder: Path,
    files: Mapping[str, StampedFiles],
    accelerators: Collection[str],
) -> list[Target]:
    """A device's targets: the CPU first, then the accelerators of `rule` and of `accelerators`, and the delegates."""
    own = tuple(ConfiguredPath(text, files.get(text, ())) for text in rule.libraries)
    chosen = {
        name: each for name, each in BUILT_IN_ACCELERATORS.items() if name in accelerators or name in rule.accelerators
    }
    chosen |= {each.name: _external(each, files) for each in rule.delegate}
    return [
        ConfiguredDeviceTarget(device, device.name, DeviceOptions(own)) if own else device,
        *(
            ConfiguredDeviceTarget(device, f"{device.name}/{name}", DeviceOptions(own, each))
            for name, each in chosen.items()
        ),
    ]


def _external(rule: DelegateRule, files: Mapping[str, StampedFiles]) -> Accelerator:
    return Accelerator(
        kind="external",
        title=f"the delegate {rule.name}",
        precision=Precision(rule.precision),
        sources=tuple(ConfiguredPath(text, files.get(text, ())) for text in (rule.library, *rule.files)),
        options=tuple(
            (name, str(value).lower() if isinstance(value, bool) else str(value))
            for name, value in rule.options.items()
        ),
    )
