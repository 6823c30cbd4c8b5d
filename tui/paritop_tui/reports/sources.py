"""Each source with its results, as the reports set them side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from paritop.results import HOST, Cell, Result, Score
from paritop_tui.figures.trade_off import TradeOff, trade_off
from paritop_tui.formatting import numbers
from paritop_tui.formatting.language import SPEED, LanguageFigure, is_stepped, own_inputs, qualities_of
from paritop_tui.formatting.task import data_used, scores_of, what_was_fed
from paritop_tui.formatting.text import count
from paritop_tui.formatting.unbeaten import star, unbeaten
from paritop_tui.formatting.units import size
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
        """The source's own scores. There are none if its results differ on them, as they do on different data."""
        found = {(name, score.source) for each in self.results for name, score in self.scores(each).items()}
        return dict(found) if len(found) == len(self.score_names) else {}

    @cached_property
    def qualities(self) -> list[LanguageFigure]:
        """The figures of quality, for a language or speech model."""
        return qualities_of(self.results)

    @cached_property
    def is_a_choice(self) -> bool:
        """Whether those figures can be set against the sizes of several files."""
        return len({each.converted for each in self.results if qualities_of([each])}) > 1

    @cached_property
    def largest_first(self) -> list[Result]:
        return sorted(self.results, key=lambda each: (-(each.converted_bytes or 0), each.cell))

    @cached_property
    def stars(self) -> dict[Cell, str]:
        """The marks of those that no other beats."""
        best = unbeaten(self.results, len({each.converted for each in self.results})) if self.is_a_choice else {}
        return {cell: star(result) for cell, result in best.items()}

    @cached_property
    def trade_off(self) -> TradeOff | None:
        """The plot of size against KL on one target, which is the host if that ran."""
        target = min((each.cell.target for each in self.results if each.task), key=HOST.__ne__, default=HOST)
        return trade_off([each for each in self.results if each.cell.target == target])

    @cached_property
    def choice_table(self) -> list[list[str]]:
        """The heading, the source's own figures, and a row for each of `largest_first`."""
        figures = [*self.qualities, *[SPEED] * any(map(SPEED.of, self.results))]
        return [
            [*(each.title for each in figures), "size"],
            [*(each.source_text(self.results) for each in figures), ""],
            *([*(each.text(result) for each in figures), size(result)] for result in self.largest_first),
        ]

    @cached_property
    def has_agreement(self) -> bool:
        return not self.qualities and any(each.task and each.task.agreement is not None for each in self.results)

    @cached_property
    def shared_setup(self) -> list[Row]:
        return shared_rows(self.results, _setup)

    def own_setup(self, result: Result) -> list[Row]:
        return [row for row in _setup(result) if not result.samples or row not in self.shared_setup]

    @staticmethod
    def scores(result: Result) -> dict[str, Score]:
        return {each.name: each for each in scores_of(result.task)} if result.task else {}


def by_source(results: Sequence[Result]) -> list[SourceResults]:
    """Group results by source, in the order of each source's first result."""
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
    elif is_stepped(result):
        yield "data", what_was_fed(result)
    elif result.samples:
        yield "data", count(result.samples, "sample") + f", generated from seed {result.seed}" * result.generated_inputs
    for each in own_inputs(result):
        shape = numbers.shape(each.shape)
        yield "fed to", f"{each.source} ({shape}){f': {each.values}' * (not result.data)}; matched {each.match}"
    yield from (("assumes", each) for each in result.assumptions)
    yield from (("note", each) for each in result.notes)
