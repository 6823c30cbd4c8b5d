"""Running one sample of a finished check again, to look at its tensors. None are kept in between."""

from contextlib import AsyncExitStack

from paritop.checks.check import Check
from paritop.checks.references import RunSource
from paritop.checks.runtime_errors import naming_model
from paritop.core.quantization import decode
from paritop.inputs.samples import Sample
from paritop.mapping.outputs import OutputMapping, SampleOutputs
from paritop.targets.target import ignore_stage
from paritop.values import Compared, Values, channel_axis


async def replay(check: Check, index: int) -> Values:
    check_spec, bridges, in_sequence = check.check_spec, check.bridges, check.check_spec.options.rule.sequence
    last: dict[int, tuple[Sample, SampleOutputs]] = {}
    async with AsyncExitStack() as stack:
        session = await stack.enter_async_context(
            check_spec.target.open(check_spec.converted, check_spec.options.timeout, ignore_stage)
        )
        run_source: RunSource = check.reference.run
        if in_sequence:
            run_source = await stack.enter_async_context(check.reference.sequence([each.source for each in bridges]))
        for step in range(0 if in_sequence else index, index + 1):
            for position, bridge in enumerate(bridges):
                sample = await bridge.sample(step)
                expected = await run_source(bridge.source, sample)
                with naming_model(check_spec.converted):
                    actual = await session.run(bridge.converted, sample.converted, in_sequence and bool(last))
                last[position] = sample, (expected, actual)
    return Values(
        inputs={name: array for sample, _ in last.values() for name, array in sample.source.items()},
        converted_inputs={name: array for sample, _ in last.values() for name, array in sample.converted.items()},
        tensors=tuple(
            _compared(link, run, check.reference.channels_last)
            for bridge, (_, run) in zip(bridges, last.values(), strict=True)
            for link in bridge.links
        ),
    )


def _compared(link: OutputMapping, run: SampleOutputs, channels_last: bool) -> Compared:
    expected, actual = decode(run[0][link.source.name], link.source), None
    if link.converted:
        aligned = link.align(run)
        actual = decode(run[1][link.converted.name] if aligned is None else aligned, link.converted)
    axis = channel_axis(expected.ndim, channels_last)
    return Compared(name=link.source.name, source=expected, converted=actual, channel_axis=axis)
