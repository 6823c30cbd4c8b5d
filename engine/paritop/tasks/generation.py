"""Generation: at how many steps the conversion would have chosen the source's token."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from paritop.data.data_set import DataItem
from paritop.data.decoding import Continuation
from paritop.results import ChangedSample, TaskKind, TaskResult
from paritop.tasks.scorer import certainty, changed
from paritop.verdict.chance import Tally
from paritop.verdict.task_rule import TaskTallies


@dataclass
class GenerationScorer:
    decode: Callable[[Sequence[int]], str]
    tokens: list[int] = field(default_factory=list)
    equal: list[int] = field(default_factory=list)
    """For each prompt."""
    changed: list[ChangedSample] = field(default_factory=list)

    @property
    def steps(self) -> int:
        return sum(self.tokens)

    def add(self, index: int, item: DataItem, found: Continuation) -> None:
        same = [token == choice for token, choice in zip(found.tokens, found.choices, strict=True)]
        self.tokens.append(len(same))
        self.equal.append(sum(same))
        if not all(same):
            texts = self.decode(found.tokens), self.decode(found.own_tokens)
            self.changed.append(changed(index, item, *texts, 1 - sum(same) / len(same), same.index(False)))

    def result(self) -> tuple[TaskResult, TaskTallies]:
        tallies = TaskTallies(Tally.of(self.equal, self.tokens))
        result = TaskResult(
            kind=TaskKind.GENERATION,
            samples=len(self.tokens),
            agreement=tallies.agreement.share,
            changed=tuple(self.changed),
            summary=f"{sum(self.equal)} of {self.steps} tokens are the same",
            certainty=certainty(tallies, len(self.tokens), "prompts"),
        )
        return result, tallies
