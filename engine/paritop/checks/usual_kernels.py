"""Measuring a conversion as its users run it.

A check runs on exact kernels, where a fault cannot hide. Left alone, a runtime may take shortcuts: it computes in 16
bits, rounds activations or caches to 8, or lets int8 sums saturate. Then the samples run once more, with those.
"""

import math
from collections.abc import Awaitable, Callable
from dataclasses import replace

from msgspec import structs

from paritop.checks.error_results import result_from_error
from paritop.checks.runtime_errors import naming_model
from paritop.checks.sampling import SampledOutputs
from paritop.checks.spec import CheckSpec
from paritop.config.schema import DefaultTolerance
from paritop.core.runtime_options import Shortcut
from paritop.errors import ParitopError
from paritop.formats.registry import runtimes
from paritop.results import Verdict
from paritop.targets.host import HostTarget
from paritop.targets.stepped import inputs_of_files
from paritop.targets.target import Target, ignore_stage
from paritop.verdict.decision import decide, is_settled
from paritop.verdict.evidence import OutputEvidence, UsualRun


def as_users_run_it(target: Target) -> Target:
    """The target with its runtime's default kernels. A device always uses those."""
    if not isinstance(target, HostTarget):
        return target
    return replace(target, options=replace(target.options, usual_kernels=True))


async def with_usual_run(
    check_spec: CheckSpec, exact: SampledOutputs, sample_again: Callable[[CheckSpec], Awaitable[SampledOutputs]]
) -> OutputEvidence:
    """The evidence of `exact`, and that of the same samples on the runtime's usual kernels if those differ."""
    evidence, target = exact.evidence, check_spec.target
    if not isinstance(target, HostTarget) or not exact.samples:
        return evidence
    if is_settled(evidence) and decide(evidence).verdict is Verdict.FAIL:
        return evidence
    try:
        shortcuts = await _shortcuts(check_spec, target, exact)
    except ParitopError as problem:
        error = result_from_error(evidence.base.cell, target.device, check_spec.options.seed, problem)
        return replace(evidence, on_usual_kernels=UsualRun(OutputEvidence(base=error)))
    if not shortcuts:
        return evidence
    # A recording's strict rule is only for proving the file. The default kernels get the user's or the default
    # tolerance.
    shared = check_spec.options.shared
    options = replace(
        check_spec.options, shared=structs.replace(shared, tolerance=shared.tolerance or DefaultTolerance())
    )
    usual = await sample_again(replace(check_spec, target=as_users_run_it(target), options=options))
    if _comparable(usual.evidence) == _comparable(evidence):
        return evidence
    broken = [each for each in usual.samples if -math.inf in each.snr_db.values()]
    run = UsualRun(usual.evidence, shortcuts, bool(broken) and all(each.stress for each in broken))
    needs_tests = evidence.needs_operator_tests or bool(run.costly)
    return replace(evidence, on_usual_kernels=run, needs_operator_tests=needs_tests)


def _comparable(evidence: OutputEvidence) -> object:
    return evidence.outputs, evidence.task and replace(evidence.task, result=evidence.task.result.without_times())


async def _shortcuts(check_spec: CheckSpec, target: HostTarget, exact: SampledOutputs) -> tuple[Shortcut, ...]:
    """The shortcuts that the runtime would take by default with this model on this machine."""
    model, worst, found = check_spec.converted, exact.samples[0], list[Shortcut]()
    runtime, timeout = runtimes()[target.runtime_for(model)], check_spec.options.timeout
    if target.options_for(model).exact_sums:
        found.append(
            Shortcut("lets int8 sums saturate on this processor, which lacks VNNI", runtime.avoiding_saturation)
        )
    if runtime.rounds_by_default:
        with naming_model(model):
            for file, inputs in await inputs_of_files(target, model, (await worst.sample()).converted, timeout):
                async with target.open(file, timeout, ignore_stage) as session:
                    found += await session.shortcuts(inputs)
    return tuple(dict.fromkeys(found))
