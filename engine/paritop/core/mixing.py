"""What to change in a conversion so that it rounds less. A backend writes the result as a mixed-precision file."""

import msgspec

from paritop.core.activations import Activations
from paritop.core.mapped_arrays import ArrayInFile


class MixPlan(msgspec.Struct, frozen=True, kw_only=True):
    """The changes that make a mixed-precision file, by the names in the conversion's `Graph`.

    An empty plan gives a file that computes the same as the conversion.
    """

    activations: dict[str, Activations] = {}
    """By operator. It no longer rounds its inputs or its result to 8 bits, over calibrated ranges or on the fly.

    A tensor is rounded only for those of its readers that are not listed, and an output of the model is not rounded if
    its writer is listed. The operator's constants stay stored as they are, unless they are in `constants`.
    An integer kernel that is not listed can only give integers, so its result stays rounded for every reader.
    """
    constants: dict[str, ArrayInFile] = {}
    """Constants to store in float, with their values. Their readers compute in float, but may round activations."""
    ranges: dict[str, tuple[float, float]] = {}
    """New calibrated ranges for tensors in `Graph.grids`. What depends on one, such as a bias's scale, follows."""
    clips: dict[str, tuple[float, float]] = {}
    """By tensor, the ReLUs and other clips that were folded into ranges. Each is put back where no range clips."""
