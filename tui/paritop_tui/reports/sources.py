"""Each source with its results, as the HTML page sets them side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from paritop.results import Result, Score
from paritop_tui.formatting import numbers
from paritop_tui.formatting.task import data_used, scores_of
from paritop_tui.formatting.text import count
from paritop_tui.reports.diagnosis import Row, shared_rows


@dataclass(frozen=True)
class SourceResults:
    name: str
    results: list[Result]

    @cached_property
    def score_names(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.results for name in self.scores(each)))

    @cached_property
    def own_scores(self) -> dict[str, float]:
        """The source's. There are none if its results differ on them, as they do on different data."""
        found = {(name, score.source) for each in self.results for name, score in self.scores(each).items()}
        return dict(found) if len(found) == len(self.score_names) else {}

    @cached_property
    def has_agreement(self) -> bool:
        return any(each.task and each.task.agreement is not None for each in self.results)

    @cached_property
    def shared_setup(self) -> list[Row]:
        return shared_rows(self.results, _setup)

    def own_setup(self, result: Result) -> list[Row]:
        return [row for row in _setup(result) if not result.samples or row not in self.shared_setup]

    @staticmethod
    def scores(result: Result) -> dict[str, Score]:
        return {each.name: each for each in scores_of(result.task)} if result.task else {}


def by_source(results: Sequence[Result]) -> list[SourceResults]:
    """In the order of their first results."""
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(result.source, []).append(result)
    return [SourceResults(*group) for group in groups.items()]


def _setup(result: Result) -> Iterator[Row]:
    """How a result came about, for a reader who was not there."""
    if result.task:
        yield "task", result.task.kind
    if result.data:
        yield "data", data_used(result)
        yield "preprocessing", result.data.preprocessing
    elif result.samples:
        yield "data", count(result.samples, "sample") + f", generated from seed {result.seed}" * result.generated_inputs
    for each in result.inputs:
        shape = numbers.shape(each.shape)
        yield "fed to", f"{each.source} ({shape}){f': {each.values}' * (not result.data)}; matched {each.match}"
    yield from (("assumes", each) for each in result.assumptions)
    yield from (("note", each) for each in result.notes)
