"""A model on a phone, which moves to a newer official runtime if the usual one proves too old for it."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from paritop.core.acceleration import Acceleration
from paritop.core.model import Precision
from paritop.core.signature import Signature
from paritop.core.tensors import Tensors
from paritop.decoders.stepper import PartRun
from paritop.errors import OutdatedRuntimeError, UnavailableError
from paritop.targets.adb.session import DeviceSession

T = TypeVar("T")


class UpgradingSession:
    def __init__(self, session: DeviceSession, open_newer: Callable[[], Awaitable[DeviceSession]]) -> None:
        self._session, self._open_newer = session, open_newer
        self._has_run = False

    @property
    def runtime(self) -> str:
        return self._session.runtime

    @property
    def version(self) -> str:
        return self._session.version

    @property
    def notes(self) -> Sequence[str]:
        return self._session.notes

    @property
    def precision(self) -> Precision:
        return self._session.precision

    @property
    def latency_ms(self) -> float | None:
        return self._session.latency_ms

    async def acceleration(self) -> Acceleration | None:
        return await self._session.acceleration()

    async def load(self) -> None:
        await self._upgrading(lambda: self._session.load())

    async def restart(self) -> None:
        await self._upgrading(lambda: self._session.restart())

    async def run(self, signature: Signature, inputs: Tensors, resume: bool = False) -> Tensors:
        return await self._running(lambda: self._session.run(signature, inputs, resume))

    async def step(self, run: PartRun) -> Tensors:
        return await self._running(lambda: self._session.step(run))

    async def _running(self, attempt: Callable[[], Awaitable[Tensors]]) -> Tensors:
        """Run, and upgrade the runtime if need be: some operators prove unsupported only when they first run.

        There is no upgrade after the first successful run, so all results come from one runtime.
        """
        outputs = await self._upgrading(attempt)
        self._has_run = True
        return outputs

    async def _upgrading(self, attempt: Callable[[], Awaitable[T]]) -> T:
        try:
            return await attempt()
        except OutdatedRuntimeError as outdated:
            if self._has_run or not self._session.package.has_newer:
                raise
            try:
                self._session = await self._open_newer()
            except UnavailableError as obstacle:
                raise OutdatedRuntimeError(outdated.need, obstacle.message, outdated.detail) from None
        await self._session.load()
        return await attempt()
