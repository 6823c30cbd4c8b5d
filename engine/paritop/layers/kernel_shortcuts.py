"""What a runtime's shortcuts cost before a model's last operators, which magnify or hide it."""

from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter

from paritop.checks.usual_kernels import as_users_run_it
from paritop.layers import head
from paritop.layers.float_copies import FloatCopies
from paritop.layers.graph_check import GraphCheck
from paritop.layers.models.device_model import InspectedDeviceModel
from paritop.layers.trial_inputs import TrialInput
from paritop.results import Reason
from paritop.targets.inspected_model import InspectedModel
from paritop.verdict.evidence import BeforeHead, OutputEvidence


async def before_heads_as_usual(
    outputs: OutputEvidence,
    copies: FloatCopies,
    real: InspectedModel,
    checked: GraphCheck,
    heads: Sequence[head.Head],
    trials: Sequence[TrialInput],
) -> dict[str, BeforeHead]:
    """The agreement before the head on the runtime's usual kernels, for each output that misses its limit there.

    `heads` must be known to be faithful.
    """
    run = outputs.on_usual_kernels
    if not run or not (heads := [each for each in heads if each.output in run.costly]):
        return {}
    options = replace(real.session.options, usual_kernels=True, exact_sums=False)
    usual = replace(real, session=replace(real.session, options=options))
    if isinstance(real, InspectedDeviceModel):
        usual = replace(real, target=as_users_run_it(real.target))
    samples = [await each.sample() for each in trials if each.is_ordinary]
    worst = {min(each.snr_of_samples.items(), key=itemgetter(1), default=(0, 0.0))[0] for each in run.costly.values()}
    samples += [await trials[0].mapping.sample(index) for index in worst - {each.index for each in samples}]
    runs = [(copies.on(each)[0], usual.on(each.converted)) for each in samples]
    found = {
        each.output: await head.cost_before(checked, each, runs, run.costly[each.output].reason is Reason.NO_SIGNAL)
        for each in heads
    }
    return {name: each for name, each in found.items() if each}
