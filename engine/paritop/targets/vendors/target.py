"""One [[runner]] on one connection of one device, as a place to run models."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from paritop.config.runners import RunnerRule
from paritop.core.concurrency import run_in_thread
from paritop.core.model import Model
from paritop.core.paths import StampedFiles, matches_any
from paritop.errors import ModelError, UnavailableError
from paritop.events import Stage
from paritop.targets.adb.target import DeviceTarget
from paritop.targets.target import ReportStage, Session, Target
from paritop.targets.vendors.approval import approval_text
from paritop.targets.vendors.llama_session import LlamaSession
from paritop.targets.vendors.presets import program_for
from paritop.targets.vendors.presets.llama_cpp import LlamaResults
from paritop.targets.vendors.session import VendorSession
from paritop.targets.vendors.staging import prepared_model, pushed_files, snapshot
from paritop.workspace.snapshots import SnapshotStore


@dataclass(frozen=True)
class VendorTarget:
    device_target: DeviceTarget
    rule: RunnerRule = field(hash=False)
    folder: Path
    files: Mapping[str, StampedFiles] = field(hash=False)
    """What each of the rule's paths names."""

    @property
    def name(self) -> str:
        return f"{self.device}/{self.rule.name}"

    @property
    def device(self) -> str:
        return self.device_target.device

    @property
    def slots(self) -> int:
        return self.device_target.slots

    @cached_property
    def approval(self) -> str:
        return approval_text(self.rule, self.folder, self.files)

    @asynccontextmanager
    async def open(
        self, model: Model, timeout: float, stage: ReportStage, expose: Sequence[str] = ()
    ) -> AsyncIterator[Session]:
        rule, tool, device = self.rule, program_for(self.rule), self.device_target
        if expose:
            raise UnavailableError(f"{tool.title} returns no inner tensors")
        if rule.models and not matches_any(model.name.lower(), map(str.lower, rule.models)):
            raise UnavailableError(f"{rule.name} takes only {', '.join(rule.models)}")
        tool.admit(model)
        await self._require_shell()
        pushed = pushed_files(rule.push, self.files)
        async with AsyncExitStack() as stack:
            scratch = stack.enter_context(closing(SnapshotStore())).new_folder()
            try:
                if tool.prepare:
                    stage(Stage.PREPARING)
                    bundle = await prepared_model(tool, model, self.folder, scratch)
                else:
                    bundle = await tool.bundle(model, scratch)
                program = await run_in_thread(lambda: snapshot(pushed, scratch / "program")) if pushed else None
                await stack.enter_async_context(
                    device.storage.holding([program, bundle] if program else [bundle], stage)
                )
            except OSError as error:
                raise ModelError(f"A file for {self.name} could not be copied ({error}). Rerun") from None
            kind = LlamaSession if isinstance(tool, LlamaResults) else VendorSession
            yield kind(device.connection, tool, model, bundle.main, program, rule.timeout or timeout, scratch)

    async def _require_shell(self) -> None:
        """Raise UnavailableError unless the device has adb's shell protocol. paritop's own runner need not fit it."""
        status = self.device_target.status
        if status.state != "device":
            raise UnavailableError(status.problem)
        if "shell_v2" not in await self.device_target.connection.features():
            raise UnavailableError((await self.device_target.identify()).problem)


def vendor_targets(
    device: DeviceTarget, rules: Sequence[RunnerRule], folder: Path, files: Mapping[str, StampedFiles]
) -> list[Target]:
    return [
        VendorTarget(device, rule, folder, {pattern: files.get(pattern, ()) for pattern in rule.files})
        for rule in rules
    ]
