"""All that is known of one cell: its last result, the work under way, and its past."""

from dataclasses import dataclass
from functools import cached_property

from paritop.events import Pending, Stage
from paritop.history.changes import ResultChanges, is_about_the_models, of_outputs
from paritop.results import Layer, Result, Run, Verdict
from paritop_tui.dashboard.state.layer_index import NO_LAYERS, LayerIndex
from paritop_tui.formatting.quality import Measure, measure_of_saves


@dataclass(frozen=True, eq=False)
class CellState:
    """The state of one cell. While `pending` or `cancelled` is set, the result is stale."""

    result: Result | None = None
    pending: Pending | None = None
    inspecting: bool = False
    step: str = ""
    """How far a long inspection has come."""
    inspection: LayerIndex = NO_LAYERS
    """The layers of the last inspection, which stay on screen until the next is over."""
    old: bool = False
    """The result comes from the history, and nothing has confirmed it."""
    cancelled: bool = False
    """Its last check was stopped before it had a verdict, so the cell is unproven."""
    saves: tuple[Run, ...] = ()
    baseline: Run | None = None

    @property
    def layers(self) -> tuple[Layer, ...]:
        return self.inspection.layers

    @property
    def awaits_layers(self) -> bool:
        return self.inspecting or (self.pending is not None and self.pending.stage == Stage.TESTING)

    @property
    def current(self) -> Result | None:
        return self.result if self.pending is None and not self.cancelled else None

    @property
    def failed(self) -> bool:
        """Whether its last result, stale or not, was a fail, an error or inconclusive, or its check was cancelled."""
        return self.cancelled or (
            self.result is not None and self.result.verdict not in (Verdict.PASS, Verdict.SKIPPED)
        )

    @property
    def converting(self) -> bool:
        return self.pending is not None and self.pending.stage == Stage.CONVERTING

    @property
    def moving(self) -> bool:
        return self.inspecting or (self.pending is not None and self.pending.stage not in (Stage.QUEUED, Stage.PAUSED))

    @property
    def age(self) -> str:
        """The word for a result that is not current."""
        return "old" if self.old else "stale"

    @cached_property
    def earlier(self) -> tuple[Run, ...]:
        """The saves before that of its result, which the history may or may not have caught up with."""
        if self.result is None or not is_about_the_models(self.result):
            return ()
        return self.saves[:-1] if self.saves and same_save(self.saves[-1].result, self.result) else self.saves

    @cached_property
    def trend(self) -> ResultChanges | None:
        """How the result has changed since the save before."""
        return of_outputs(self.earlier[-1].result, self.result) if self.earlier and self.result is not None else None

    @cached_property
    def measure(self) -> Measure:
        """The figure that its saves are shown by."""
        return measure_of_saves(
            [*(run.result for run in self.earlier), *([] if self.result is None else [self.result])]
        )

    @cached_property
    def at_baseline(self) -> bool:
        """Whether its result is the baseline's own: the same save on the same inputs."""
        if self.baseline is None or self.result is None or not same_save(self.baseline.result, self.result):
            return False
        return of_outputs(self.baseline.result, self.result).same_inputs

    @property
    def reference(self) -> Run | None:
        """What its layers are compared with."""
        if self.result is not None and not is_about_the_models(self.result):
            return None
        previous = self.earlier[-1] if self.earlier else None
        return previous if self.baseline is None or self.at_baseline else self.baseline


def same_save(one: Result, other: Result) -> bool:
    return (one.source_hash, one.converted_hash) == (other.source_hash, other.converted_hash)
