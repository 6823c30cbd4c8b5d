"""The types that a mixed-precision file can give activations. Formats name them, so this loads no library."""

from enum import StrEnum


class Activations(StrEnum):
    """What an operator reads and writes in a mixed file, in place of what the conversion has."""

    INT16 = "int16"
    """Over the same calibrated ranges, or those in `MixPlan.ranges`."""
    FLOAT = "float"
