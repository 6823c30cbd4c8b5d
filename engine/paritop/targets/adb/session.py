"""A model on a device's runner, with failures put in the user's terms."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from paritop.core.acceleration import Acceleration
from paritop.core.model import Model, Precision
from paritop.core.tensors import Tensors
from paritop.core.wire import Message, MessageKind
from paritop.errors import ModelError, OutdatedRuntimeError, RunnerDisconnectedError, RunnerLostError, UnavailableError
from paritop.targets.adb.condition import DeviceCondition
from paritop.targets.adb.connection.device_connection import DeviceConnection
from paritop.targets.adb.options import DeviceOptions
from paritop.targets.adb.runner_package import RunnerPackage
from paritop.targets.target import RunnerSession

_OUT_OF_REACH = re.compile(r"is out of reach|set custom allocation for output|allocation_type == kTfLiteCustom")
"""The runner's words, and LiteRT's, for an output that an operator keeps in memory of its own."""
_STATUS = re.compile(r" \(status \d+\)$")
_LOGGED_CAUSE = re.compile(r"^ERROR: (?:\[.*?\] )?(?!Following operations)(.+?)\.?$", re.MULTILINE)
"""The first error, but for the list of the operators that a GPU leaves to the CPU."""
_MOST_INLINED_BYTES = 2_000_000_000
_TOO_NEW = {
    r"Unsupported model IR version: (\d+)": "IR version {}",
    r"Opset (\d+) is under development": "opset {}",
    r"Didn't find op for builtin opcode '(\w+)' version '(\d+)'": "version {1} of {0}",
    r"Op builtin_code out of range: (\d+)": "operator number {}",
    r"Unsupported data type (\d+) in tensor": "tensor type {}",
}


@dataclass(frozen=True, kw_only=True)
class DeviceSession(RunnerSession):
    connection: DeviceConnection
    package: RunnerPackage
    setup: DeviceOptions
    condition: DeviceCondition
    known: Acceleration
    """What is known of the accelerator. Its adapter is used where the runner cannot name one."""
    _told: set[str] = field(default_factory=set)
    """The signatures whose notes have been asked for."""

    @property
    def notes(self) -> Sequence[str]:
        return (*self.package.notes, *self.runner.notes, *self.condition.notes)

    @property
    def precision(self) -> Precision:
        return self.setup.accelerator.precision if self.setup.accelerator else Precision.FP32

    async def acceleration(self) -> Acceleration | None:
        if not self.setup.accelerator:
            return None
        with self._explaining("running"):
            told = await super().acceleration()
        if told and not told.adapter:
            return replace(told, adapter=self.known.adapter, is_software=self.known.is_software)
        return told

    async def load(self) -> None:
        with self._explaining("loading"):
            await super().load()

    async def restart(self) -> None:
        if self.runner.has_run:  # The runner makes a model and its delegate anew at every load.
            self.runner.loaded = None
        await self.load()

    async def _infer(self, request: Message, names: list[str]) -> Tensors:
        self.condition.refresh()
        with self._explaining("running"):
            outputs, signature = await super()._infer(request, names), request.texts[0]
            # This interface applies XNNPACK, or not, when it first sees the inputs' shapes.
            is_told = self.setup.accelerator or (self.runner.notes and signature in self._told)
            if self.package.arguments[0] == "tflite" and not is_told:
                self.runner.notes = (
                    await self.runner.request(Message(MessageKind.LOAD), "running", self.timeout)
                ).texts
                self._told.add(signature)
            return outputs

    @contextmanager
    def _explaining(self, activity: str) -> Iterator[None]:
        try:
            yield
        except RunnerLostError as error:
            raise explain_loss(self.connection, error, f"{activity} {self.model.name}") from None
        except UnavailableError as error:
            if not _STATUS.search(error.message):
                raise
            step = "Convert it with tensors of fixed sizes, no variable ones, and operators that the GPU supports"
            raise UnavailableError(f"{_with_cause(error.message, error.detail)}. {step}", error.detail) from None
        except ModelError as error:
            said = f"{error.message}\n{error.detail}".strip().replace(self.path, self.model.name)
            if _OUT_OF_REACH.search(said):
                raise UnavailableError(
                    "LiteRT's C interface cannot return an output whose size depends on the data. "
                    "Give the outputs fixed sizes to check this model on a device",
                    error.detail,
                ) from None
            if feature := _too_new(said, self.model):
                need = f"{self.model.name} needs a newer {self.runtime} than the device's {self.version}, for {feature}"
                step = "Name a newer build in `libraries` under [devices], or convert for this one"
                raise OutdatedRuntimeError(need, step, said) from None
            message = error.message.replace(self.path, self.model.name)
            raise ModelError(_with_cause(message, error.detail), error.detail) from None


def _with_cause(message: str, log: str) -> str:
    """Replace LiteRT's status number in a message with the cause that it logged."""
    cause = _STATUS.search(message) and _LOGGED_CAUSE.search(log)
    return f"{_STATUS.sub('', message)}: {cause[1]}" if cause else message


def explain_loss(connection: DeviceConnection, error: RunnerLostError, activity: str) -> RunnerLostError:
    """The error to report for a lost runner. It blames the device if that is disconnected or silent."""
    if isinstance(error, RunnerDisconnectedError):
        return connection.lost(activity, error.detail)
    return connection.stalled(activity) if connection.silent else error


def _too_new(said: str, model: Model) -> str:
    if "lacks data" in said and model.size >= _MOST_INLINED_BYTES:
        return "a file of 2 GB"
    inputs = (spec for each in model.info.signatures for spec in each.inputs)
    if "failed to prepare" in said and any(spec.dtype == "float16" for spec in inputs):
        return "operators that compute in float16"
    found = ((re.search(pattern, said), words) for pattern, words in _TOO_NEW.items())
    return next((words.format(*match.groups()) for match, words in found if match), "")
