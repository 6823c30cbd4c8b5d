"""Checking one pair on one target: which runs are made, in what order, and how they become one result.

An attempt opens the conversion on the target, has `comparison.py` run the samples, and then runs the probes. A check
makes one attempt, and more where one cannot tell enough: on generated inputs beside the user's data, and on the
runtime's usual kernels beside its exact ones. Each further attempt is a `Check` of its own, with a changed spec.
"""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from paritop.checks import usual_kernels
from paritop.checks.comparison import PairMapping, PairSetup, SessionComparison, nothing_compared
from paritop.checks.error_results import own_bug, result_from_error
from paritop.checks.fp16_range.remark import with_fp16_range
from paritop.checks.probed_pair import RunningPair
from paritop.checks.references import RecordedReference, reference_for
from paritop.checks.resources import CheckResources
from paritop.checks.sampling import SampledOutputs
from paritop.checks.source_inputs import SourceInputs
from paritop.checks.spec import CheckOptions, CheckSpec, SampleObserver
from paritop.checks.tokenizer_check import compare_tokenizers
from paritop.checks.without_data import as_probes, without_data
from paritop.core.concurrency import meanwhile
from paritop.core.model import Model, Precisions
from paritop.errors import (
    ModelError,
    ParitopError,
    RunnerHungError,
    RunnerLostError,
)
from paritop.events import Pending, Stage
from paritop.inputs.probe import Probe
from paritop.inputs.recipes import Redraw
from paritop.mapping.tensor_mapping import TensorMapping
from paritop.probes.probing import Probing
from paritop.results import Cell, Result, Verdict
from paritop.targets.stepped import open_model
from paritop.targets.target import Session
from paritop.verdict.decision import decide, samples_are_settled, so_far


