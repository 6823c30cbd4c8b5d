"""Which signature of the conversion corresponds to which of the source."""

from collections.abc import Sequence
from dataclasses import dataclass

from paritop.core.layouts import ChannelMove
from paritop.core.signature import Signature
from paritop.mapping import names
from paritop.mapping.inputs import inputs_fit
from paritop.mapping.rules import MappingRules


@dataclass(frozen=True)
class SignatureMapping:
    """Which signature of the conversion is compared with which of the source."""

    pairs: list[tuple[Signature, Signature]]
    missing: list[str]
    """Signatures of the source that the conversion should have, and has not."""
    unmatched: list[str]
    """The other signatures that only one side has."""


def map_signatures(source: Sequence[Signature], converted: Sequence[Signature], move: ChannelMove) -> SignatureMapping:
    source, converted = _without_duplicate(source), _without_duplicate(converted)
    in_converted = {signature.name: signature for signature in converted}
    pairs = [(signature, in_converted[signature.name]) for signature in source if signature.name in in_converted]
    if not pairs:
        every = [(first, second) for first in source for second in converted]
        every.sort(
            key=lambda pair: (-_outputs_matched_by_name(*pair), all(each.name != "serving_default" for each in pair))
        )
        pairs = [next((pair for pair in every if inputs_fit(*pair, MappingRules(move))), every[0])]
    left, extra = (
        [signature.name for signature in signatures if all(signature is not pair[side] for pair in pairs)]
        for side, signatures in enumerate((source, converted))
    )
    missing = [] if "" in in_converted else left  # A format with no signatures can hold only one.
    unchecked = [name for name in left + extra if name not in missing]
    return SignatureMapping(pairs, missing, unchecked)


def _outputs_matched_by_name(source: Signature, converted: Signature) -> int:
    return len(names.bind(source.outputs, converted.outputs))


def _without_duplicate(signatures: Sequence[Signature]) -> Sequence[Signature]:
    """Drop `serve` if it duplicates `serving_default`, since Keras exports its one function under both names."""
    default = next((each for each in signatures if each.name == "serving_default"), None)
    return [each for each in signatures if not (default and each.name == "serve" and _shapes(each) == _shapes(default))]


def _shapes(signature: Signature) -> list[object]:
    return [(spec.alias or spec.name, spec.shape) for spec in (*signature.inputs, *signature.outputs)]
