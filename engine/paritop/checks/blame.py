"""Completing a warning about the data with who chose its preprocessing or task, and the next step."""

from dataclasses import dataclass, replace

from paritop.data.preprocessing.feeder import Choice
from paritop.data.user_inputs import UserInputs
from paritop.verdict.evidence import TaskEvidence

_AS_CONFIGURED = Choice("The inputs were fed as paritop.toml says. Check how they are preprocessed")


@dataclass(frozen=True)
class Blame:
    given: UserInputs
    task: TaskEvidence | None

    @property
    def is_on_paritop(self) -> bool:
        return self._choice.is_paritops or self._task_is_guessed

    @property
    def blind_guess(self) -> str:
        """A sentence on guessed preprocessing that nothing supports, not even the source's score. Otherwise ""."""
        is_borne_out = self.task and self.task.source_is_competent
        return self._choice.words if self._choice.is_blind and not is_borne_out else ""

    def explained_task(self) -> TaskEvidence | None:
        if not (task := self.task) or not task.doubt:
            return task
        if self._task_is_guessed:
            step = f"paritop guessed that its task is {task.result.kind}. Name the right one in paritop.toml, as `task`"
            return replace(task, doubt=f"{task.doubt}. {step}")
        rest = "samples" if task.result.source_score is None else "labels"
        return replace(task, doubt=f"{task.doubt}. {self._choice.words}. If that is right, check the {rest}")

    def explained_range(self, doubt: str) -> str:
        return doubt and f"{doubt}. {self._choice.words}. If that is right, calibrate it again on such inputs"

    def explained_note(self, note: str) -> str:
        return f"{note} {self._choice.words}." if self._choice.is_paritops else note

    @property
    def _choice(self) -> Choice:
        return self.given.stream.feeder.choice if self.given.stream else _AS_CONFIGURED

    @property
    def _task_is_guessed(self) -> bool:
        return bool(self.task and self.task.doubt and not self.task.is_certain)