class Check:
    """Runs one pair on one target and produces its result."""

    def __init__(
        self,
        cell: Cell,
        check_spec: CheckSpec,
        resources: CheckResources,
        leader: "Check | None",
        report: Callable[[Pending], None],
        observer: SampleObserver | None = None,
    ) -> None:
        """The `leader` is the host's check of the same pair, whose way of matching the tensors is adopted.

        An `observer` is shown the run of each sample.
        """
        self.check_spec = check_spec
        self._setup = PairSetup()
        self.mapped = self._setup.mapped
        """Set once `mapping` is final, or never will be."""
        self.sampled = asyncio.Event()
        """Set once its samples have run, or never will."""
        self.lost: RunnerLostError | None = None
        """Why it could not finish, if a worker or a device is to blame."""
        self.crashed_on_guess: RunnerLostError | None = None
        """A guess at the order of the axes may crash a runtime. That is no error, but it may also be chance."""
        self._cell, self._options, self._resources = cell, check_spec.options, resources
        self._leader = leader._setup if leader else None
        self._report, self._observer = report, observer
        self.reference = reference_for(check_spec, resources)
        self.cache = resources.cache
        self._recorded = isinstance(self.reference, RecordedReference)
        self._without_data: Check | None = None
        """The same pair on generated inputs, which its probes start from."""
        self._is_beside_data = False
        """It is that check of another."""
        self._redraw: Redraw | None = None
        self.outputs = self._unable(ModelError("it has not run yet"))

    @property
    def mapping(self) -> PairMapping | None:
        """Which tensor of the conversion is which of the source. None until that is known."""
        return self._setup.mapping

    @property
    def precisions(self) -> Precisions:
        return self._setup.precisions

    @property
    def mappings(self) -> list[TensorMapping]:
        """The mapping of each signature, set to generate the inputs that the result comes from."""
        return [mapping.redrawn(self.outputs.redraw) for mapping in self.mapping[1]] if self.mapping else []

    def mapping_of(self, probe: Probe) -> TensorMapping:
        """The mapping that makes this probe's inputs."""
        mappings = (self._without_data or self).mappings
        return next(each for each in mappings if each.source.name == probe.signature)

    def release_waiters(self) -> None:
        """Let the checks that wait for this one go on, however far it got."""
        self.mapped.set()
        self.sampled.set()

    async def run(self) -> Result:
        """The result by the outputs alone. Every outcome is a result: nothing is raised but cancellation."""
        started, check_spec = time.monotonic(), self.check_spec
        async with meanwhile(compare_tokenizers(check_spec, self._resources)) as tokenizer:
            outputs = await self._outputs()
            evidence = replace(outputs.evidence, tokenizer=await tokenizer)
        base = replace(
            evidence.base,
            seconds=time.monotonic() - started,
            source_hash=check_spec.source.digest if isinstance(check_spec.source, Model) else "",
            converted_hash=check_spec.converted.digest,
            converted_bytes=check_spec.converted.size,
        )
        self.outputs = replace(outputs, evidence=replace(evidence, base=base))
        return decide(self.outputs.evidence)

    async def _outputs(self) -> SampledOutputs:
        """Make the first attempt, then those that its outcome calls for, and merge their evidence."""
        check_spec = self.check_spec
        with_probes = self._options.probes and not (self._recorded or self._observer)
        generated = without_data(self._options) if with_probes else None
        outputs = await self._attempt(with_probes and not generated)
        if outputs.source_refuses:
            outputs = await self._refusal_of_any_input() or outputs
        if generated and outputs.builder and not _has_failed(outputs):
            outputs = await self._with_generated(generated, outputs)
        if self.lost and not _has_failed(outputs):
            outputs = self._unable(self.lost)  # What did not run might have changed the verdict.
        evidence = outputs.evidence
        if not self._observer:
            evidence = await usual_kernels.with_usual_run(check_spec, outputs, partial(self._again, outputs.redraw))
            evidence = replace(evidence, base=await with_fp16_range(check_spec, self.mappings, outputs))
        return replace(outputs, evidence=evidence)

    async def _refusal_of_any_input(self) -> SampledOutputs | None:
        """Try one generated sample after the source refused the user's data, and return its refusal, if any.

        If the source refuses that too, neither the data nor its preprocessing is to blame.
        """
        if not (options := without_data(self._options)):
            return None
        spec = replace(self.check_spec, options=replace(options, samples=1))
        outputs = await Check(self._cell, spec, self._resources, None, lambda _: None)._attempt(with_probes=False)
        return outputs if outputs.source_refuses else None

    async def _again(self, redraw: Redraw, check_spec: CheckSpec) -> SampledOutputs:
        """Run the same samples against the same reference, on the other kernels that `check_spec` names."""
        again = Check(self._cell, check_spec, self._resources, self, self._report)
        again._redraw, again.reference = redraw, self.reference
        self.mapped.set()
        outputs = await again._attempt(with_probes=False)
        self.lost = self.lost or again.lost
        return outputs

    async def measure_again(self, redraw: Redraw) -> SampledOutputs:
        """The outputs on other generated inputs. What the probes have shown stays."""
        spec = replace(self.check_spec, options=replace(self._options, probes=False))
        again = Check(self._cell, spec, self._resources, self, lambda _: None)
        again._redraw = redraw
        self.mapped.set()
        await again.run()
        if again.lost:
            raise again.lost
        return replace(again.outputs, evidence=replace(again.outputs.evidence, probes=self.outputs.evidence.probes))

    async def _attempt(self, with_probes: bool) -> SampledOutputs:
        """Open the conversion, and run the samples and the probes. An error is returned as outputs that tell of it."""
        check_spec = self.check_spec
        try:
            async with open_model(
                check_spec.target, check_spec.converted, self._options.timeout, self._stage
            ) as session:
                self._stage(Stage.LOADING)
                comparison = self._comparison(session)
                outputs = await comparison.run()
                outputs = await self._probe(comparison.running_pair, outputs) if with_probes else outputs
            return await self._with_calibration(outputs)
        except ParitopError as known:
            self.lost = known.bare() if isinstance(known, RunnerLostError) else None
            return self._unable(known)
        except MemoryError:
            return self._unable(ModelError(f"{check_spec.converted.name}: its tensors do not fit in memory"))
        except Exception as bug:
            return self._unable(own_bug(bug))

    def _comparison(self, session: Session) -> SessionComparison:
        return SessionComparison(
            cell=self._cell,
            check_spec=self.check_spec,
            reference=self.reference,
            resources=self._resources,
            session=session,
            setup=self._setup,
            leader=self._leader,
            redraw=self._redraw,
            is_beside_data=self._is_beside_data,
            observer=self._observer,
            report=self._report,
            note_loss=self._note_loss_on_guess,
        )

    def _note_loss_on_guess(self, loss: RunnerLostError) -> None:
        if isinstance(loss, RunnerHungError):
            self.lost = loss.bare()
        else:
            self.crashed_on_guess = loss.bare()

    async def _probe(self, pair: RunningPair, outputs: SampledOutputs) -> SampledOutputs:
        """Add what the probes show, unless the samples have already failed the pair."""
        # Beside data, a generated sample that breaks the user's tolerance may yet be cleared.
        if not outputs.builder or not self.mapping or (_has_failed(outputs) and not self._is_beside_data):
            return outputs
        self._report_probing(outputs)
        probing = Probing(pair, [mapping.redrawn(outputs.redraw) for mapping in self.mapping[1]], outputs.builder)
        probes = await probing.run(self._resources.failing_probes.get(self._cell))
        return replace(outputs, evidence=replace(outputs.evidence, probes=probes))

    def _report_probing(self, outputs: SampledOutputs) -> None:
        self.mapped.set()
        device = self.check_spec.target.device
        self._report(Pending(self._cell, Stage.PROBING, partial=so_far(outputs.evidence), device=device))

    async def _with_generated(self, options: CheckOptions, on_data: SampledOutputs) -> SampledOutputs:
        """Add generated samples and probes to a check on the user's data, which may never reach a faulty case."""
        self._report_probing(on_data)
        check = Check(self._cell, replace(self.check_spec, options=options), self._resources, None, lambda _: None)
        check._is_beside_data = True
        check.outputs = await check._attempt(with_probes=True)
        self._without_data, self.lost = check, self.lost or check.lost
        probes = as_probes(check.outputs, options.rule.sequence)
        return replace(on_data, evidence=replace(on_data.evidence, probes=probes))

    async def _with_calibration(self, outputs: SampledOutputs) -> SampledOutputs:
        """Add the evidence, if there is any, that the conversion was calibrated on inputs unlike the source's."""
        if not outputs.builder or not self.mapping or self._recorded or self._is_beside_data:
            return outputs
        is_competent = bool(outputs.evidence.task and outputs.evidence.task.source_is_competent)
        for mapping in self.mapping[1]:
            cache, ask = self._resources.cache, self._resources.processors.for_threads()
            source = SourceInputs(self.check_spec, self.reference, cache, mapping.source, ask)
            if found := await source.miscalibration(mapping, is_competent):
                return replace(outputs, evidence=replace(outputs.evidence, miscalibration=found))
        return outputs

    def _unable(self, problem: ParitopError) -> SampledOutputs:
        return nothing_compared(self._cell, self.check_spec, problem)

    def error_result(self, problem: ParitopError) -> Result:
        return result_from_error(self._cell, self.check_spec.target.device, self._options.seed, problem)

    def _stage(self, stage: Stage, percent: int | None = None) -> None:
        self._report(Pending(self._cell, stage, device=self.check_spec.target.device, percent=percent))


def _has_failed(outputs: SampledOutputs) -> bool:
    return outputs.verdict is Verdict.FAIL and samples_are_settled(outputs.evidence)
