"""What paritop knows of a program. This class knows only what a [[runner]] declares, and presets add to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from paritop.config.runners import RunnerRule, TensorRule
from paritop.core.model import Model, Precision
from paritop.core.signature import Signature
from paritop.core.tensors import TensorSpec
from paritop.errors import UnavailableError
from paritop.formats.registry import FORMATS
from paritop.targets.adb.storage.device_storage import FileBundle
from paritop.targets.vendors.placeholders import PlaceholderValues
from paritop.targets.vendors.tensor_file import TensorFile


class VendorProgramError(Exception):
    """A run that proves nothing. The text follows the program's name in a sentence, and ends with the next step."""


@dataclass(frozen=True)
class LogSummary:
    """What a program said about one run."""

    version: str = ""
    latency_ms: float | None = None
    notes: tuple[str, ...] = ()


class VendorProgram:
    program = ""
    """The usual name of the program, for a rule with no `command`."""
    arguments: tuple[str, ...] = ()
    """Arguments that follow those of the rule."""
    formats: tuple[str, ...] = ("onnx", "tflite")
    input = output = TensorRule()
    takes_batches = True
    """If not, a batch is run one item at a time."""

    def __init__(self, rule: RunnerRule) -> None:
        self.rule = rule
        self.command = [*(rule.command_words or [self.program]), *self.arguments]
        self.prepare, self.prepared = rule.prepare_words, rule.prepared
        self.title = PurePosixPath(self.program or self.command[0]).name

    @property
    def precision(self) -> Precision:
        """What its command implies that it computes in."""
        return Precision.FP32

    def admit(self, model: Model) -> None:
        """Raises UnavailableError for a model that it cannot take."""
        if model.format not in self.formats:
            taken = " and ".join(FORMATS[name].title for name in self.formats)
            raise UnavailableError(f"{self.title} is given only {taken} files")
        if len(model.info.signatures) > 1 and not any("{signature" in word for word in self.command):
            raise UnavailableError(f"{self.title} cannot be told which of this model's signatures to run")

    async def bundle(self, model: Model, scratch: Path) -> FileBundle:
        """What the device gets of a model, unless there is a step that prepares it."""
        return FileBundle.of_model(model)

    def gather(self, folder: Path, scratch: Path) -> PlaceholderValues:
        """Read the other files that `prepare` needs, and return its further placeholders. It blocks."""
        return {}

    def storage(self, spec: TensorSpec, is_input: bool) -> TensorRule:
        """How it stores this tensor, where that is particular to the tensor."""
        return TensorRule()

    def values(
        self, model: Model, signature: str, inputs: Sequence[TensorFile], outputs: Sequence[TensorFile]
    ) -> PlaceholderValues:
        """Further placeholders for one run. Raises UnavailableError if that run cannot be asked for."""
        return {}

    def other_inputs(self, signature: Signature) -> Mapping[str, bytes]:
        """The files that it reads besides those of the tensors, by their names."""
        return {}

    def read_log(self, log: str) -> LogSummary:
        """Read a run's log. Raises VendorProgramError or UnavailableError if it shows a failure despite status 0."""
        return LogSummary()

    def unwrap(self, files: Mapping[str, bytes], outputs: Sequence[TensorFile]) -> Mapping[str, bytes]:
        """The values alone, each under the file name of their own port."""
        return files
