"""What the preprocessing of every kind of data is given, and gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from paritop.config.schema import InputRule, SharedOptions
from paritop.core.layouts import show_shape
from paritop.core.tensors import Dim, Tensors, TensorSpec
from paritop.data.data_set import DataItem, DataSet
from paritop.data.model_card import ModelCard
from paritop.data.preprocessing.picture_recipes import FoundPreset, PictureRecipe
from paritop.errors import MismatchError


class InputSlot(NamedTuple):
    """An input of the source that the data may fill."""

    specs: Sequence[TensorSpec]
    """The input's spec in the source, and in the conversion if it has one."""
    dims: Sequence[Dim]
    rule: InputRule | None

    @property
    def name(self) -> str:
        return self.specs[0].name

    @property
    def words(self) -> str:
        return " ".join(f"{spec.name} {spec.alias}" for spec in self.specs).lower()

    @property
    def is_float(self) -> bool:
        return self.specs[0].dtype.startswith("float") or self.specs[0].quantized

    @property
    def batch(self) -> int:
        """The batch size. A fixed batch is filled with copies of one sample."""
        return self.dims[0] if len(self.dims) > 1 and isinstance(self.dims[0], int) else 1


@dataclass(frozen=True)
class FeedRequest:
    data: DataSet
    slots: Sequence[InputSlot]
    card: ModelCard
    options: SharedOptions
    channels_last: bool
    preset: FoundPreset | None = None

    def misfit(self, step: str = "Set `data` for each [[pair]] in paritop.toml") -> MismatchError:
        takes = ", ".join(f"{slot.name} ({show_shape(slot.dims)})" for slot in self.slots)
        return MismatchError(f"{self.data.name} holds {self.data.kind}, and the models take {takes}. {step}")


class Placement(NamedTuple):
    """Where a picture lies in the input that it was resized, cropped or padded to. All of it is in pixels."""

    left: float
    top: float
    width: float
    height: float
    input_width: int
    input_height: int

    def in_size(self, height: int, width: int) -> "Placement":
        """The placement after the whole input has been stretched to this size."""
        across, down = width / self.input_width, height / self.input_height
        return Placement(self.left * across, self.top * down, self.width * across, self.height * down, width, height)


class FedSample(NamedTuple):
    tensors: Tensors
    placement: Placement | None = None


class Choice(NamedTuple):
    """Who chose how the samples are preprocessed, for a message that doubts it."""

    words: str
    """Who chose what, and the next step if that is wrong."""
    is_paritops: bool = False
    is_blind: bool = False
    """paritop had nothing to go by, so what a task loses on these inputs fails no conversion."""


_AS_THEY_ARE = Choice("The samples were fed as they are. Check how they were preprocessed")


@dataclass(frozen=True, kw_only=True)
class Feeder:
    inputs: Sequence[str]
    """The names of the inputs that it fills."""
    description: str
    read: Callable[[DataItem], FedSample]
    """Preprocesses one sample. It raises UnreadableSampleError for one that cannot be used."""
    choice: Choice = _AS_THEY_ARE
    chosen_shape: str = ""
    """What paritop chose of a shape that the input leaves open, and how to overrule that."""
    has_one_shape: bool = False
    """Every sample is brought to one shape and one range, so a model cannot refuse one for its own sake."""
    decode: Callable[[Sequence[int]], str] = lambda ids: " ".join(map(str, ids))
    """Tokens as text."""
    pictures: PictureRecipe | None = None
    """The recipe for the first input's pictures, unless paritop.toml says how that is normalised."""

    def step_after_refusal(self, sample: str) -> str:
        """What to tell the user if the source refuses a sample. `sample` is its name, or "" if no other has run."""
        if self.chosen_shape:
            return f"It refuses {sample}. {self.chosen_shape}" if sample else self.chosen_shape
        if sample and not self.has_one_shape:
            return f"It takes the samples before {sample}. Check that one, or take it out"
        return self.choice.words
