"""The check that a pair would get without the user's data.

Data shows what rounding costs, and may well lack the input that shows a fault. So the generated samples and the probes
run too, and all that they show counts, apart from the cost.
"""

from dataclasses import replace

import msgspec

from paritop.checks.result_builder import RankedSample
from paritop.checks.sampling import SampledOutputs
from paritop.checks.spec import CheckOptions
from paritop.config.schema import InputRule
from paritop.inputs.probe import Probe, ProbeKind
from paritop.metrics.shown import show_db
from paritop.results import Reason, Verdict
from paritop.verdict.decision import decide_on_samples, samples_are_settled
from paritop.verdict.evidence import ProbeDifference, ProbeEvidence, ProbeSign, Untested


def without_data(options: CheckOptions) -> CheckOptions | None:
    """The options without the user's data, or None if they have none. Declared shapes and ranges of inputs stay."""
    rule = msgspec.structs.replace(options.rule, inputs=_without_files(options.rule.inputs))
    shared = msgspec.structs.replace(options.shared, inputs=_without_files(options.shared.inputs))
    found = replace(options, data=None, generator=None, rule=rule, shared=shared)
    return None if found == options else replace(found, samples=None)


def _without_files(rules: dict[str, InputRule]) -> dict[str, InputRule]:
    left = {
        name: msgspec.structs.replace(rule, files="", dtype=None, images="", resize=None)
        for name, rule in rules.items()
    }
    return {name: rule for name, rule in left.items() if rule != InputRule()}


def as_probes(outputs: SampledOutputs, in_sequence: bool) -> ProbeEvidence:
    """Turn the generated samples into probes of the check on data, so that its operator tests cover them."""
    evidence, kind = outputs.evidence, ProbeKind.STEPS if in_sequence else ProbeKind.SAMPLE
    if not outputs.builder:
        step = "" if outputs.source_refuses else "Say what its inputs may hold, under `inputs` in paritop.toml"
        return ProbeEvidence(gaps=(Untested(f"generated inputs, on which {evidence.base.message}", step),))
    samples = {_probe(each, kind): each for each in outputs.samples}
    differences = []
    if not (samples_are_settled(evidence) and outputs.verdict is Verdict.PASS):
        differences = [_difference(*each) for each in samples.items() if each[1].snr_db]
    failed = [
        each
        for each in evidence.outputs
        if each.by_outputs.verdict is Verdict.FAIL or each.by_outputs.reason is Reason.UNTESTED
    ]
    if differences and failed:
        worst = max(failed, key=lambda each: each.broken)
        is_nan, rounds_much = worst.by_outputs.reason is Reason.NOT_FINITE, evidence.precision.quantized
        differences[0] = replace(
            differences[0],
            sign=ProbeSign.NOT_FINITE if is_nan else ProbeSign.VALUES,
            problem=decide_on_samples(evidence).message if evidence.swapped else worst.by_outputs.message,
            output=worst.by_outputs.source,
            is_gross=worst.broken or not (rounds_much or worst.by_outputs.reason is Reason.UNTESTED),
            needs_explaining=not (rounds_much and worst.declared),
        )
    ranked = sorted(
        [*evidence.probes.differences, *differences[: 1 if in_sequence else None]], key=lambda each: each.rank
    )
    return replace(evidence.probes, compared=evidence.probes.compared.union(samples), differences=tuple(ranked))


def _probe(sample: RankedSample, kind: ProbeKind) -> Probe:
    words = f"generated {sample.describe().description}"
    return Probe(words, kind, signature=sample.mapping.source.name, draw=sample.position)


def _difference(probe: Probe, sample: RankedSample) -> ProbeDifference:
    output = min(sample.snr_db, key=sample.snr_db.__getitem__)
    return ProbeDifference(
        probe=probe,
        sign=ProbeSign.VALUES,
        output=output,
        problem=f"{output}: it agrees with the source to {show_db(sample.snr_db[output])}",
        agreement_db=sample.snr_db[output],
        is_gross=False,
    )
