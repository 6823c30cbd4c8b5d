"""One signature of a TFLite file, with a unique name for each tensor and operator."""

from typing import NamedTuple

from paritop.backends.litert.earlier_rounding import apply_record
from paritop.backends.litert.kernels import interpret
from paritop.backends.litert.model_file import TfliteFile, reading
from paritop.backends.litert.subgraph import TfliteSubgraph, TfliteTensor, read_subgraph
from paritop.backends.shared.unique_names import UniqueTensorNames, fresh


class TfliteSignature(NamedTuple):
    top: TfliteSubgraph
    names: UniqueTensorNames[TfliteTensor]


def read_signature(file: TfliteFile, signature: str) -> TfliteSignature:
    entry = file.entries[signature]
    with reading():
        top = read_subgraph(file, entry.subgraph, {})
        apply_record(file, top.family)
        interpret(top)
    ports = [(top.tensors[port.index], port.name) for port in (*entry.inputs, *entry.outputs)]
    names = UniqueTensorNames(ports, [(tensor, tensor.name) for each in top.family for tensor in each.tensors])
    for tensor, name in names.of.items():
        tensor.name = name
    taken = {*names.keys, *names.aliases}
    for operator in top.all_operators():
        operator.name = operator.outputs[0].name if operator.outputs else fresh(operator.type, taken)
    return TfliteSignature(top, names)
