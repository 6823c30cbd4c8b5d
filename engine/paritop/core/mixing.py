"""What to change in a conversion so that it rounds less. A backend writes the result as a mixed-precision file."""

import msgspec

from paritop.core.activations import Activations
from paritop.core.mapped_arrays import ArrayInFile


class MixPlan(msgspec.Struct, frozen=True, kw_only=True):
    """Names are those of the conversion's `Graph`. An empty plan gives a file that computes the same as it."""

    activations: dict[str, Activations] = {}
    """By operator. It no longer rounds its inputs or its result to 8 bits, over calibrated ranges or on the fly.

    A tensor is rounded only for those of its readers that are not listed, and an output of the model is not rounded if
    its writer is listed. The operator's constants stay stored as they are, unless they are in `constants`.
    An integer kernel that is not listed can only give integers, so its result stays rounded for every reader.
    """
    constants: dict[str, ArrayInFile] = {}
    """To store in float, with these values. What reads one computes in float, and may still round its activations."""
    ranges: dict[str, tuple[float, float]] = {}
    """New calibrated ranges for tensors in `Graph.grids`. What depends on one, such as a bias's scale, follows."""
    clips: dict[str, tuple[float, float]] = {}
    """The ReLUs and other clips that ranges stand for, by tensor. Each is put back where no range does its work."""
