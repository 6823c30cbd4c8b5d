"""Structural hashes, which show that two tensors are computed alike without running anything.

A conversion within one format leaves most operators as they were. Once the source's constants are put back, those are
the source's own, byte for byte, and running them again on the same runtime could show no difference.
"""

from collections.abc import Iterable, Mapping

import msgspec
from blake3 import blake3

from paritop.core.graph_walk import ordered


class Definition(msgspec.Struct, frozen=True, array_like=True):
    """How one tensor is computed, whatever it and its operator are called."""

    digest: str
    """Of its operator with all its settings, or of a constant's values. It is empty for a copy of its one operand."""
    operands: tuple[str, ...] = ()


Definitions = Mapping[str, Definition]
"""By tensor. Inputs have none, and nor has what depends on more than a definition says, such as noise."""


def structural_hash(definitions: Definitions, tensors: Iterable[str], given: Mapping[str, str]) -> str | None:
    """A hash of all that computes these tensors from the `given` ones, which count by their labels.

    Two hashes are equal only if equal values under equal labels give equal results. It is None if one of the tensors,
    or any on the way to them, has no definition.
    """
    ends = list(tensors)

    def is_given(name: str) -> bool:
        return name in given and name not in ends

    def operands(name: str) -> tuple[str, ...]:
        return () if is_given(name) or name not in definitions else definitions[name].operands

    hashes: dict[str, str] = {}
    for name in ordered(ends, operands):
        if is_given(name):
            hashes[name] = hash_of("given", given[name])
        elif own := definitions.get(name):
            read = [hashes[each] for each in own.operands]
            hashes[name] = hash_of(own.digest, *read) if own.digest else read[0]
        else:
            return None
    return hash_of(*(hashes[name] for name in ends))


def hash_of(*parts: object) -> str:
    return blake3(ascii(parts).encode()).hexdigest(16)
