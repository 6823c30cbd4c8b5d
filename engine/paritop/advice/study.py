"""All that is measured on a conversion before any file is written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from paritop.advice import ranges, ranking
from paritop.advice.checked_cell import CheckedCell
from paritop.advice.mixes import Prices, helpful
from paritop.advice.obstacles import nothing_rounds
from paritop.advice.parts import Part, ranked_parts, source_operators
from paritop.advice.progress import Progress
from paritop.advice.ranges import Refit
from paritop.advice.roundings import Rounding, find_roundings
from paritop.advice.samples import error_weights, telling_first
from paritop.formats.registry import FORMATS
from paritop.layers.float_copies import FloatCopies
from paritop.layers.models.device_model import InspectedDeviceModel
from paritop.layers.open_pair import OpenPair


@dataclass(frozen=True, kw_only=True)
class Study:
    copies: FloatCopies
    roundings: Sequence[Rounding]
    noise: Mapping[Rounding, float]
    """The noise that each rounding adds, including the roundings as they would be after the `refits`."""
    refits: Sequence[Refit]
    fitted_on: int
    parts: Sequence[Part]
    whole: ranking.WholeCost
    prices: Prices

    @property
    def own_noise(self) -> dict[Rounding, float]:
        return {each: self.noise[each] for each in self.roundings}


async def study(
    cell: CheckedCell, pair: OpenPair, folder: Path, keep: int | None, progress: Progress, runs_after: float
) -> Study:
    """Measure what each of the conversion's roundings costs.

    The source's constants are left in `folder`, for the files that are to hold them.
    """
    check, inspection, result = cell
    model, mapping = check.check_spec.converted, pair.mapping
    progress.begin("finding what rounds")
    copies = await replace(pair, folder=folder).float_copies()
    if inspection.rewrites_were_folds:
        copies = replace(copies, constants=copies.constants.without_rewrites())
    graph, weights = copies.converted_side.graph, error_weights(check.outputs.samples, mapping.source.name)
    numbers = telling_first(weights, result.task.harmed_classes if result.task else ())
    if not copies.converted_side.has_copy:
        raise nothing_rounds(model)
    # An estimate of a constant would be a faint fault once it is stored in float, where nothing shows its rounding.
    known = copies.constants.restored.keys() - (copies.constants.inexact & copies.constants.alternatives.keys())
    roundings = find_roundings(graph, known, copies.constants.rewritten)
    sample = await mapping.sample(numbers[0])
    copy, counterparts = copies.on(sample)[1], await source_operators(copies, mapping, sample)
    shapes = {name: each.shape for name, each in (await copy.sketches(list(graph.position))).items()}
    if not (roundings := [each for each in roundings if each.tensor in shapes]):
        raise nothing_rounds(model)

    may_refit = mapping.user_inputs.is_real and graph.grids and FORMATS[model.format].mixed_activations and not keep
    fitting = ranges.samples_to_fit(sorted(numbers)) if may_refit else ()
    numbers = [number for number in numbers if number not in fitting]
    progress.expect(2 * len(fitting) + ranking.runs_in(ranking.plan_rounds(roundings, numbers, keep)) + runs_after)
    progress.begin("measuring its ranges")
    refits = await ranges.RangeFitter(copies, copy, mapping, progress).refits(roundings, fitting, numbers)

    progress.begin("ranking the operators")
    real = pair.converted if isinstance(pair.real, InspectedDeviceModel) else pair.real
    tried = [*roundings, *(new for each in refits for new in each.roundings.values())]
    ranker = ranking.Ranking(copies, real, mapping, tried, copy.sizes, weights, progress)
    whole = await ranker.whole(numbers)
    noise = await ranker.noise(ranking.plan_rounds(roundings, numbers, keep))
    return Study(
        copies=copies,
        roundings=roundings,
        noise=noise,
        refits=helpful(refits, noise),
        fitted_on=len(fitting),
        parts=ranked_parts(graph, counterparts, {each: noise[each] for each in roundings}),
        whole=whole,
        prices=Prices(graph, shapes, FORMATS[model.format].channels_last, model.size),
    )
