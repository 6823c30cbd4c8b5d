"""What a processor can be for."""

from enum import StrEnum


class ProcessorKind(StrEnum):
    PICTURES = "pictures"
    SOUNDS = "sounds"

    @property
    def other_way(self) -> str:
        """What the user can do where the processor cannot be run."""
        if self is ProcessorKind.PICTURES:
            return "choose a preset with --preprocessing"
        return "save its features as .npz, and give that to --data"
