"""Inspecting the layers of a check whose samples have run."""

import asyncio
import traceback
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from paritop.checks.check import Check
from paritop.core import memory
from paritop.core.concurrency import spawn
from paritop.core.model import Model
from paritop.errors import DiskFullError, ParitopError, RunnerLostError, UnavailableError
from paritop.formats.registry import FORMATS
from paritop.inputs.probe import Probe
from paritop.layers.align.alignment import TensorMatch
from paritop.layers.calibration import InputStyle
from paritop.layers.extraction import extract_operators
from paritop.layers.inspection import LayerInspection
from paritop.layers.noise import find_unrepeatable, noise_tensors
from paritop.layers.open_pair import open_pair
from paritop.layers.operator_test import OperatorTest, OperatorTester
from paritop.layers.screening import Screening
from paritop.results import Verdict
from paritop.runners.workers import HostWorkers
from paritop.targets.inspected_model import ReportStep, ignore_step
from paritop.values import Compared, Values, channel_axis
from paritop.verdict.decision import after_stopping_short, decide_on_samples
from paritop.verdict.evidence import FAITHFUL, OperatorEvidence, Standing


class LayerInspector:
    """Makes the second run of a check, which tests its operators one by one."""

    def __init__(self, workers: HostWorkers, is_watching: bool = False) -> None:
        """While watching, it keeps what the next save can use, and has low-priority workers that hold up no check."""
        self._is_watching = is_watching
        self._workers = HostWorkers(background_of=workers) if is_watching else workers
        self._device_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        """A lock for each device: inspections take turns on one, and a slow device holds up no other."""
        self._chores: set[asyncio.Task[None]] = set()
        self.screening = Screening(workers, is_watching)

    async def inspect(
        self, check: Check, extract_to: Path | None = None, report: ReportStep = ignore_step
    ) -> LayerInspection:
        """Inspect a check's layers. An error is not raised, but returned as an inspection that says what happened."""
        async with self._device_locks[check.check_spec.target.device]:
            await self.memory_is_given_back()
            try:
                return await self._inspect(check, extract_to, report)
            except ParitopError as problem:
                return _not_inspected(check, problem)
            except Exception as bug:
                if full := DiskFullError.of(bug):
                    return _not_inspected(check, full)
                note = f"paritop itself failed on its layers. Please report it: {traceback.format_exc()}"
                return LayerInspection(
                    evidence=OperatorEvidence(standing=Standing.ABORTED, detail=f"paritop itself failed ({bug!r})"),
                    notes=(note,),
                )
            finally:
                spawn(self._chores, self._give_back_memory())  # The verdict need not wait for that.

    async def memory_is_given_back(self) -> None:
        """Wait until the workers have let go of the large models of earlier inspections."""
        if self._chores:
            await asyncio.wait(self._chores)

    async def _give_back_memory(self) -> None:
        await self._workers.shed()
        await asyncio.to_thread(memory.return_freed)

    async def aclose(self) -> None:
        for chore in self._chores:
            chore.cancel()
        if self._is_watching:
            await self._workers.close()

    async def _inspect(self, check: Check, extract_to: Path | None, report: ReportStep) -> LayerInspection:
        from paritop.layers.examination import Examination  # A pair whose outputs are exact never needs it.

        async def extract(tester: OperatorTester, culprit: OperatorTest) -> None:
            if extract_to:
                await extract_operators(tester, culprit, extract_to)

        if check.check_spec.layouts:
            from paritop.layers.stepped.pair import open_stepped

            async with open_stepped(check, self._workers, report) as stepped:
                return await stepped.run()
        has_failed, worst = check.outputs.verdict is Verdict.FAIL, check.outputs.samples[0]
        unrepeatable = await find_unrepeatable(check, worst) if has_failed else None
        # Drop the note that blames the source's optimiser, since its noise was the cause.
        if unrepeatable and unrepeatable.is_source:
            evidence = check.outputs.evidence
            base = replace(
                evidence.base, notes=tuple(each for each in evidence.base.notes if each not in check.reference.notes)
            )
            check.outputs = replace(check.outputs, evidence=replace(evidence, base=base))
        keep_reply = partial(check.cache.inspection_reply, check.check_spec.source) if self._is_watching else None
        if not self._is_watching:  # Otherwise the foreground's workers stay warm for the next save.
            await self._workers.shed()
        found: list[LayerInspection] = []
        for mapping in sorted(check.mappings, key=lambda each: each.source.name != worst.mapping.source.name):
            async with open_pair(
                check.check_spec, mapping, self._workers, report, _is_accelerated(check), keep_reply
            ) as pair:
                report("comparing constants", 0)
                copies = await pair.float_copies()
                if not has_failed and noise_tensors(copies.source_side.graph):
                    unrepeatable = await find_unrepeatable(check, worst)
                examination = Examination(check, copies, pair.real, extract)
                if unrepeatable and not unrepeatable.is_source:
                    return _in_users_names(await examination.on_unrepeatable_runs(unrepeatable.finding), check)
                seen = await (examination.on_shared_noise() if unrepeatable else examination.run())
                is_taken_back = copies.constants.rewritten and not examination.copies.constants.rewritten
                found.append(replace(seen, rewrites_were_folds=bool(is_taken_back)))
            if found[-1].has_fault:
                break
            if style := found[-1].fitting_inputs:  # Only now are the workers that hold both models free again.
                await _measure_on(style, check)
        return _in_users_names(_merged(found), check)

    async def values(self, check: Check, match: TensorMatch, which: int | Probe) -> Values:
        """The values of one aligned tensor in both models, on a sample or a probe."""
        mapping = check.outputs.samples[0].mapping if isinstance(which, int) else check.mapping_of(which)
        sample = await (mapping.sample(which) if isinstance(which, int) else mapping.probe_sample(which))
        if check.check_spec.layouts:
            from paritop.layers.stepped.pair import open_stepped, stepped_values

            async with open_stepped(check, self._workers) as stepped:
                return await stepped_values(stepped, match.source, sample)
        async with open_pair(check.check_spec, mapping, self._workers, is_accelerated=_is_accelerated(check)) as pair:
            expected = (await pair.source.on(sample.source).values([match.source])).get(match.source)
            actual = (await pair.real.on(sample.converted).values([match.converted])).get(match.converted)
        if expected is None:
            raise ParitopError(f"{match.source} is not computed for this sample. Choose another")
        with suppress(ValueError):  # At another size, other axes may be of size 1.
            actual = None if actual is None else match.to_source(actual, expected.shape)
        axis = channel_axis(expected.ndim, check.reference.channels_last)
        compared = Compared(name=match.source, source=expected, converted=actual, channel_axis=axis)
        return Values(inputs=sample.source, converted_inputs=sample.converted, tensors=(compared,))


