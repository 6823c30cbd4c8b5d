"""Measuring what the rounding of a faithful conversion costs, and finding out why if that is too much.

A calibrated range may be wrong. A last sigmoid may magnify a small error. Or the generated inputs may be unlike any
that the conversion was calibrated on.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from paritop.checks.check import Check
from paritop.inputs.samples import Sample
from paritop.layers import calibration, head
from paritop.layers.calibration import InputStyle, RangeUse
from paritop.layers.faults import FaultReports
from paritop.layers.float_copies import FloatCopies
from paritop.layers.graph_check import GraphCheck
from paritop.layers.inspection import LayerInspection
from paritop.layers.kernel_check import KernelCheck
from paritop.layers.trial_inputs import TrialInput
from paritop.results import Reason, Verdict
from paritop.targets.inspected_model import InspectedModel
from paritop.verdict import limits
from paritop.verdict.decision import decide_on_samples
from paritop.verdict.evidence import FAITHFUL, BeforeHead

_SAMPLES = 4


@dataclass(frozen=True)
class RoundingCost:
    check: Check
    copies: FloatCopies
    real: InspectedModel
    checked: GraphCheck
    samples: Sequence[TrialInput]
    reports: FaultReports

    async def measure(self, kernels: KernelCheck, judged: Sequence[str], heads: Sequence[head.Head]) -> LayerInspection:
        """Look for a wrong range, and measure the cost before `heads`, which must be known to be faithful.

        This may replace the check's outputs with those on inputs that fit the ranges better.
        """
        found, outputs = (
            replace(self.reports.listing(self.checked, kernels.costs), evidence=FAITHFUL),
            self.check.outputs.evidence,
        )
        if judged and (clipped := calibration.folded_clip(self.checked.alignment)):
            grid = self.checked.alignment.converted.graph.grid_of(clipped.converted)
            values = (await self.checked.tester.source.values([clipped.source]))[clipped.source]
            assert grid
            finding = replace(
                calibration.narrow_range(values, grid), fix="Remove the clip that its range was taken from"
            )
            return self.reports.of_range(self.checked, kernels, clipped.converted, finding)
        if self.checked.unseen or self.checked.unexplained or decide_on_samples(outputs, FAITHFUL).passed:
            return found
        ordinary = [each for each in self.samples if each.is_ordinary]
        chosen = [await each.sample() for each in dict.fromkeys([*ordinary[: _SAMPLES - 1], *self._typical(ordinary)])]
        uses = [await self._uses(each) for each in chosen] if self.checked.alignment.converted.graph.grids else []
        inputs_are_right = not (outputs.data_doubt or outputs.miscalibration)
        is_spoilt = inputs_are_right and any(each.as_cost.verdict is Verdict.FAIL for each in outputs.outputs)
        if uses and is_spoilt and (wrong := await self._wrong_range(kernels, judged, chosen, uses)):
            return wrong
        evidence = replace(FAITHFUL, before_head=await self._before_heads(heads, chosen))
        if uses and inputs_are_right and not outputs.real_inputs and not decide_on_samples(outputs, evidence).passed:
            found = replace(found, fitting_inputs=await self._fitting_inputs(uses[0]))
        return replace(found, evidence=evidence)

    def _typical(self, worst: Sequence[TrialInput]) -> Sequence[TrialInput]:
        """Typical samples to set beside the `worst`, since any range is too narrow for a few.

        With much data they are spread over the ranking, and otherwise it is the best of the `worst`.
        """
        signature = self.samples[0].mapping.source.name
        every = [each for each in self.check.outputs.samples if each.mapping.source.name == signature]
        if not len(every) > 2 * len(worst) > 0:
            return worst[-1:]
        spread = (every[len(every) * part // (_SAMPLES + 1)] for part in range(1, _SAMPLES + 1))
        return [TrialInput(each.mapping, each) for each in spread]

    async def _uses(self, sample: Sample) -> dict[str, RangeUse]:
        return await calibration.range_uses(self.copies.on(sample)[1], self.checked.alignment.converted.graph)

    async def _wrong_range(
        self,
        kernels: KernelCheck,
        judged: Sequence[str],
        samples: Sequence[Sample],
        uses: Sequence[dict[str, RangeUse]],
    ) -> LayerInspection | None:
        """Report a calibrated range that is too narrow, or too coarse, on all these samples.

        Calibration is part of a conversion, so that is a fault.
        """
        graph, copy, matches = (
            self.checked.alignment.converted.graph,
            self.checked.tester.converted,
            self.checked.alignment.matches,
        )
        ends = [matches[name].converted for name in judged if name in matches]
        narrow = calibration.too_narrow(graph, uses, self.check.outputs.evidence.real_inputs)
        if narrow and narrow in graph.ancestors(ends):
            finding = calibration.narrow_range((await copy.values([narrow]))[narrow], graph.grids[narrow])
            return self.reports.of_range(self.checked, kernels, narrow, finding)
        for name in (each for each in ends if each in graph.grids):
            runs = [await self.copies.on(each)[1].compute([name], {}) for each in samples]
            findings = [calibration.shared_scale(each[name], graph.grids[name]) for each in runs]
            if all(findings):
                return self.reports.of_range(self.checked, kernels, name, findings[0])
        return None

    async def _before_heads(self, heads: Sequence[head.Head], samples: Sequence[Sample]) -> dict[str, BeforeHead]:
        runs = [(self.copies.on(each)[0], self.real.on(each.converted)) for each in samples]
        results = {each.as_cost.source: each.as_cost for each in self.check.outputs.evidence.outputs}
        found = {
            each.output: await head.cost_before(
                self.checked, each, runs, results[each.output].reason is Reason.NO_SIGNAL
            )
            for each in heads
            if results[each.output].verdict is not Verdict.PASS
        }
        return {name: each for name, each in found.items() if each}

    async def _fitting_inputs(self, worst: dict[str, RangeUse]) -> InputStyle | None:
        """Generated inputs that fit the inner ranges better, since those that overflow overstate the cost.

        The inputs are chosen by that fit, and never by the outputs that they give.
        """
        mapping = self.samples[0].mapping
        if all(each.uncut_db > limits.COST_LIMIT_DB + limits.WORSE_DB for each in worst.values()):
            return None
        styled = {style: mapping.redrawn(style) for style in InputStyle.all()}
        uses = {
            style: await self._uses(await each.sample(0))
            for style, each in styled.items()
            if each.feeds != mapping.feeds
        }
        best = calibration.best_style(uses)
        return best if best and calibration.fit_db(uses[best]) > calibration.fit_db(worst) else None
