"""What is found in a stepped pair, as inspections."""

from collections.abc import Collection, Sequence

from paritop.config.load import suggest
from paritop.core.watching import Modules
from paritop.decoders.script import LOGITS, Script
from paritop.layers.align.alignment import AlignedBy, TensorMatch
from paritop.layers.inspection import LayerInspection
from paritop.layers.stepped.causes import Cause
from paritop.layers.stepped.conversion import WrongConstant
from paritop.layers.stepped.placing import Counterpart, Culprit
from paritop.metrics.shown import show_db
from paritop.metrics.tensor_error import TensorError
from paritop.results import Divergence, Finding, FindingKind, Layer, Operator
from paritop.verdict.evidence import FaultPlace, OperatorEvidence, OperatorFault, Standing

COST = Finding(
    kind=FindingKind.ACCUMULATES,
    message="No module is wrong: this is the cost of many small roundings",
    evidence="Its weights are the source's, rounded, and with the rounding taken out its logits are the source's",
    fix="Quantize it with more bits, or with smaller blocks",
)


def of_constant(wrong: WrongConstant, modules: Modules, file: str) -> LayerInspection:
    module = wrong.parameter.rpartition(".")[0] if modules.types else ""
    kind = modules.types.get(module)
    divergence = Divergence(
        source=wrong.parameter or wrong.name,
        converted=_in_file(wrong.name, file),
        op=kind or "Constant",
        node=module or wrong.name,
        confirmed=True,
        module=module or None,
        module_type=kind,
    )
    fault = OperatorFault(place=FaultPlace.CONSTANT, culprit=module or "An operator")
    return _faulty(fault, divergence, (wrong.finding,))


def of_setting(wrong: Cause) -> LayerInspection:
    """Report a wrong setting whose effect is too faint to be traced to a module."""
    fault = OperatorFault(place=FaultPlace.GRAPH, culprit="Its graph", how="one of its settings is not the source's")
    fix = "Convert it again, from the same checkpoint"
    return _faulty(
        fault,
        None,
        (Finding(kind=wrong.kind, message=wrong.message, evidence="Read from the two models' metadata", fix=fix),),
    )


def of_module(culprit: Culprit, modules: Modules, file: str, script: Script) -> LayerInspection:
    """Report a module at fault. `script` ends with the step that shows it."""
    first, kind = culprit.first, modules.types.get(culprit.module, "")
    other = first.other.tensor if first.other and first.is_alike else None
    divergence = Divergence(
        source=first.tensor.name,
        converted=_in_file(other.name, file) if other else file,
        op=kind,
        node=culprit.module or kind,
        confirmed=culprit.is_sure,
        module=culprit.module or None,
        module_type=kind or None,
    )
    how = "its inputs agree with the source, and its outputs do not"
    if other:
        how = f"its inputs agree, and {first.tensor.name} reaches {_against(first.error, first.allowed_db)}"
    when = " on the cache" * (len(script.ends) > 1)
    fault = OperatorFault(place=FaultPlace.GRAPH, culprit=f"{divergence.node} ({kind}){when}", how=how)
    return _faulty(fault, divergence)


def of_logits(error: TensorError, allowed_db: float) -> LayerInspection:
    """Report wrong logits that cannot be traced to a module."""
    how = f"with the rounding taken out its {LOGITS} reach {_against(error, allowed_db)}"
    return _faulty(OperatorFault(place=FaultPlace.GRAPH, culprit="Its graph", how=how), None)


def listing(found: Sequence[Counterpart], culprit: Counterpart | None, pins: Collection[str]) -> LayerInspection:
    """The layers to list, with the float copy's errors."""
    layers: dict[str, Layer] = {}
    for each in found:
        tensor, other = each.tensor, each.other.tensor if each.other and (each.agrees or each.is_alike) else None
        if each is culprit or (tensor.name not in layers and (other or tensor.name in pins)):
            layers[tensor.name] = Layer(
                source=tensor.name,
                converted=other.name if other else None,
                op=tensor.op,
                shape=tensor.shape,
                match=AlignedBy.VALUE.value + ", in another order" * each.in_other_order
                if other
                else "no matching tensor",
                snr_db=each.error.snr_db if other else None,
                max_abs=each.error.max_abs if other else None,
                at_fault=each is culprit,
                pinned=tensor.name in pins,
                source_ops=(Operator(name=tensor.module, type=tensor.op, attributes={}),),
                converted_ops=(Operator(name=other.name, type=other.op, attributes={}),) if other else (),
                module=tensor.module or None,
            )
    return LayerInspection(
        layers=tuple(layers.values()),
        matches={name: TensorMatch(name, each.converted or "", (), AlignedBy.VALUE) for name, each in layers.items()},
        notes=tuple(f"The source has no layer {name}. {suggest(name, layers)}" for name in pins if name not in layers),
    )


def _against(error: TensorError, allowed_db: float) -> str:
    return f"{show_db(error.snr_db)}, where rounding would leave {show_db(allowed_db)} or more"


def _in_file(name: str, file: str) -> str:
    return f"{name} in {file}" if file else name


def _faulty(fault: OperatorFault, divergence: Divergence | None, findings: tuple[Finding, ...] = ()) -> LayerInspection:
    evidence = OperatorEvidence(standing=Standing.FAULTY, fault=fault)
    return LayerInspection(evidence=evidence, divergence=divergence, findings=findings, in_file=True)
