"""The `Definition` of each tensor of an ONNX model."""

from collections.abc import Container, Hashable, Iterator
from pathlib import Path

from blake3 import blake3
from cachetools import LRUCache

from paritop.backends.onnxruntime.reading.model_file import OnnxFile
from paritop.backends.onnxruntime.reading.nodes import STANDARD_DOMAINS, Node, Tensor, make_node, settings
from paritop.backends.shared.operator_families import family_of
from paritop.core.definitions import Definition, hash_of
from paritop.core.graph import OpFamily
from paritop.core.mapped_arrays import byte_blocks, place_of
from paritop.core.paths import stamp
from paritop.core.tensors import Array
from paritop.core.wire import ELEMENT_TYPES

_BLOCK_BYTES = 1 << 20
_digests: LRUCache[Hashable, str] = LRUCache(4096)
"""Those of large constants, by their places in files. The float copy of each new conversion reads the source's."""


def read_definitions(file: OnnxFile, in_float32: Container[str]) -> dict[str, Definition]:
    """`in_float32` are the tensors that are known to have that type, so that a cast to it changes nothing."""
    versions = {_domain(each.domain): each.version for each in file.model.opset_import}
    found: dict[str, Definition] = {}
    for node in filter(_is_self_contained, file.nodes):
        for step in _in_plain_steps(node, file, found):
            for name in (each for each in step.input if each not in found):
                if constant := _constant(file, name):
                    found[name] = constant
            if _only_copies(step, in_float32):
                found[step.output[0]] = Definition("", (step.input[0],))
                continue
            domain, operands = _domain(step.domain), tuple(filter(None, step.input))
            attributes = sorted(each.SerializeToString() for each in step.attribute)
            ports = [[bool(name) for name in names] for names in (step.input, step.output)]
            digest = hash_of(domain, versions.get(domain), step.op_type, attributes, ports)
            found |= {name: Definition(f"{digest}:{at}", operands) for at, name in enumerate(step.output) if name}
    return found


def _domain(name: str) -> str:
    return "" if name in STANDARD_DOMAINS else name


def _is_self_contained(node: Node) -> bool:
    """Whether its own bytes say all that it does. It may instead draw noise, run a body, or point into its file."""
    may_draw = family_of(node.op_type) is OpFamily.RANDOM or (node.op_type == "Dropout" and len(node.input) > 2)
    return not may_draw and not any(each.HasField("g") or each.t.external_data for each in node.attribute)


def _only_copies(node: Node, in_float32: Container[str]) -> bool:
    is_idle_cast = node.op_type == "Cast" and settings(node)["to"] == Tensor.FLOAT and node.input[0] in in_float32
    return not _domain(node.domain) and (node.op_type == "Identity" or is_idle_cast)


def _in_plain_steps(node: Node, file: OnnxFile, found: dict[str, Definition]) -> Iterator[Node]:
    """Quantizers write a Gemm as a MatMul and an Add, so it is defined as those. Its kernel is added to `found`."""
    given = {"alpha": 1, "beta": 1, "transA": 0} | settings(node) if node.op_type == "Gemm" else {}
    if _domain(node.domain) or (given.get("alpha"), given.get("beta"), given.get("transA")) != (1, 1, 0):
        yield node
        return
    (values, kernel, *bias), result = filter(None, node.input), node.output[0]
    if given.get("transB"):
        if not (transposed := _constant(file, kernel, transposed=True)):
            yield node
            return
        found[kernel := f"{kernel}#as a MatMul reads it"] = transposed
    yield make_node("MatMul", [values, kernel], product := f"{result}#before its bias" if bias else result)
    if bias:
        yield make_node("Add", [product, *bias], result)


def _constant(file: OnnxFile, name: str, transposed: bool = False) -> Definition | None:
    if supplied := file.supplied.get(name):
        code, values = supplied.code, supplied.read().reshape(supplied.shape)
    elif isinstance(tensor := file.tensors.get(name), Tensor) and tensor.data_type in ELEMENT_TYPES:
        code, values = tensor.data_type, file.array(tensor)
    else:
        return None
    return Definition(_known_digest(values.T if transposed else values, ELEMENT_TYPES[code]))


def _known_digest(values: Array, dtype: str) -> str:
    place = place_of(values) if values.nbytes > _BLOCK_BYTES else None
    if not (place and (seen := stamp(Path(place.path)))):
        return _digest(values, dtype)
    # Not the time of the last change to the file's status, which each new link to a snapshot alters.
    if (key := (place, seen.inode, seen.size, seen.modified, dtype)) not in _digests:
        _digests[key] = _digest(values, dtype)
    return _digests[key]


def _digest(values: Array, dtype: str) -> str:
    digest = blake3(ascii((dtype, values.shape)).encode())
    for block in byte_blocks(values, _BLOCK_BYTES, dtype):
        digest.update(block)
    return digest.hexdigest(16)
