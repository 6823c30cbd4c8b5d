"""One [[runner]] on one connection of one device, as a place to run models."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from paritop.config.runners import RunnerRule
from paritop.core.model import Model
from paritop.core.paths import StampedFiles, matches_any
from paritop.errors import ModelError, UnavailableError
from paritop.events import Stage
from paritop.targets.adb.background import offload
from paritop.targets.adb.store import Bundle
from paritop.targets.adb.target import DeviceTarget
from paritop.targets.target import ReportStage, Session
from paritop.targets.vendors.approval import approval_text
from paritop.targets.vendors.presets import tool_for
from paritop.targets.vendors.session import CommandSession
from paritop.targets.vendors.supplies import prepared_model, pushed_files, snapshot
from paritop.workspace.snapshots import SnapshotStore


@dataclass(frozen=True)
class CommandTarget:
    connection: DeviceTarget
    rule: RunnerRule = field(hash=False)
    folder: Path
    files: Mapping[str, StampedFiles] = field(hash=False)
    """What each of the rule's paths names."""

    @property
    def name(self) -> str:
        return f"{self.device}/{self.rule.name}"

    @property
    def device(self) -> str:
        return self.connection.device

    @property
    def slots(self) -> int:
        return self.connection.slots

    @cached_property
    def approval(self) -> str:
        return approval_text(self.rule, self.folder, self.files)

    @asynccontextmanager
    async def open(
        self, model: Model, timeout: float, stage: ReportStage, expose: Sequence[str] = ()
    ) -> AsyncIterator[Session]:
        rule, tool, device = self.rule, tool_for(self.rule), self.connection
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
                    bundle = Bundle.of_model(model)
                program = await offload(lambda: snapshot(pushed, scratch / "program")) if pushed else None
                await stack.enter_async_context(device.store.holding([program, bundle] if program else [bundle], stage))
            except OSError as error:
                raise ModelError(f"A file for {self.name} could not be copied ({error}). Rerun") from None
            yield CommandSession(device.link, tool, model, bundle.main, program, rule.timeout or timeout, scratch)

    async def _require_shell(self) -> None:
        """That is all it takes: whether paritop's own runner fits the device does not matter."""
        status = self.connection.status
        if status.state != "device":
            raise UnavailableError(status.problem)
        if "shell_v2" not in await self.connection.link.features():
            raise UnavailableError((await self.connection.identify()).problem)
