"""Which accelerator ran a model, and which operators fell back to the CPU."""

from dataclasses import dataclass

from paritop.core.privacy import Public


@dataclass(frozen=True, kw_only=True)
class Acceleration:
    adapter: Public[str]
    """The GPU in its driver's words, as "llvmpipe (LLVM 20.1.8, 256 bits)". Empty if the runtime does not tell."""
    is_software: bool = False
    """The driver computes on the CPU, so its times say nothing about a real GPU."""
    taken: int | None = None
    operators: int | None = None
    """The number of operators, of which the accelerator runs `taken`. Both are None if the runtime does not tell."""
    fallen_back: Public[tuple[str, ...]] = ()
    """The types of the operators that run on the CPU instead."""

    def to_texts(self) -> list[str]:
        counts = ("" if each is None else str(each) for each in (self.taken, self.operators))
        return [self.adapter, "software" * self.is_software, *counts, *self.fallen_back]

    @classmethod
    def from_texts(cls, texts: list[str]) -> "Acceleration":
        """Parse the texts of a runner's reply."""
        taken, operators = (int(each) if each else None for each in texts[2:4])
        return cls(
            adapter=texts[0], is_software=bool(texts[1]), taken=taken, operators=operators, fallen_back=tuple(texts[4:])
        )
