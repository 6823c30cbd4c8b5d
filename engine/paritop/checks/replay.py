"""Running one sample of a finished check again, to look at its tensors. None are kept in between."""

from contextlib import AsyncExitStack, suppress
from dataclasses import replace

from paritop.checks.check import Check
from paritop.checks.runtime_errors import naming_model
from paritop.checks.usual_kernels import as_users_run_it
from paritop.core.counterparts import OutputMapping, SampleOutputs
from paritop.core.quantization import decode
from paritop.core.tensors import Tensors
from paritop.errors import RefusedError
from paritop.inputs.probe import Probe, ProbeKind
from paritop.inputs.samples import RunSource, Sample
from paritop.targets.stepped import open_model
from paritop.targets.target import ignore_stage
from paritop.values import Compared, Values, channel_axis


async def replay(check: Check, which: int | Probe, has_fault: bool) -> Values:
    """Run a sample or a probe again, on the kernels that the result's figures come from."""
    check_spec, mappings, in_sequence = check.check_spec, check.mappings, check.check_spec.options.rule.sequence
    index, probe = (which, None) if isinstance(which, int) else (which.draw, which)
    if probe:
        in_sequence = probe.kind is ProbeKind.STEPS
        mappings = mappings if in_sequence else [check.mapping_of(probe)]
    is_usual = check.outputs.evidence.on_usual_kernels and not (probe or has_fault)
    target = as_users_run_it(check_spec.target) if is_usual else check_spec.target
    last: dict[int, tuple[Sample, SampleOutputs]] = {}
    async with AsyncExitStack() as stack:
        session = await stack.enter_async_context(
            open_model(target, check_spec.converted, check_spec.options.timeout, ignore_stage)
        )
        run_source: RunSource = check.reference.run
        if in_sequence:
            run_source = await stack.enter_async_context(check.reference.sequence([each.source for each in mappings]))
        for step in range(0 if in_sequence else index, index + 1):
            for position, mapping in enumerate(mappings):
                sample = await (mapping.probe_sample(replace(probe, draw=step)) if probe else mapping.sample(step))
                expected = await run_source(mapping.source, sample)
                actual: Tensors = {}
                # An input that the conversion refuses is still worth saving.
                with suppress(*([RefusedError] if probe else [])), naming_model(check_spec.converted):
                    actual = await session.run(mapping.converted, sample.converted, in_sequence and bool(last))
                last[position] = sample, (expected, actual)
    return Values(
        inputs={name: array for sample, _ in last.values() for name, array in sample.source.items()},
        converted_inputs={name: array for sample, _ in last.values() for name, array in sample.converted.items()},
        tensors=tuple(
            _compared(output, run, check.reference.channels_last)
            for mapping, (_, run) in zip(mappings, last.values(), strict=True)
            for output in mapping.output_mappings
        ),
    )


def _compared(output: OutputMapping, run: SampleOutputs, channels_last: bool) -> Compared:
    expected, actual = decode(run[0][output.source.name], output.source), None
    if output.converted and run[1]:
        aligned = output.align(run)
        actual = output.to_real(run[1][output.converted.name] if aligned is None else aligned)
    axis = channel_axis(expected.ndim, channels_last)
    return Compared(name=output.source.name, source=expected, converted=actual, channel_axis=axis, parts=output.parts)
