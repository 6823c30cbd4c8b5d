"""From a finished check to the cheapest mend that passes."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from paritop.advice import summary
from paritop.advice.checked_cell import CheckedCell
from paritop.advice.mixed_files import Judged, MixedFiles, pooled_db, runs_for_file
from paritop.advice.mixes import Mix, cheapest_first, in_float
from paritop.advice.obstacles import require_mendable
from paritop.advice.progress import Progress
from paritop.advice.search import EXPECTED_FILES, Search, best_of
from paritop.advice.study import Study, study
from paritop.checks.resources import CheckResources
from paritop.core.graph import NumberType
from paritop.core.model import Model
from paritop.errors import ModelError, RunnerLostError, UnavailableError, UsageError
from paritop.formats.description import Format
from paritop.formats.registry import FORMATS
from paritop.layers.open_pair import open_pair
from paritop.metrics.decibels import decibels
from paritop.results import Advice
from paritop.runners.workers import HostWorkers
from paritop.targets.inspected_model import ReportStep

_MOST_ESTIMATED = 32


class Advised(NamedTuple):
    advice: Advice
    model: Model | None
    """The advised file, which is the conversion itself if nothing is changed. None if it cannot be written."""


def require_count(keep: int | None) -> None:
    if keep is not None and keep < 1:
        raise UsageError(f"keep must be 1 or more, not {keep}")


@dataclass(frozen=True)
class Adviser:
    workers: HostWorkers
    resources: CheckResources
    folder: Path
    """The folder for the mixed files, including the advised one."""

    async def advise(self, cell: CheckedCell, keep: int | None, file_name: str, report: ReportStep) -> Advised:
        """Find the cheapest mix that passes, or the one with `keep` operators in float if that is given."""
        check, _, result = cell
        operators, progress, spec = require_mendable(*cell), Progress(report), check.check_spec
        kind, searches = FORMATS[spec.converted.format], keep or not result.passed
        runs = EXPECTED_FILES * runs_for_file(result.samples) + runs_for_file(result.samples, whole_check=True)
        async with open_pair(spec, check.mappings[0], self.workers) as pair:
            found = await study(cell, pair, self.folder, keep, progress, runs if searches else 0)
        files = MixedFiles(
            check=check,
            operators=operators,
            copies=found.copies,
            resources=self.resources,
            workers=self.workers,
            folder=self.folder,
            name=file_name,
            progress=progress,
        )
        unchanged, snr_db = Mix(noise=sum(found.own_noise.values())), pooled_db(check.outputs.evidence)
        latency_ms = await files.latency_ms(spec.converted)
        start = Judged(unchanged, result, snr_db, spec.converted.size, latency_ms, spec.converted)
        curve, advised, notes = [start], start, []
        if searches:
            try:
                _require_writer(kind, found)
                curve, advised = await _search(files, found, start, keep)
            except RunnerLostError:
                raise
            except (ModelError, UnavailableError) as problem:
                notes.append(f"The curve is an estimate, since no mixed file could be made: {problem.message}")
                curve += [_estimate(each, start, found) for each in _by_count(found, keep or _MOST_ESTIMATED)]
                advised = curve[-1] if keep else best_of([Judged(unchanged, None, snr_db, start.size), *curve[1:]])
                advised = start if advised.mix is unchanged else advised
        if searches and not advised.passed and any(each.quantized for each in check.mappings[0].converted.outputs):
            notes.append("Its outputs stay integers in any mixed file. Converting it with float outputs may lose less.")
        return Advised(summary.advice(check, found, curve, advised, notes), advised.model)


def _require_writer(kind: Format, found: Study) -> None:
    if not kind.mixed_activations:
        raise UnavailableError(f"paritop writes no {kind.title} files")
    if any(each.op.arithmetic in (NumberType.FP16, NumberType.BF16) for each in found.roundings):
        raise UnavailableError("paritop does not rewrite operators that compute in 16-bit floats")


async def _search(files: MixedFiles, found: Study, start: Judged, keep: int | None) -> tuple[list[Judged], Judged]:
    if keep:
        mixes = _by_count(found, keep)
    else:
        mixes = await asyncio.to_thread(list, cheapest_first(found.roundings, found.refits, found.noise, found.prices))
    search = Search(files, [start.mix, *mixes], {0: start})
    advised = await (search.all_of_them() if keep else search.cheapest())
    return search.curve, advised


def _by_count(found: Study, most: int) -> Sequence[Mix]:
    """The mixes with the 1, 2, 4 and so on costliest operators in float, up to `most`."""
    most = min(most, len(found.parts))
    counts = [*(2**power for power in range((most - 1).bit_length())), most]
    return [in_float(found.parts[:count], found.copies.converted_side.graph, found.own_noise) for count in counts]


def _estimate(mix: Mix, start: Judged, found: Study) -> Judged:
    snr_db = start.snr_db + decibels(start.mix.noise, mix.noise) if mix.noise else math.inf
    return Judged(mix, None, snr_db, start.size + found.prices.added_bytes(mix.constants))
