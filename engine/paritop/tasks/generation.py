"""Generation: at how many steps the conversion would have chosen the source's token."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from paritop.data.data_set import DataItem
from paritop.results import ChangedSample, TaskKind, TaskResult
from paritop.tasks.scorer import certainty, changed


@dataclass(frozen=True)
class Continuation:
    """What both models make of one prompt."""

    tokens: Sequence[int]
    """The source's greedy choices."""
    choices: Sequence[int]
    """The conversion's at each step, when it is fed those tokens."""
    own_tokens: Sequence[int]
    """What the conversion writes when it is fed its own."""
    lowest_db: float
    """How well the logits agree at the step where they agree least."""


@dataclass
class GenerationScorer:
    decode: Callable[[Sequence[int]], str]
    prompts: int = 0
    steps: int = 0
    equal: int = 0
    changed: list[ChangedSample] = field(default_factory=list)

    def add(self, index: int, item: DataItem, found: Continuation) -> None:
        same = [token == choice for token, choice in zip(found.tokens, found.choices, strict=True)]
        self.prompts += 1
        self.steps += len(same)
        self.equal += sum(same)
        if not all(same):
            texts = self.decode(found.tokens), self.decode(found.own_tokens)
            self.changed.append(changed(index, item, *texts, 1 - sum(same) / len(same), same.index(False)))

    def result(self) -> TaskResult:
        agreement = self.equal / self.steps if self.steps else None
        return TaskResult(
            kind=TaskKind.GENERATION,
            samples=self.prompts,
            agreement=agreement,
            changed=tuple(self.changed),
            summary=f"{self.equal} of {self.steps} tokens are the same",
            certainty=certainty(agreement, self.steps, "tokens"),
        )