def _not_inspected(check: Check, problem: ParitopError) -> LayerInspection:
    note = f"Its layers could not be inspected: {problem.message}"
    if isinstance(problem, RunnerLostError):
        evidence = OperatorEvidence(standing=Standing.ABORTED, detail=problem.message)
        return LayerInspection(evidence=evidence, notes=(note,), lost=problem.bare())
    if isinstance(problem, UnavailableError):  # No tool could see them, so the outputs decide.
        return LayerInspection(notes=(note,))
    evidence = after_stopping_short(check.outputs.evidence, problem.message)
    return LayerInspection(evidence=evidence, notes=() if evidence.doubt else (note,))


async def _measure_on(style: InputStyle, check: Check) -> None:
    """Run the samples again on other generated inputs. Those become the check's own if it passes on them."""
    outputs = await check.measure_again(style)
    if decide_on_samples(outputs.evidence, FAITHFUL).passed:
        check.outputs = outputs


def _is_accelerated(check: Check) -> bool:
    return check.outputs.evidence.base.acceleration is not None


def _merged(found: list[LayerInspection]) -> LayerInspection:
    """Merge the inspections of several signatures. One with a fault, or else the least proved, is reported."""
    if found[-1].has_fault:
        return found[-1]
    worst = min(found, key=lambda each: (not each.evidence.doubt, each.evidence.file_is_faithful))
    evidence = replace(
        worst.evidence,
        cleared_probes=frozenset().union(*(each.evidence.cleared_probes for each in found)),
        before_head={name: before for each in found for name, before in each.evidence.before_head.items()},
        before_head_as_usual={name: at for each in found for name, at in each.evidence.before_head_as_usual.items()},
    )
    return replace(worst, evidence=evidence)


def _in_users_names(inspection: LayerInspection, check: Check) -> LayerInspection:
    source, found = check.check_spec.source, inspection.divergence
    assert isinstance(source, Model)
    return replace(
        inspection, divergence=found and replace(found, source=FORMATS[source.format].shown_name(found.source))
    )
