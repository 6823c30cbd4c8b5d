"""All that is measured on a conversion before any file is written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from paritop.advice import ranges, ranking
from paritop.advice.mixes import Prices, helpful
from paritop.advice.obstacles import nothing_rounds
from paritop.advice.parts import Part, ranked_parts
from paritop.advice.progress import Progress
from paritop.advice.ranges import Refit
from paritop.advice.roundings import Rounding, find_roundings
from paritop.checks.check import Check
from paritop.formats.registry import FORMATS
from paritop.layers.float_copies import FloatCopies
from paritop.layers.inspector import OpenPair
from paritop.layers.models.device_model import InspectedDeviceModel
from paritop.results import Result

_EVERY_FOURTH = 4


@dataclass(frozen=True, kw_only=True)
class Study:
    copies: FloatCopies
    roundings: Sequence[Rounding]
    noise: Mapping[Rounding, float]
    """Also of the roundings as they would be after the `refits`."""
    refits: Sequence[Refit]
    fitted_on: int
    parts: Sequence[Part]
    whole: ranking.WholeCost
    prices: Prices

    @property
    def own_noise(self) -> dict[Rounding, float]:
        return {each: self.noise[each] for each in self.roundings}


async def study(
    check: Check, result: Result, pair: OpenPair, folder: Path, keep: int | None, progress: Progress, runs_after: float
) -> Study:
    """The source's constants are left in `folder`, for the files that are to hold them."""
    model, mapping = check.check_spec.converted, pair.mapping
    progress.begin("finding what rounds")
    copies = await replace(pair, folder=folder).float_copies()
    graph, numbers = copies.converted_side.graph, _samples(check, result, mapping.source.name)
    if not copies.converted_side.has_copy:
        raise nothing_rounds(model)
    roundings = find_roundings(graph, copies.constants.restored, copies.constants.rewritten)
    copy = copies.on(await mapping.sample(numbers[0]))[1]
    shapes = {name: each.shape for name, each in (await copy.sketches(list(graph.position))).items()}
    if not (roundings := [each for each in roundings if each.tensor in shapes]):
        raise nothing_rounds(model)

    may_refit = mapping.user_inputs.is_real and graph.grids and FORMATS[model.format].mixed_activations and not keep
    fitting = ranges.samples_to_fit(numbers) if may_refit else ()
    numbers = [number for number in numbers if number not in fitting]
    progress.expect(2 * len(fitting) + ranking.runs_in(ranking.plan_rounds(roundings, numbers, keep)) + runs_after)
    progress.begin("measuring its ranges")
    refits = await ranges.fit_ranges(copies, copy, mapping, roundings, fitting, progress)

    progress.begin("ranking the operators")
    real = pair.converted if isinstance(pair.real, InspectedDeviceModel) else pair.real
    tried = [*roundings, *(new for each in refits for new in each.roundings.values())]
    ranker = ranking.Ranking(copies, real, mapping, tried, copy.sizes, progress)
    whole = await ranker.whole(numbers)
    noise = await ranker.noise(ranking.plan_rounds(roundings, numbers, keep))
    return Study(
        copies=copies,
        roundings=roundings,
        noise=noise,
        refits=helpful(refits, noise),
        fitted_on=len(fitting),
        parts=ranked_parts(copies.source_side.graph, graph, result.layers, {each: noise[each] for each in roundings}),
        whole=whole,
        prices=Prices(graph, shapes, FORMATS[model.format].channels_last, model.size),
    )


def _samples(check: Check, result: Result, signature: str) -> list[int]:
    """The check's own, shuffled. Every fourth shows a class that suffers, so that the advice mends those."""
    own = [each for each in check.outputs.samples if each.mapping.source.name == signature]
    numbers = sorted(each.position for each in [each for each in own if not each.stress] or own)
    harmed = result.task.harmed_classes if result.task else ()
    examples = list(dict.fromkeys(index for each in harmed for index in each.examples))
    order = [number for number in np.random.default_rng(0).permutation(numbers).tolist() if number not in examples]
    for at, number in enumerate(examples):
        order.insert(_EVERY_FOURTH * at, number)
    return order
