"""A processor, as the files beside a model describe it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from paritop.core.tensors import Array, Tensors
from paritop.data.processors import pool
from paritop.data.processors.kinds import ProcessorKind
from paritop.errors import CheckCancelledError, MismatchError, ModelError, RunnerLostError

_MAX_CAUSE = 160


class ProcessorRefusedError(ModelError):
    """transformers raised an error of its own."""


class Loaded(NamedTuple):
    name: str
    origin: str
    """The file, the class and the version of transformers, in words."""
    settings: Mapping[str, Any]
    """The processor's settings, with the defaults of its class."""


@dataclass(frozen=True, kw_only=True)
class Processor:
    kind: ProcessorKind
    file: str
    settings: Mapping[str, Any]
    model_type: str = ""
    """It gives the class where the settings name none."""
    ask: pool.Ask | None = None

    @property
    def name(self) -> str:
        return str(self.settings.get("image_processor_type") or self.settings.get("feature_extractor_type") or "")

    @property
    def has_own_code(self) -> bool:
        return any(key in str(self.settings.get("auto_map")) for key in ("AutoImageProcessor", "AutoFeatureExtractor"))

    def load(self) -> Loaded:
        """Load the processor in its worker. It blocks, and raises MismatchError if the processor cannot be run."""
        if self.has_own_code:
            raise self.unusable("it has code of its own, which paritop never runs")
        if not (self.ask and pool.is_installed()):
            raise self.unusable("that needs transformers", "Install paritop with its extra, [transformers]")
        try:
            answer = self._answer(None, {})
        except ProcessorRefusedError as refusal:
            step = "Install or upgrade paritop's extra, [transformers]"
            raise self.unusable(f"transformers cannot load it ({refusal.message})", step, refusal.detail) from None
        origin = f"{self.file}, by {answer.name} of transformers {answer.version}"
        return Loaded(answer.name, origin, json.loads(answer.settings))

    def run(self, sample: Array, **arguments: object) -> Tensors:
        """Run the processor on a sample. It blocks, and raises ProcessorRefusedError if transformers fails."""
        return self._answer(sample, arguments).outputs

    def trial(self, sample: Array, **arguments: object) -> Tensors:
        """Run the processor on a made-up sample, so that a refusal is blamed on it and not on the user's data."""
        try:
            return self.run(sample, **arguments)
        except ProcessorRefusedError as refusal:
            why = f"it refuses plain {self.kind} ({refusal.message})"
            raise self.unusable(why, "Save that file again", refusal.detail) from None

    def unusable(self, why: str, step: str = "", detail: str = "") -> MismatchError:
        other = self.kind.other_way
        steps = f"{step}, or {other}" if step else other[0].upper() + other[1:]
        return MismatchError(f"{self.file} describes {self.name or 'a processor'}, and {why}. {steps}", detail)

    def _answer(self, sample: Array | None, arguments: Mapping[str, object]) -> pool.Answer:
        assert self.ask
        settings = {key: value for key, value in self.settings.items() if key != "auto_map"}
        try:
            return self.ask.processor((self.kind, json.dumps(settings), self.model_type), sample, json.dumps(arguments))
        except (RunnerLostError, CheckCancelledError):
            raise
        except ModelError as problem:
            cause = " ".join(problem.message.split()).partition(". ")[0][:_MAX_CAUSE]
            raise ProcessorRefusedError(cause, f"{problem.message}\n{problem.detail}") from None
